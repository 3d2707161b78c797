// The gradient of bev_pool's depth: out[d] += dot(grad[cell], features[f]) for each point.

// Returns a vector whose lanes add up to the dot product of `a` and `b`.
template <class F>
ALWAYS_INLINE inline Vec<F> lane_products(const F* a, const F* b, int64_t channels) {
  constexpr int N = kLanes<F>;
  const int64_t whole = channels / N * N;
  Vec<F> sums[2] = {};
  add_in_runs(sums, whole, [&](int64_t c, int64_t end) ALWAYS_INLINE {
    for (; c + N < end; c += 2 * N) {
      sums[0] += load<N>(a + c) * load<N>(b + c);
      sums[1] += load<N>(a + c + N) * load<N>(b + c + N);
    }
    if (c < end) sums[0] += load<N>(a + c) * load<N>(b + c);
  });
  sums[0] += sums[1];
  if (whole == channels) return sums[0];
  F rest = 0;
  for (int64_t c = whole; c < channels; ++c) rest += a[c] * b[c];
  return sums[0] + Vec<F>{rest};
}

template <class F>
bool depth_gradient(const Array& out, const Array& grad, const Array& features,
                    const PooledPoints& listed) {
  constexpr int N = kLanes<F>;
  const int64_t count = listed.cell.size(), channels = grad.sizes[1];
  const uint64_t depths = out.sizes[0], cells = grad.sizes[0], rows = features.sizes[0];
  const Scratch<F> dots(count + N);
  std::atomic<bool> is_valid = true;
  parallel_ranges(ceil_div(count, N), N * (4 + channels), [&](int64_t block, int64_t end) {
    const PooledPoints points = listed;
    const RowTable<F> by_cell(grad), table(features);
    for (; block < end; ++block) {
      Vec<F> products[N];
      UNROLL for (int i = 0; i < N; ++i) products[i] = Vec<F>{};
      for (int64_t i = 0, point = block * N; i < N && point < count; ++i, ++point) {
        if (const uint64_t next = points.cell[std::min(point + kRowsAhead, count - 1)];
            next < cells && channels)
          prefetch_bytes(by_cell[next], std::min<int64_t>(channels * sizeof(F), 512));
        if (points.cell[point] < 0) continue;
        const uint64_t cell = points.cell[point], row = points.feature[point],
                       at = points.depth[point];
        if (cell >= cells || row >= rows || at >= depths) return void(is_valid = false);
        if (channels) products[i] = lane_products(by_cell[cell], table[row], channels);
      }
      store_bits(&dots[block * N],
                 sum_each<Vec<F>>([&](int i) ALWAYS_INLINE { return products[i]; }));
    }
  });
  if (!is_valid) return false;

  // Points seldom share a depth, so sorting them is not worth its time. Instead, each thread reads
  // all points, and adds those that belong to its range of depths.
  F* const totals = out.as<F>();
  const Scratch<F> rests(depths);
  parallel_ranges(depths, 4, [&](int64_t first, int64_t end) {
    const PooledPoints points = listed;
    std::fill(totals + first, totals + end, 0);
    std::fill(rests.get() + first, rests.get() + end, 0);
    for (int64_t point = 0; point < count; ++point) {
      const int64_t at = points.depth[point];
      if (at < first || at >= end || points.cell[point] < 0) continue;
      if (totals[at] == 0) {  // then `rests[at]` is 0 too
        totals[at] = dots[point];
      } else {
        carry(totals[at], rests[at] += dots[point]);
      }
    }
  });
  return true;
}

bool bev_pool_depth_grad(const Array& out, const Array& grad, const Array& features,
                         const PooledPoints& points) {
  return out.dtype == Dtype::kFloat64 ? depth_gradient<double>(out, grad, features, points)
                                      : depth_gradient<float>(out, grad, features, points);
}
