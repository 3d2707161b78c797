// ms_deform_attn and its gradient. Both process one head of one image at a time, and copy its
// feature maps together so that they stay in cache. Samples are located for a vector of queries at
// once.
namespace attention {

// A call's tensors, for values that are added as F.
template <class F>
struct Call {
  static constexpr int N = kLanes<F>;

  const Array &value, &locations, &weights;
  std::span<const int64_t> shapes;
  const int64_t images = value.sizes[0], pixels = value.sizes[1], heads = value.sizes[2];
  const int64_t depth = value.sizes[3], padded = ceil_div(depth, N) * N;
  const int64_t queries = weights.sizes[1], levels = weights.sizes[3], points = weights.sizes[4];

  int64_t area(int64_t level) const { return shapes[2 * level] * shapes[2 * level + 1]; }

  double work() const { return 1.0 * queries * levels * points * (padded + 16) + pixels * depth; }

  // Returns the offset of a head's part of a row, in a tensor of shape [N, rows, heads, ...].
  // `pair` is image * heads + head.
  int64_t offset(const Array& array, int64_t pair, int64_t row) const {
    return pair / heads * array.strides[0] + row * array.strides[1] +
           pair % heads * array.strides[2];
  }

  // Copies a head's `count` rows from `first` of [N, rows, heads, depth], to or from padded rows.
  void copy_rows(const Array& array, int64_t pair, int64_t first, int64_t count, F* rows,
                 bool to_array) const {
    with_float_type(array.dtype, [&]<class T>() {
      if constexpr (std::is_same_v<Compute<T>, F>) {
        const Matrix<T> theirs{array.as<T>() + offset(array, pair, first), array.strides[1],
                               array.strides[3]};
        const Matrix<F> ours{rows, padded, 1};
        to_array ? copy_matrix(theirs, ours, count, depth)
                 : copy_matrix(ours, theirs, count, depth);
      }
    });
    if (to_array || depth == padded) return;
    for (int64_t r = 0; r < count; ++r) std::fill_n(rows + r * padded + depth, padded - depth, 0);
  }
};

// A vector of queries of one head. Unused lanes repeat the last query.
template <class F>
struct Queries {
  static constexpr int N = kLanes<F>;

  const Call<F>& call;
  const int count;
  const F *locations, *weights;
  int64_t location_lanes[N], weight_lanes[N];

  Queries(const Call<F>& call, int64_t pair, int64_t first)
      : call(call),
        count(std::min<int64_t>(N, call.queries - first)),
        locations(call.locations.template as<F>() + call.offset(call.locations, pair, first)),
        weights(call.weights.template as<F>() + call.offset(call.weights, pair, first)) {
    for (int i = 0; i < N; ++i) {
      location_lanes[i] = std::min(i, count - 1) * call.locations.strides[1];
      weight_lanes[i] = std::min(i, count - 1) * call.weights.strides[1];
    }
    // A head's samples are short runs far apart, which the hardware prefetcher misses.
    const int64_t run = std::min<int64_t>(call.levels * call.points, 64);
    for (int64_t i = N; i < std::min<int64_t>(2 * N, call.queries - first); ++i) {
      prefetch(locations + i * call.locations.strides[1], 2 * run);
      prefetch(weights + i * call.weights.strides[1], run);
    }
  }

  static ALWAYS_INLINE void prefetch(const F* first, int64_t count) {
    for (size_t byte = 0; byte < count * sizeof(F); byte += 64) {
      __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(first) + byte));
    }
  }

  ALWAYS_INLINE BilinearTaps<F> taps(int64_t level, int64_t point) const {
    const auto& strides = call.locations.strides;
    const F* x = locations + level * strides[3] + point * strides[4];
    const auto lane = [&](int i) ALWAYS_INLINE { return location_lanes[i]; };
    const int32_t height = call.shapes[2 * level], width = call.shapes[2 * level + 1];
    return {gather<N>(x + strides[5], lane) * F(height) - F(0.5),
            gather<N>(x, lane) * F(width) - F(0.5), height, width};
  }

  ALWAYS_INLINE Vec<F> weight(int64_t level, int64_t point) const {
    const auto& strides = call.weights.strides;
    return gather<N>(weights + level * strides[3] + point * strides[4],
                     [&](int i) ALWAYS_INLINE { return weight_lanes[i]; });
  }
};

// A run of samples of a vector of queries. Each tap of a query has a row of values and a weight.
template <class F>
struct Run {
  static constexpr int N = kLanes<F>, kMost = 16;

  alignas(64) uintptr_t rows[kMost][4][N];
  alignas(64) F shares[kMost][4][N];
  int count = 0;

  ALWAYS_INLINE void append(const BilinearTaps<F>& taps, Vec<F> weight, const F* map,
                            uint32_t row_bytes, const F* zeros) {
    const auto origin = reinterpret_cast<uintptr_t>(map);
    const uintptr_t to_zeros = reinterpret_cast<uintptr_t>(zeros) - origin;
    UNROLL for (int tap = 0; tap < 4; ++tap) {
      store_bits(shares[count][tap], weight * taps.weight(tap));
      int32_t pixels[N];
      store_bits(pixels, taps.cell(tap, -1));
      uintptr_t* addresses = rows[count][tap];
      for (int i = 0; i < N; ++i) {  // without a branch, so that it becomes vector code
        const uintptr_t off_map = int64_t{pixels[i] >> 31};
        const uintptr_t on_map = uint64_t{static_cast<uint32_t>(pixels[i])} * row_bytes;
        addresses[i] = origin + ((on_map & ~off_map) | (to_zeros & off_map));
      }
    }
    ++count;
  }

  // Fills `sums`, which has a row of `padded` elements for each query.
  __attribute__((noinline)) void add_up(F* sums, int queries, int64_t padded) const {
    for (int query = 0; query < queries; ++query, sums += padded) {
      int64_t c = 0;
      for (; c + 4 * N <= padded; c += 4 * N) add_vectors<4>(sums, query, c);
      if (c + 2 * N <= padded) add_vectors<2>(sums, query, c), c += 2 * N;
      if (c < padded) add_vectors<1>(sums, query, c);
    }
  }

  template <int K>
  ALWAYS_INLINE void add_vectors(F* out, int query, int64_t channel) const {
    Vec<F> sums[K] = {};
    for (int sample = 0; sample < count; ++sample) {
      const auto term = [&](int tap, int k) ALWAYS_INLINE {
        const F* row = reinterpret_cast<const F*>(rows[sample][tap][query]) + channel;
        return load<N>(row + k * N) * shares[sample][tap][query];
      };
      UNROLL for (int k = 0; k < K; ++k) {
        sums[k] += (term(0, k) + term(1, k)) + (term(2, k) + term(3, k));
      }
    }
    UNROLL for (int k = 0; k < K; ++k) store(out + channel + k * N, sums[k]);
  }
};

// Returns whether to read the values without a copy: if they are close together, or few are needed.
template <class F>
bool reads_in_place(const Call<F>& call) {
  const auto& strides = call.value.strides;
  const bool is_wide = call.value.dtype == Dtype::kFloat32 || call.value.dtype == Dtype::kFloat64;
  const bool fits = is_wide && strides[3] == 1 && call.depth == call.padded && strides[1] < 1 << 28;
  return fits &&
         (strides[1] <= call.depth || call.queries * call.levels * call.points < call.pixels);
}

template <class F>
void attend(const Array& out, const Call<F>& call) {
  constexpr int N = kLanes<F>;
  const int64_t blocks = ceil_div(call.queries, N), padded = call.padded;
  const bool in_place = reads_in_place(call);
  const int64_t stride = in_place ? call.value.strides[1] : padded;

  const auto attend_blocks = [&](int64_t begin, int64_t end) {
    const Scratch<F> copy(in_place ? 0 : call.pixels * padded), zeros(padded), sums(N * padded);
    std::fill_n(zeros.get(), padded, 0);
    std::vector<F> totals(call.levels * call.points > Run<F>::kMost ? N * padded : 0);
    std::vector<F> rests(totals.size());
    Run<F> run;
    for (int64_t block = begin; block < end; ++block) {
      const int64_t pair = block / blocks, first = block % blocks * N;
      if (!in_place && (block == begin || first == 0)) {
        call.copy_rows(call.value, pair, 0, call.pixels, copy.get(), false);
      }
      const F* map =
          in_place ? call.value.template as<F>() + call.offset(call.value, pair, 0) : copy.get();
      const Queries<F> queries(call, pair, first);
      const int64_t filled = totals.empty() ? 0 : queries.count * padded;
      const auto finish_run = [&] {
        run.add_up(sums.get(), queries.count, padded);
        run.count = 0;
        if (filled == 0) return;
        add_all(rests.data(), sums.get(), filled);
        carry_all(totals.data(), rests.data(), filled);
      };
      for (int64_t level = 0; level < call.levels; map += call.area(level++) * stride) {
        for (int64_t point = 0; point < call.points; ++point) {
          if (run.count == run.kMost) finish_run();
          run.append(queries.taps(level, point), queries.weight(level, point), map,
                     stride * sizeof(F), zeros.get());
        }
      }
      finish_run();
      call.copy_rows(out, pair, first, queries.count, filled ? totals.data() : sums.get(), true);
      std::fill_n(totals.data(), filled, 0);
      std::fill_n(rests.data(), filled, 0);
    }
  };
  parallel_ranges(call.images * call.heads * blocks, call.work() / blocks, attend_blocks);
}

// For one sample of each query, adds its gradient to the four pixels, and stores the dot products
// of that gradient with their values in `products`.
template <class F>
ALWAYS_INLINE inline void spread(const int32_t (&pixels)[4][kLanes<F>],
                                 const F (&shares)[4][kLanes<F>], int queries, int64_t padded,
                                 const F* grads, const F* values, F* rows, RowCarries<F>& carries,
                                 Vec<F>* products) {
  constexpr int N = kLanes<F>;
  Vec<F> partial[4][N];
  for (int query = 0; query < queries; ++query, grads += padded) {
    int64_t at[4];
    Vec<F> share[4], product[4] = {};
    UNROLL for (int tap = 0; tap < 4; ++tap) {
      at[tap] = pixels[tap][query] * padded;
      share[tap] = splat<Vec<F>>(shares[tap][query]);
    }
    add_in_runs(product, padded, [&](int64_t begin, int64_t end) ALWAYS_INLINE {
      for (int64_t c = begin; c < end; c += N) {
        const Vec<F> grad = load<N>(grads + c);
        UNROLL for (int tap = 0; tap < 4; ++tap) {
          product[tap] += grad * load<N>(values + at[tap] + c);
          store(rows + at[tap] + c, load<N>(rows + at[tap] + c) + grad * share[tap]);
        }
      }
    });
    UNROLL for (int tap = 0; tap < 4; ++tap) partial[tap][query] = product[tap];
    UNROLL for (int tap = 0; tap < 4; ++tap) carries.count_term(pixels[tap][query]);
  }
  for (int tap = 0; tap < 4; ++tap) {
    for (int query = queries; query < N; ++query) partial[tap][query] = Vec<F>{};
    products[tap] = sum_each<Vec<F>>([&](int i) ALWAYS_INLINE { return partial[tap][i]; });
  }
}

// A task owns some levels of one head, and takes its queries in order, so no sum depends on the
// thread count. The levels are split only if there are more threads than (image, head) pairs.
template <class F>
void differentiate(const Array& by_value, const Array& by_location, const Array& by_weight,
                   const Array& grad, const Call<F>& call) {
  constexpr int N = kLanes<F>;
  const int64_t pairs = call.images * call.heads, padded = call.padded;
  const int64_t threads = threads_for(pairs * call.work());
  const int64_t parts = threads > pairs ? call.levels : 1, levels = call.levels / parts;
  std::vector<int64_t> starts(call.levels + 1);
  for (int64_t l = 0; l < call.levels; ++l) starts[l + 1] = starts[l] + call.area(l);

  parallel_workers(pairs * parts, threads, [&](TaskQueue& queue) {
    const Scratch<F> values((call.pixels + 1) * padded), grads(N * padded);
    // `values` and `sums` have an extra row for the taps outside the feature maps.
    const Scratch<F> sums((call.pixels + 1) * padded);
    RowCarries<F> carries(call.pixels + 1, padded);
    for (int64_t task; queue.take(task);) {
      const int64_t pair = task % pairs, first_level = task / pairs * levels;
      const int64_t start = starts[first_level], count = starts[first_level + levels] - start;
      call.copy_rows(call.value, pair, start, count, values.get(), false);
      std::fill_n(values.get() + count * padded, padded, 0);
      std::fill_n(sums.get(), (count + 1) * padded, 0);
      carries.start(sums.get(), 0, count + 1);
      for (int64_t first = 0; first < call.queries; first += N) {
        const Queries<F> queries(call, pair, first);
        call.copy_rows(grad, pair, first, queries.count, grads.get(), false);
        const int64_t origin = call.offset(by_weight, pair, first);
        const int64_t apart = call.heads * call.levels * call.points;
        for (int64_t level = first_level; level < first_level + levels; ++level) {
          const int32_t before = starts[level] - start;
          for (int64_t point = 0; point < call.points; ++point) {
            const BilinearTaps<F> taps = queries.taps(level, point);
            const Vec<F> weight = queries.weight(level, point);
            int32_t pixels[4][N];
            F shares[4][N];
            UNROLL for (int tap = 0; tap < 4; ++tap) {
              store_bits(pixels[tap], taps.cell(tap, count - before) + before);
              store_bits(shares[tap], weight * taps.weight(tap));
            }
            Vec<F> products[4];
            spread(pixels, shares, queries.count, padded, grads.get(), values.get(), sums.get(),
                   carries, products);

            const Vec<F> sample = taps.blend(products);
            const Vec<F> x = taps.slope_x(products) * weight * F(call.shapes[2 * level + 1]);
            const Vec<F> y = taps.slope_y(products) * weight * F(call.shapes[2 * level]);
            int64_t at = origin + level * call.points + point;
            for (int i = 0; i < queries.count; ++i, at += apart) {
              by_weight.as<F>()[at] = sample[i];
              by_location.as<F>()[2 * at] = x[i];
              by_location.as<F>()[2 * at + 1] = y[i];
            }
          }
        }
      }
      carries.finish(0, count);
      call.copy_rows(by_value, pair, start, count, sums.get(), true);
    }
  });
}

// [N, queries, heads * depth], seen as [N, queries, heads, depth].
struct ByHead {
  int64_t sizes[4], strides[4];
  Array array;

  ByHead(const Array& flat, const Array& value)
      : sizes{flat.sizes[0], flat.sizes[1], value.sizes[2], value.sizes[3]},
        strides{flat.strides[0], flat.strides[1], flat.strides[2] * sizes[3], flat.strides[2]},
        array{flat.data, flat.dtype, sizes, strides} {}
};

}  // namespace attention

void ms_deform_attn(const Array& out, const Array& value, std::span<const int64_t> shapes,
                    const Array& locations, const Array& weights) {
  if (out.numel() == 0) return;
  const attention::ByHead rows(out, value);
  with_float_type(weights.dtype, [&]<class T>() {
    attention::attend<Compute<T>>(rows.array, {value, locations, weights, shapes});
  });
}

void ms_deform_attn_backward(const Array& by_value, const Array& by_location,
                             const Array& by_weight, const Array& grad, const Array& value,
                             std::span<const int64_t> shapes, const Array& locations,
                             const Array& weights) {
  if (by_value.numel() == 0 && by_weight.numel() == 0) return;
  const attention::ByHead rows(grad, value);
  with_float_type(weights.dtype, [&]<class T>() {
    attention::differentiate<Compute<T>>(by_value, by_location, by_weight, rows.array,
                                         {value, locations, weights, shapes});
  });
}
