// The convolution over a table, and its weight's gradient.
//
// Both take a block of targets and then one tap at a time, so only the pairs that exist cost
// anything. Output channels lie along the vectors, in panels. The absent sites are zeros, which
// matter only beside a factor that is not finite; then they are multiplied too, as conv3d does.

// The vectors in a whole panel, as many as the registers allow.
#if VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int kWidestPanel = 4;
#else
constexpr int kWidestPanel = 2;
#endif

// Calls `body<Vectors>(column)` for panels that cover `width` columns, which are whole vectors.
template <class F, int Vectors = kWidestPanel, class Body>
ALWAYS_INLINE inline void for_each_panel(int64_t width, Body body, int64_t column = 0) {
  for (; column + Vectors * kLanes<F> <= width; column += Vectors * kLanes<F>)
    body.template operator()<Vectors>(column);
  if constexpr (Vectors > 1) for_each_panel<F, Vectors / 2>(width, body, column);
}

template <class F>
constexpr int64_t in_whole_vectors(int64_t count) {
  return ceil_div(count, kLanes<F>) * kLanes<F>;
}

template <class To, class From>
ALWAYS_INLINE inline void copy_row(To* to, const From* from, int64_t count) {
  constexpr int N = kLanes<Compute<From>>;
  if (count < N) {
    for (int64_t i = 0; i < count; ++i) store_one(to + i, load_one(from + i));
    return;
  }
  for (int64_t i = 0; i < count - N; i += N) store(to + i, load<N>(from + i));
  store(to + count - N, load<N>(from + count - N));
}

template <class T>
bool are_finite(const T* values, int64_t count) {
  using F = Compute<T>;
  Vec<F> zeros = {};
  int64_t i = 0;
  for (; i + kLanes<F> <= count; i += kLanes<F>) zeros += load<kLanes<F>>(values + i) * 0;
  for (; i < count; ++i) zeros[0] += load_one(values + i) * 0;
  return !any(zeros != 0);
}

template <class T>
ALWAYS_INLINE inline void prefetch_row(const T* row, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(row + i);
}

// sum(r)[:] += factor(r, d) * panel[d * stride, :], over `depth` terms, for each of the rows.
template <int Rows, int Vectors, class F, class Sum, class Factor>
ALWAYS_INLINE inline void add_outer_products(Sum sum, Factor factor, const F* panel, int64_t stride,
                                             int64_t depth) {
  constexpr int N = kLanes<F>;
  Vec<F> total[Rows][Vectors] = {};
  _Pragma("GCC unroll 4") for (int64_t d = 0; d < depth; ++d, panel += stride) {
    Vec<F> values[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) values[v] = load<N>(panel + v * N);
    UNROLL for (int r = 0; r < Rows; ++r) {
      const auto scale = splat<Vec<F>>(factor(r, d));
      UNROLL for (int v = 0; v < Vectors; ++v) total[r][v] =
          multiply_add(scale, values[v], total[r][v]);
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    F* const row = sum(r);
    UNROLL for (int v = 0; v < Vectors; ++v) store(row + v * N, load<N>(row + v * N) + total[r][v]);
  }
}

// For each tap, its panels in turn, and in each panel a row for each input channel.
template <class T>
void pack_weight(Compute<T>* packed, const Array& weight) {
  using F = Compute<T>;
  const int64_t taps = weight.sizes[0], inputs = weight.sizes[1], outputs = weight.sizes[2];
  const int64_t width = in_whole_vectors<F>(outputs), step = weight.strides[2];
  parallel_ranges(inputs, 2 * taps * width, [&](int64_t begin, int64_t end) {
    const auto pack = [&](int64_t column, int64_t columns) {
      const int64_t real = std::min(columns, outputs - column);
      for (int64_t c = begin; c < end; ++c) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          const T* const from = weight.as<T>() + tap * weight.strides[0] + c * weight.strides[1];
          F* const to = packed + (tap * width + column) * inputs + c * columns;
          for (int64_t o = 0; o < real; ++o) to[o] = load_one(from + (column + o) * step);
          for (int64_t o = real; o < columns; ++o) to[o] = 0;
        }
      }
    };
    for_each_panel<F>(width,
                      [&]<int Vectors>(int64_t column) { pack(column, Vectors * kLanes<F>); });
  });
}

constexpr int kGroup = 6;  // pairs that share the loads of a weight

// Adds the products of input channels [channel, channel + depth) of one tap's pairs.
template <class T, class F>
__attribute__((noinline)) void add_tap(F* sums, int64_t width, PairLists::Pairs pairs,
                                       const T* features, int64_t inputs, const F* weights,
                                       int64_t channel, int64_t depth) {
  const int64_t ahead = depth <= 16 ? PairLists::kAhead - kGroup : 2 * kGroup;
  features += channel;
  for (int64_t i = 0; i < pairs.count; i += kGroup) {
    const F* rows[kGroup];
    [[maybe_unused]] F widened[kGroup][kRunLength];
    for (int64_t c = 0; c < depth; c += 64 / sizeof(T)) {
      UNROLL for (int r = 0; r < kGroup; ++r)
          __builtin_prefetch(features + pairs.sources[i + ahead + r] * inputs + c);
    }
    UNROLL for (int r = 0; r < kGroup; ++r) {
      const T* const source = features + pairs.sources[i + r] * inputs;
      if constexpr (std::is_same_v<T, F>) {
        rows[r] = source;
      } else {
        copy_row(widened[r], source, depth), rows[r] = widened[r];
      }
    }
    for_each_panel<F>(width, [&]<int Vectors>(int64_t column) ALWAYS_INLINE {
      constexpr int kColumns = Vectors * kLanes<F>;
      add_outer_products<kGroup, Vectors>(
          [&](int r) ALWAYS_INLINE { return sums + pairs.rows[i + r] * width + column; },
          [&](int r, int64_t d) ALWAYS_INLINE { return rows[r][d]; },
          weights + column * inputs + channel * kColumns, kColumns, depth);
    });
  }
}

// Calls `body(row)` for each row of the block that has no site under the tap.
template <class Body>
void for_each_absent(const PairLists& lists, int64_t tap, int64_t taps, Body body) {
  for (int64_t row = 0; row < lists.row_count(); ++row) {
    if (lists.entries()[row * taps + tap] < 0) body(row);
  }
}

// [taps, width]: the products of a row of zeros, which are NaN where a weight is not finite.
template <class T, class F = Compute<T>>
std::vector<F> products_of_zeros(const Array& weight, int64_t width) {
  std::vector<F> products(weight.sizes[0] * width);
  for (int64_t tap = 0; tap < weight.sizes[0]; ++tap) {
    for (int64_t c = 0; c < weight.sizes[1]; ++c) {
      const T* const row = weight.as<T>() + tap * weight.strides[0] + c * weight.strides[1];
      for (int64_t o = 0; o < weight.sizes[2]; ++o)
        products[tap * width + o] += 0 * load_one(row + o * weight.strides[2]);
    }
  }
  return products;
}

// A sum takes this many runs between two carries.
constexpr int kRunsPerCarry = 27;

template <class T>
void convolve(const Array& out, const Array& features, const Array& table, const Array& weight,
              const Array* bias) {
  using F = Compute<T>;
  const int64_t taps = weight.sizes[0], inputs = weight.sizes[1], outputs = weight.sizes[2];
  const int64_t width = in_whole_vectors<F>(outputs), targets = table.sizes[0];
  const Scratch<F> packed(taps * inputs * width);
  pack_weight<T>(packed.get(), weight);
  const bool is_finite = are_finite(packed.get(), taps * inputs * width);
  const auto of_zeros = is_finite ? std::vector<F>() : products_of_zeros<T>(weight, width);
  std::vector<F> start(width);
  for (int64_t o = 0; bias && o < outputs; ++o)
    start[o] = load_one(bias->as<T>() + o * bias->strides[0]);
  const bool carries = taps * ceil_div(inputs, kRunLength) > kRunsPerCarry;

  const int64_t threads = threads_for(table.numel() * (1 + inputs * width / 64.0));
  const int64_t blocks = ceil_div(targets, kBlockRows), step = ceil_div(blocks + 1, 16 * threads);
  parallel_workers(ceil_div(blocks, step), threads, [&](TaskQueue& queue) {
    const int64_t room = (std::min<int64_t>(targets, kBlockRows) + 1) * width;
    const Scratch<F> sums(room), totals(carries ? room : 0);
    PairLists lists(table, features.sizes[0], kGroup);
    const auto convolve_block = [&](int64_t block) {
      lists.move_to(block);
      const int64_t rows = lists.row_count(), size = rows * width;
      for (int64_t row = 0; row <= rows; ++row)
        copy_row(sums.get() + row * width, start.data(), width);
      if (carries) std::fill_n(totals.get(), size, 0);
      for (int64_t tap = 0, runs = 0; tap < taps; ++tap) {
        const PairLists::Pairs pairs = lists.of(tap, taps);
        for (int64_t channel = 0; pairs.count && channel < inputs; channel += kRunLength) {
          if (runs++ == kRunsPerCarry) carry_all(totals.get(), sums.get(), size), runs = 1;
          add_tap(sums.get(), width, pairs, features.as<T>(), inputs,
                  packed.get() + tap * inputs * width, channel,
                  std::min<int64_t>(kRunLength, inputs - channel));
        }
        if (is_finite) continue;
        for_each_absent(lists, tap, taps, [&](int64_t row) {
          add_all(sums.get() + row * width, &of_zeros[tap * width], width);
        });
      }
      if (carries) add_all(sums.get(), totals.get(), size);
      for (int64_t row = 0; row < rows; ++row)
        copy_row(out.as<T>() + (lists.first_row() + row) * outputs, sums.get() + row * width,
                 outputs);
    };
    for (int64_t task; queue.take(task);) {
      for (int64_t block = task * step; block < std::min(blocks, (task + 1) * step); ++block)
        convolve_block(block);
    }
  });
}

void sparse_product(const Array& out, const Array& features, const Array& table,
                    const Array& weight, const Array* bias) {
  with_float_type(out.dtype, [&]<class T>() { convolve<T>(out, features, table, weight, bias); });
}

// sums[c, :] += left[p, c] * right[p, :], for each of a run's pairs.
template <class F>
void add_run(F* sums, int64_t inputs, int64_t width, const F* left, int64_t left_stride,
             const F* right, int64_t right_stride, int64_t pairs) {
  for_each_panel<F>(width, [&]<int Vectors>(int64_t column) ALWAYS_INLINE {
    const auto add = [&]<int Rows>(int64_t c) ALWAYS_INLINE {
      add_outer_products<Rows, Vectors>(
          [&](int r) ALWAYS_INLINE { return sums + (c + r) * width + column; },
          [&](int r, int64_t p) ALWAYS_INLINE { return left[p * left_stride + c + r]; },
          right + column, right_stride, pairs);
    };
    int64_t c = 0;
    for (; inputs - c >= 6 && inputs - c != 8; c += 6) add.template operator()<6>(c);
    for (; inputs - c >= 4; c += 4) add.template operator()<4>(c);
    for (; c < inputs; ++c) add.template operator()<1>(c);
  });
}

// Adds the outer products of pairs' features and gradients to [inputs, whole vectors of outputs].
template <class T>
class OuterProducts {
  using F = Compute<T>;

 public:
  OuterProducts(int64_t inputs, int64_t outputs) : inputs_(inputs), outputs_(outputs) {
    std::fill_n(right_.get(), kRunLength * right_stride_, 0);
  }

  __attribute__((noinline)) void operator()(F* sums, PairLists::Pairs pairs, const T* features,
                                            const T* grads) const {
    const int64_t inputs = inputs_, outputs = outputs_, left_stride = left_stride_,
                  right_stride = right_stride_;
    const int64_t length =
        ceil_div(pairs.count, std::max<int64_t>(ceil_div(pairs.count, kRunLength), 1));
    for (int64_t first = 0; first < pairs.count; first += length) {
      const int64_t end = std::min(first + length, pairs.count);
      F *left = left_.get(), *right = right_.get();
      for (int64_t i = first; i < end; ++i, left += left_stride, right += right_stride) {
        prefetch_row(features + pairs.sources[i + PairLists::kAhead] * inputs, inputs);
        copy_row(left, features + pairs.sources[i] * inputs, inputs);
        copy_row(right, grads + pairs.rows[i] * outputs, outputs);
      }
      add_gathered(sums, end - first);
    }
  }

  void with_zeros(F* sums, const T* grad) const {
    if (are_finite(grad, outputs_)) return;
    std::fill_n(left_.get(), inputs_, 0);
    copy_row(right_.get(), grad, outputs_);
    add_gathered(sums, 1);
  }

 private:
  // An odd number of cache lines, so that the rows do not crowd into a few sets of the cache.
  static int64_t stride_for(int64_t count) {
    return (ceil_div(count * sizeof(F), 64) | 1) * 64 / sizeof(F);
  }

  void add_gathered(F* sums, int64_t pairs) const {
    add_run(sums, inputs_, in_whole_vectors<F>(outputs_), left_.get(), left_stride_, right_.get(),
            right_stride_, pairs);
  }

  const int64_t inputs_, outputs_;
  const int64_t left_stride_ = stride_for(inputs_), right_stride_ = stride_for(outputs_);
  const Scratch<F> left_{kRunLength * left_stride_}, right_{kRunLength * right_stride_};
};

template <class T>
void find_weight_grad(const Array& out, const Array& features, const Array& table,
                      const Array& grad) {
  using F = Compute<T>;
  constexpr int kMostParts = 16, kBlocksPerCarry = 4;
  const int64_t taps = out.sizes[0], inputs = out.sizes[1], outputs = out.sizes[2];
  const int64_t width = in_whole_vectors<F>(outputs), size = inputs * width;
  // Each part of the targets has sums of its own. Sizes alone decide the parts, so the threads
  // change no result. If there are too few, threads also share out the taps.
  const int64_t blocks = ceil_div(table.sizes[0], kBlockRows);
  const int64_t affordable =
      (features.numel() + grad.numel()) / std::max<int64_t>(8 * taps * size, 1);
  const int64_t parts = std::clamp<int64_t>(std::min(affordable, blocks), 1, kMostParts);
  const int64_t threads = threads_for(table.numel() * (1 + size / 64.0));
  const int64_t shares = threads == 1 ? 1 : std::min(ceil_div(4 * threads, parts), taps);
  const Scratch<F> sums(parts * taps * size), totals(parts * taps * size);

  parallel_workers(parts * shares, threads, [&](TaskQueue& queue) {
    PairLists lists(table, features.sizes[0]);
    OuterProducts<T> add_pairs(inputs, outputs);
    for (int64_t task; queue.take(task);) {
      const int64_t part = task / shares, share = task % shares;
      const int64_t first_tap = share * taps / shares, end_tap = (share + 1) * taps / shares;
      for (const Scratch<F>* each : {&sums, &totals})
        std::fill_n(each->get() + (part * taps + first_tap) * size, (end_tap - first_tap) * size,
                    0);
      const int64_t first_block = part * blocks / parts, end_block = (part + 1) * blocks / parts;
      for (int64_t block = first_block; block < end_block; ++block) {
        lists.move_to(block);
        const T* const grads = grad.as<T>() + lists.first_row() * outputs;
        const bool is_finite = are_finite(grads, lists.row_count() * outputs);
        const bool carries = (end_block - 1 - block) % kBlocksPerCarry == 0;
        for (int64_t tap = first_tap; tap < end_tap; ++tap) {
          F* const sum = sums.get() + (part * taps + tap) * size;
          add_pairs(sum, lists.of(tap, end_tap), features.as<T>(), grads);
          if (!is_finite) {
            for_each_absent(lists, tap, taps,
                            [&](int64_t row) { add_pairs.with_zeros(sum, grads + row * outputs); });
          }
          if (carries) carry_all(totals.get() + (part * taps + tap) * size, sum, size);
        }
      }
    }
  });

  parallel_ranges(taps * inputs, parts * width, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      F *const total = totals.get() + row * width, *const rest = sums.get() + row * width;
      for (int64_t part = 1; part < parts; ++part) {
        add_all(rest, total + part * taps * size, width);
        carry_all(total, rest, width);
      }
      add_all(total, rest, width);
      copy_row(out.as<T>() + row * outputs, total, outputs);
    }
  });
}

void sparse_weight_grad(const Array& out, const Array& features, const Array& table,
                        const Array& grad) {
  with_float_type(out.dtype, [&]<class T>() { find_weight_grad<T>(out, features, table, grad); });
}
