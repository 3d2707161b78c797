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

constexpr int kProductRows = 256, kGroup = 6, kPairsAhead = 2 * kGroup;
using ProductBlock = TableBlock<kProductRows>;

// Adds the products of input channels [channel, channel + depth) of one tap's pairs. Their list is
// padded with pairs whose sums are dropped.
template <class T, class F>
void add_tap(F* sums, int64_t width, const ProductBlock::Pair* pairs, int count, const T* features,
             int64_t inputs, const F* weights, int64_t channel, int64_t depth) {
  static constexpr T kZeros[kRunLength] = {};
  const auto source = [=](int32_t row) ALWAYS_INLINE {
    return row < 0 ? kZeros : features + channel + row * inputs;
  };
  for (; count > 0; count -= kGroup, pairs += kGroup) {
    const F* rows[kGroup];
    [[maybe_unused]] F widened[kGroup][kRunLength];
    UNROLL for (int r = 0; r < kGroup; ++r) {
      prefetch_row(source(pairs[r + kPairsAhead].source), depth);
      if constexpr (std::is_same_v<T, F>) {
        rows[r] = source(pairs[r].source);
      } else {
        copy_row(widened[r], source(pairs[r].source), depth), rows[r] = widened[r];
      }
    }
    for_each_panel<F>(width, [&]<int Vectors>(int64_t column) ALWAYS_INLINE {
      constexpr int kColumns = Vectors * kLanes<F>;
      add_outer_products<kGroup, Vectors>(
          [&](int r) ALWAYS_INLINE { return sums + pairs[r].row * width + column; },
          [&](int r, int64_t d) ALWAYS_INLINE { return rows[r][d]; },
          weights + column * inputs + channel * kColumns, kColumns, depth);
    });
  }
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
  std::vector<F> start(width);
  for (int64_t o = 0; bias && o < outputs; ++o)
    start[o] = load_one(bias->as<T>() + o * bias->strides[0]);
  const bool carries = taps * ceil_div(inputs, kRunLength) > kRunsPerCarry;

  const int64_t threads = threads_for(table.numel() * (1 + inputs * width / 64.0));
  parallel_workers(ceil_div(targets, kProductRows), threads, [&](TaskQueue& queue) {
    const int64_t room = (std::min<int64_t>(targets, kProductRows) + 1) * width;
    const Scratch<F> sums(room), totals(carries ? room : 0);
    for (int64_t number; queue.take(number);) {
      ProductBlock block(table, number, features.sizes[0]);
      const int64_t size = block.rows * width;
      for (int64_t row = 0; row <= block.rows; ++row)
        copy_row(sums.get() + row * width, start.data(), width);
      if (carries) std::fill_n(totals.get(), size, 0);
      for (int64_t tap = 0, runs = 0; tap < taps; ++tap) {
        const int count = block.list(tap, !is_finite);
        std::fill_n(block.listed + count, kGroup + kPairsAhead,
                    ProductBlock::Pair{int32_t(block.rows), -1});
        for (int64_t channel = 0; count && channel < inputs; channel += kRunLength) {
          if (runs++ == kRunsPerCarry) carry_all(totals.get(), sums.get(), size), runs = 1;
          add_tap(sums.get(), width, block.listed, count, features.as<T>(), inputs,
                  packed.get() + tap * inputs * width, channel,
                  std::min<int64_t>(kRunLength, inputs - channel));
        }
      }
      if (carries) add_all(sums.get(), totals.get(), size);
      for (int64_t row = 0; row < block.rows; ++row)
        copy_row(out.as<T>() + (block.first + row) * outputs, sums.get() + row * width, outputs);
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

template <class T>
void find_weight_grad(const Array& out, const Array& features, const Array& table,
                      const Array& grad) {
  using F = Compute<T>;
  constexpr int kRows = 512, kMostParts = 16;
  const int64_t taps = out.sizes[0], inputs = out.sizes[1], outputs = out.sizes[2];
  const int64_t width = in_whole_vectors<F>(outputs), size = inputs * width;
  // Each part of the targets has sums of its own. Sizes alone decide the parts, so the threads
  // change no result. If there are too few, threads also share out the taps.
  const int64_t blocks = ceil_div(table.sizes[0], kRows);
  const int64_t affordable =
      (features.numel() + grad.numel()) / std::max<int64_t>(8 * taps * size, 1);
  const int64_t parts = std::clamp<int64_t>(std::min(affordable, blocks), 1, kMostParts);
  const int64_t threads = threads_for(table.numel() * (1 + size / 64.0));
  const int64_t shares = threads == 1 ? 1 : std::min(ceil_div(4 * threads, parts), taps);
  const Scratch<F> sums(parts * taps * size), totals(parts * taps * size);

  parallel_workers(parts * shares, threads, [&](TaskQueue& queue) {
    // An odd number of cache lines, so that the rows do not crowd into a few sets of the cache.
    const auto stride_for = [](int64_t count) {
      return (ceil_div(count * sizeof(F), 64) | 1) * 64 / sizeof(F);
    };
    const int64_t left_stride = stride_for(inputs), right_stride = stride_for(width);
    const Scratch<F> left(kRunLength * left_stride), right(kRunLength * right_stride);
    std::fill_n(right.get(), kRunLength * right_stride, 0);
    for (int64_t task; queue.take(task);) {
      const int64_t part = task / shares, share = task % shares;
      const int64_t first_tap = share * taps / shares, end_tap = (share + 1) * taps / shares;
      for (const Scratch<F>* each : {&sums, &totals})
        std::fill_n(each->get() + (part * taps + first_tap) * size, (end_tap - first_tap) * size,
                    0);
      for (int64_t number = part * blocks / parts; number < (part + 1) * blocks / parts; ++number) {
        TableBlock<kRows> block(table, number, features.sizes[0]);
        const T* const grads = grad.as<T>() + block.first * outputs;
        const bool is_finite = are_finite(grads, block.rows * outputs);
        for (int64_t tap = first_tap; tap < end_tap; ++tap) {
          const int64_t count = block.list(tap, !is_finite), at = (part * taps + tap) * size;
          for (int64_t first = 0; first < count; first += kRunLength) {
            const int64_t pairs = std::min<int64_t>(kRunLength, count - first);
            for (int64_t p = 0; p < pairs; ++p) {
              const auto [row, source] = block.listed[first + p];
              const int64_t next = block.listed[std::min(first + p + kRunLength, count - 1)].source;
              prefetch_row(features.as<T>() + std::max<int64_t>(next, 0) * inputs, inputs);
              F* const to = left.get() + p * left_stride;
              if (source < 0) {
                std::fill_n(to, inputs, 0);
              } else {
                copy_row(to, features.as<T>() + source * inputs, inputs);
              }
              copy_row(right.get() + p * right_stride, grads + row * outputs, outputs);
            }
            add_run(sums.get() + at, inputs, width, left.get(), left_stride, right.get(),
                    right_stride, pairs);
          }
          if (count) carry_all(totals.get() + at, sums.get() + at, size);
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
