// The sparse convolution over a table of neighbours, and the gradient of its weight:
//
//   out[t, o] = bias[o] + sum over tap and c of features[table[t, tap], c] * weight[tap, c, o]
//
// A target t is an output site, and a tap is a position in the kernel. Both kernels take a block of
// targets and then one tap at a time, so they compute only the pairs of sites that exist. The lanes
// of a vector are output channels, and a panel is a group of such vectors. An absent site counts as
// zeros. To match conv3d, these zeros are multiplied if the other factor is infinite or NaN.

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

// Calls `body(row)` for each row of the block that has no site under the tap.
template <class Body>
void for_each_absent(const PairLists& lists, int64_t tap, int64_t taps, Body body) {
  for (int64_t row = 0; row < lists.row_count(); ++row) {
    if (lists.entries()[row * taps + tap] < 0) body(row);
  }
}

// Packs the weight in the order of use: by tap, run of input channels, panel and channel.
template <class F>
void pack_weight(F* packed, const Array& weight) {
  const int64_t taps = weight.sizes[0], inputs = weight.sizes[1], outputs = weight.sizes[2];
  const int64_t width = in_whole_vectors<F>(outputs);
  const auto strides = weight.strides;
  parallel_ranges<RangeWork>(inputs, 2 * taps * width, [&](int64_t begin, int64_t end) {
    for (int64_t column = 0, columns = kWidestPanel * kLanes<F>; column < width;
         column += columns) {
      while (column + columns > width) columns /= 2;
      const int64_t real = std::min(columns, outputs - column);
      for (int64_t c = begin; c < end; ++c) {
        const int64_t run = c - c % kRunLength, depth = std::min<int64_t>(kRunLength, inputs - run);
        for (int64_t tap = 0; tap < taps; ++tap) {
          F* const to =
              packed + (tap * inputs + run) * width + column * depth + (c - run) * columns;
          store(to + columns - kLanes<F>, Vec<F>{});
          read_strided(to, weight, tap * strides[0] + c * strides[1] + column * strides[2],
                       strides[2], real);
        }
      }
    }
  });
}

constexpr int kGroup = 6;  // pairs that share the loads of a weight

// Adds the products of a run of `depth` input channels, for one tap's pairs. `features` points to
// the first of those channels, in rows that are `stride` apart.
template <class F>
__attribute__((noinline)) void add_tap(F* sums, int64_t width, PairLists::Pairs pairs,
                                       const F* features, int64_t stride, const F* weights,
                                       int64_t depth) {
  const int64_t ahead = depth <= 16 ? PairLists::kAhead - kGroup : 2 * kGroup;
  for (int64_t i = 0; i < pairs.count; i += kGroup) {
    for (int64_t c = 0; c < depth; c += 64 / sizeof(F)) {
      UNROLL for (int r = 0; r < kGroup; ++r)
          __builtin_prefetch(features + pairs.sources[i + ahead + r] * stride + c);
    }
    const F* rows[kGroup];
    UNROLL for (int r = 0; r < kGroup; ++r) rows[r] = features + pairs.sources[i + r] * stride;
    for_each_panel<F>(width, [&]<int Vectors>(int64_t column) ALWAYS_INLINE {
      constexpr int kColumns = Vectors * kLanes<F>;
      add_outer_products<kGroup, Vectors>(
          [&](int r) ALWAYS_INLINE { return sums + pairs.rows[i + r] * width + column; },
          [&](int r, int64_t d) ALWAYS_INLINE { return rows[r][d]; }, weights + column * depth,
          kColumns, depth);
    });
  }
}

// Adds a tap's products for features of any dtype. 16-bit features are widened a few groups at a
// time.
template <class F>
void add_tap(F* sums, int64_t width, PairLists::Pairs pairs, const Array& features,
             const F* weights, int64_t channel) {
  const int64_t inputs = features.sizes[1], depth = std::min<int64_t>(kRunLength, inputs - channel);
  if (features.dtype == Dtype::kFloat32 || features.dtype == Dtype::kFloat64)
    return add_tap(sums, width, pairs, features.as<F>() + channel, inputs, weights, depth);
  constexpr int kWidened = 4 * kGroup;
  static constexpr auto kInOrder = [] {
    std::array<int32_t, kWidened + PairLists::kAhead> rows{};
    for (int i = 0; i < kWidened; ++i) rows[i] = i;
    return rows;
  }();
  alignas(64) F widened[kWidened * kRunLength];
  for (int64_t i = 0; i < pairs.count; i += kWidened) {
    const int64_t count = std::min<int64_t>(kWidened, pairs.count - i);
    read_rows(widened, depth, features, channel, pairs.sources + i, count, depth, kWidened);
    add_tap<F>(sums, width, {pairs.rows + i, kInOrder.data(), count}, widened, depth, weights,
               depth);
  }
}

// The number of runs that a sum accumulates before it is carried into its total.
constexpr int kRunsPerCarry = 27;

template <class F>
void convolve(const Array& out, const Array& features, const Array& table, const Array& weight,
              const Array* bias) {
  const int64_t taps = weight.sizes[0], inputs = weight.sizes[1], outputs = weight.sizes[2];
  const int64_t width = in_whole_vectors<F>(outputs), targets = table.sizes[0];
  const Scratch<F> packed(taps * inputs * width), start(width);
  pack_weight(packed.get(), weight);
  std::fill_n(start.get(), width, 0);
  if (bias) read_strided(start.get(), *bias, 0, bias->strides[0], outputs);

  // For each tap, the product of a row of zeros.
  const bool is_finite = are_finite(packed.get(), taps * inputs * width);
  const Scratch<F> of_zeros(is_finite ? 0 : (taps + 1) * width);
  for (int64_t tap = 0; !is_finite && tap < taps; ++tap) {
    F *const products = &of_zeros[tap * width], *const row = products + width;
    std::fill_n(products, width, 0);
    for (int64_t c = 0; c < inputs; ++c) {
      read_strided(row, weight, tap * weight.strides[0] + c * weight.strides[1], weight.strides[2],
                   outputs);
      for (int64_t o = 0; o < outputs; ++o) products[o] += 0 * row[o];
    }
  }

  const bool carries = taps * ceil_div(inputs, kRunLength) > kRunsPerCarry;
  const int64_t threads = threads_for(table.numel() * (1 + inputs * width / 64.0));
  const int64_t blocks = ceil_div(targets, kBlockRows), step = ceil_div(blocks + 1, 16 * threads);
  parallel_workers<QueueWork>(ceil_div(blocks, step), threads, [&](TaskQueue& queue) {
    const int64_t room = (std::min<int64_t>(targets, kBlockRows) + 1) * width;
    const Scratch<F> sums(room), totals(carries ? room : 0);
    PairLists lists(table, features.sizes[0], kGroup);
    for (int64_t task; queue.take(task);) {
      for (int64_t block = task * step; block < std::min(blocks, (task + 1) * step); ++block) {
        lists.move_to(block);
        const int64_t rows = lists.row_count(), size = rows * width;
        for (int64_t row = 0; row <= rows; ++row)
          copy_row(sums.get() + row * width, start.get(), width);
        if (carries) std::fill_n(totals.get(), size, 0);
        for (int64_t tap = 0, runs = 0; tap < taps; ++tap) {
          const PairLists::Pairs pairs = lists.of(tap, taps);
          for (int64_t channel = 0; pairs.count && channel < inputs; channel += kRunLength) {
            if (runs++ == kRunsPerCarry) carry_all(totals.get(), sums.get(), size), runs = 1;
            add_tap(sums.get(), width, pairs, features,
                    packed.get() + (tap * inputs + channel) * width, channel);
          }
          if (is_finite) continue;
          for_each_absent(lists, tap, taps, [&](int64_t row) {
            add_all(sums.get() + row * width, of_zeros.get() + tap * width, width);
          });
        }
        if (carries) add_all(sums.get(), totals.get(), size);
        write_rows(out, lists.first_row(), rows, sums.get(), width);
      }
    }
  });
}

void sparse_product(const Array& out, const Array& features, const Array& table,
                    const Array& weight, const Array* bias) {
  (out.dtype == Dtype::kFloat64 ? convolve<double> : convolve<float>)(out, features, table, weight,
                                                                      bias);
}

// sums[c, :] += left[p, c] * right[p, :], for each of a run's pairs.
template <class F>
__attribute__((noinline)) void add_run(F* sums, int64_t inputs, int64_t width, const F* left,
                                       int64_t left_stride, const F* right, int64_t right_stride,
                                       int64_t pairs) {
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
template <class F>
class OuterProducts {
 public:
  OuterProducts(const Array& features, const Array& grad) : features_(features), grad_(grad) {
    std::fill_n(right_.get(), kRunLength * right_stride_, 0);
  }

  void add(F* sums, PairLists::Pairs pairs, int64_t first_row) const {
    const int64_t runs = std::max<int64_t>(ceil_div(pairs.count, kRunLength), 1);
    for (int64_t i = 0, length = ceil_div(pairs.count, runs); i < pairs.count; i += length) {
      const int64_t count = std::min(length, pairs.count - i);
      read_rows(left_.get(), left_stride_, features_, 0, pairs.sources + i, count, inputs_,
                PairLists::kAhead);
      read_rows(right_.get(), right_stride_, grad_, first_row * outputs_, pairs.rows + i, count,
                outputs_);
      add_gathered(sums, count);
    }
  }

  void add_with_zeros(F* sums, int64_t row) const {
    if (are_rows_finite<F>(grad_, row, 1)) return;
    std::fill_n(left_.get(), inputs_, 0);
    read_strided(right_.get(), grad_, row * outputs_, 1, outputs_);
    add_gathered(sums, 1);
  }

 private:
  // Returns a stride of an odd number of cache lines, so that rows spread over the cache's sets.
  static int64_t stride_for(int64_t count) {
    return (ceil_div(count * sizeof(F), 64) | 1) * 64 / sizeof(F);
  }

  void add_gathered(F* sums, int64_t pairs) const {
    add_run(sums, inputs_, in_whole_vectors<F>(outputs_), left_.get(), left_stride_, right_.get(),
            right_stride_, pairs);
  }

  const Array &features_, &grad_;
  const int64_t inputs_ = features_.sizes[1], outputs_ = grad_.sizes[1];
  const int64_t left_stride_ = stride_for(inputs_), right_stride_ = stride_for(outputs_);
  const Scratch<F> left_{kRunLength * left_stride_}, right_{kRunLength * right_stride_};
};

template <class F>
void find_weight_grad(const Array& out, const Array& features, const Array& table,
                      const Array& grad) {
  constexpr int kMostParts = 16, kBlocksPerCarry = 4;
  const int64_t taps = out.sizes[0], inputs = out.sizes[1], outputs = out.sizes[2];
  const int64_t width = in_whole_vectors<F>(outputs), size = inputs * width;
  // Each part of the targets has its own sums. Sizes alone decide the parts, so no result depends
  // on the thread count. If there are too few parts, the threads also divide the taps.
  const int64_t blocks = ceil_div(table.sizes[0], kBlockRows);
  const int64_t affordable =
      (features.numel() + grad.numel()) / std::max<int64_t>(8 * taps * size, 1);
  const int64_t parts = std::clamp<int64_t>(std::min(affordable, blocks), 1, kMostParts);
  const int64_t threads = threads_for(table.numel() * (1 + size / 64.0));
  const int64_t shares = threads == 1 ? 1 : std::min(ceil_div(4 * threads, parts), taps);
  const Scratch<F> sums(parts * taps * size), totals(parts * taps * size);

  parallel_workers<QueueWork>(parts * shares, threads, [&](TaskQueue& queue) {
    PairLists lists(table, features.sizes[0]);
    const OuterProducts<F> products(features, grad);
    for (int64_t task; queue.take(task);) {
      const int64_t part = task / shares, share = task % shares;
      const int64_t first_tap = share * taps / shares, end_tap = (share + 1) * taps / shares;
      for (const Scratch<F>* each : {&sums, &totals})
        std::fill_n(each->get() + (part * taps + first_tap) * size, (end_tap - first_tap) * size,
                    0);
      const int64_t first_block = part * blocks / parts, end_block = (part + 1) * blocks / parts;
      for (int64_t block = first_block; block < end_block; ++block) {
        lists.move_to(block);
        const bool is_finite = are_rows_finite<F>(grad, lists.first_row(), lists.row_count());
        const bool carries = (end_block - 1 - block) % kBlocksPerCarry == 0;
        for (int64_t tap = first_tap; tap < end_tap; ++tap) {
          F* const sum = sums.get() + (part * taps + tap) * size;
          products.add(sum, lists.of(tap, end_tap), lists.first_row());
          if (!is_finite) {
            for_each_absent(lists, tap, taps, [&](int64_t row) {
              products.add_with_zeros(sum, lists.first_row() + row);
            });
          }
          if (carries) carry_all(totals.get() + (part * taps + tap) * size, sum, size);
        }
      }
    }
  });

  parallel_ranges<RangeWork>(taps * inputs, parts * width, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      F *const total = totals.get() + row * width, *const rest = sums.get() + row * width;
      for (int64_t part = 1; part < parts; ++part) {
        add_all(rest, total + part * taps * size, width);
        carry_all(total, rest, width);
      }
      add_all(total, rest, width);
      write_rows(out, row, 1, total, width);
    }
  });
}

void sparse_weight_grad(const Array& out, const Array& features, const Array& table,
                        const Array& grad) {
  (out.dtype == Dtype::kFloat64 ? find_weight_grad<double> : find_weight_grad<float>)(out, features,
                                                                                      table, grad);
}
