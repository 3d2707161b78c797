// out[k, c, i, j] = the maximum of input[image of k, c] over bin (i, j), and its gradient.

template <class Block>
using PixelBlock = BlockOf<int32_t, kLanesOf<typename Block::V>, Block::kVectors>;

// Whether a later value replaces the best so far. The first maximum wins, or the first NaN.
template <class V>
ALWAYS_INLINE inline auto beats(V later, V best) {
  return ((later <= best) == 0) & (best == best);
}

template <class F>
struct Maximum {
  F value;
  int32_t pixel;
};

// Returns the maximum of one channel's bin, with neighbouring columns in the lanes. The bin is at
// least `N` wide.
template <int N, class T>
ALWAYS_INLINE inline auto wide_bin_maximum(Matrix<const T> plane, Span rows, Span columns,
                                           int64_t width) {
  auto best = load<N>(plane.at(rows.start, columns.start));
  using Mask = decltype(best > best);
  Mask where = splat<Mask>(rows.start * width + columns.start);  // lane 0's pixel
  for (int64_t y = rows.start; y < rows.end; ++y) {
    for (int64_t next = columns.start; next < columns.end; next += N) {
      const int64_t x = std::min<int64_t>(next, columns.end - N);
      const auto values = load<N>(plane.at(y, 0) + x);
      const Mask better = beats(values, best);
      where = better ? splat<Mask>(y * width + x) : where;
      best = better ? values : best;
    }
  }
  Maximum<Compute<T>> winner{best[0], static_cast<int32_t>(where[0])};
  UNROLL for (int i = 1; i < N; ++i) {
    const int32_t pixel = where[i] + i;
    if (pixel > winner.pixel ? beats(best[i], winner.value) : !beats(winner.value, best[i]))
      winner = {best[i], pixel};
  }
  return winner;
}

// The bin is not empty.
template <bool WithArgmax, bool WithNan, class Reader, class Block = typename Reader::Block>
ALWAYS_INLINE inline void bin_maximum(const Reader& map, Span rows, Span columns, int64_t width,
                                      Block& maximum, PixelBlock<Block>& argmax) {
  using Mask = decltype(maximum[0] > maximum[0]);
  Block best = map.row(rows.start)[columns.start];
  Mask where[Block::kVectors];
  UNROLL for (Mask& pixel : where) pixel = splat<Mask>(rows.start * width + columns.start);

  for (int64_t y = rows.start; y < rows.end; ++y) {
    const auto row = map.row(y);
    Mask pixel = splat<Mask>(y * width + columns.start);
    for (int64_t x = columns.start; x < columns.end; ++x, pixel += 1) {
      const auto& values = row[x];
      UNROLL for (int i = 0; i < Block::kVectors; ++i) {
        if constexpr (WithNan) {
          const Mask better = beats(values[i], best[i]);
          where[i] = better ? pixel : where[i];
          best[i] = better ? values[i] : best[i];
        } else {
          where[i] = best[i] < values[i] ? pixel : where[i];
          best[i] = larger(values[i], best[i]);
        }
      }
    }
  }
  UNROLL for (int i = 0; i < Block::kVectors; ++i) {
    maximum[i] = best[i];
    if constexpr (WithArgmax)
      argmax[i] = __builtin_convertvector(where[i], typename PixelBlock<Block>::V);
  }
}

template <class T, bool WithArgmax, bool WithNan, class Reader>
void pool_box(const Array& out, const Array* argmax, const PoolGeometry& geometry,
              const Reader& map, int64_t box, int64_t channel, int64_t channels) {
  using Block = typename Reader::Block;
  const Grid& grid = geometry.grid;
  const Span *rows = geometry.spans(box, 0), *columns = geometry.spans(box, 1);
  const Block blank = blank_bin<Block>(geometry.footprints[box]);
  Block maxima[kStagedBins];
  PixelBlock<Block> pixels[kStagedBins];

  for (int64_t first = 0; first < grid.bin_count(); first += kStagedBins) {
    const int64_t count = std::min(kStagedBins, grid.bin_count() - first);
    const BinRun<T> results(out, box, channel, channels, first, count);
    std::optional<BinRun<int32_t>> indices;
    if constexpr (WithArgmax) indices.emplace(*argmax, box, channel, channels, first, count);
    for_bins(grid, first, count, [&](int64_t slot, int64_t i, int64_t j) ALWAYS_INLINE {
      results.prefetch(slot);
      if constexpr (WithArgmax) indices->prefetch(slot);
      if (rows[i].empty() || columns[j].empty()) {
        maxima[slot] = blank;
        for (auto& pixel : pixels[slot].vectors) pixel = splat<typename PixelBlock<Block>::V>(-1);
        return;
      }
      if constexpr (std::is_same_v<Reader, DirectReader<T>>) {
        // For a long row, loading along the row is cheaper than gathering across channels.
        constexpr int N = kLanesOf<typename Block::V>;
        if (map.has_dense_rows() && columns[j].size() >= std::max<int64_t>(N, 3 * channels)) {
          for (int c = 0; c < channels; ++c) {
            const auto [value, pixel] =
                wide_bin_maximum<N>(map.plane(c), rows[i], columns[j], grid.map[1]);
            maxima[slot][c / N][c % N] = value, pixels[slot][c / N][c % N] = pixel;
          }
          return;
        }
      }
      bin_maximum<WithArgmax, WithNan>(map, rows[i], columns[j], grid.map[1], maxima[slot],
                                       pixels[slot]);
    });
    results.write(maxima);
    if constexpr (WithArgmax) indices->write(pixels);
  }
}

void roi_pool(const Array& out, const Array* argmax, const Array& input, const Array& boxes,
              const Grid& grid) {
  if (has_no_channels(input, boxes, grid)) return;
  const PoolGeometry geometry(boxes, grid);
  with_float_type(input.dtype, [&]<class T>() {
    const auto pool = [&]<class Reader>(Reader& map, auto... place) {
      if constexpr (std::is_same_v<Reader, MaximaRing<T>>) {
        if (!map.may_hold_nan()) {
          return argmax ? pool_box<T, true, false>(out, argmax, geometry, map, place...)
                        : pool_maxima(out, geometry, map, place...);
        }
      }
      argmax ? pool_box<T, true, true>(out, argmax, geometry, map, place...)
             : pool_box<T, false, true>(out, argmax, geometry, map, place...);
    };
    share_page_faults<T>(out);
    if (argmax) share_page_faults<int32_t>(*argmax);
    sweep_boxes<T, MaximaRing<T>>(input, grid, geometry.footprints, pool);
  });
}

[[noreturn]] void refuse_argmax(int64_t pixel, int64_t pixels) {
  throw std::out_of_range("roi_pool_backward: argmax must hold pixels in [0, " +
                          std::to_string(pixels) + ") or -1, got " + std::to_string(pixel));
}

// Each lane would write to a different pixel, so this code is scalar. Channels are the inner loop
// because neighbouring bins often share their maximum, and the second addition would wait for the
// first. All the indices are read before any sum is stored, since a load may wait for earlier
// stores' addresses.
template <int Channels, class T, class Add>
__attribute__((noinline)) void scatter_box(Add add, int64_t plane, int64_t pixels, Matrix<T> grad,
                                           Matrix<int32_t> argmax, int64_t bins) {
  for (int64_t bin = 0; bin < bins; ++bin) {
    int64_t targets[Channels];
    UNROLL for (int c = 0; c < Channels; ++c) targets[c] = *argmax.at(c, bin);
    UNROLL for (int c = 0; c < Channels; ++c) {
      if (static_cast<uint64_t>(targets[c]) < static_cast<uint64_t>(pixels)) [[likely]] {
        add((plane + c) * pixels + targets[c], load_one(grad.at(c, bin)));
      } else if (targets[c] != -1) {
        refuse_argmax(targets[c], pixels);
      }
    }
  }
}

// Calls `add(place, term)` for the bins of `boxes`. `place` indexes the pixels of the `count`
// channels that start at `first`.
template <class T, class Add>
void scatter_boxes(Add add, std::span<const int64_t> boxes, const Array& grad, const Array& argmax,
                   const Grid& grid, int64_t first, int64_t count) {
  const int64_t pixels = grid.map[0] * grid.map[1], bins = grid.bin_count();
  for (size_t i = 0; i < boxes.size(); ++i) {
    const int64_t box = boxes[i], next = boxes[std::min(i + 1, boxes.size() - 1)];
    const int64_t ahead = std::min(bins, kStagedBins), runs = grad.strides[1] == 1 ? ahead : count;
    for (int64_t run = 0; run < runs; ++run) {
      prefetch_run(map_plane<T>(grad, next, first), count, ahead, run);
      prefetch_run(map_plane<int32_t>(argmax, next, first), count, ahead, run);
    }
    for (int64_t c = 0; c < count;) {
      const bool four = c + 4 <= count;
      (four ? scatter_box<4, T, Add>
            : scatter_box<1, T, Add>)(add, c, pixels, map_plane<T>(grad, box, first + c),
                                      map_plane<int32_t>(argmax, box, first + c), bins);
      c += four ? 4 : 1;
    }
  }
}

// Converts `wide` to float32 in `sums`, and sets `wide` to zero.
void move_narrowed(float* sums, double* wide, int64_t count) {
  constexpr int N = kLanes<double>;
  int64_t i = 0;
  for (; i + N <= count; i += N) {
    store_bits(sums + i, __builtin_convertvector(load<N>(wide + i), Vec<float, N>));
    store_bits(wide + i, Vec<double>{});
  }
  for (; i < count; ++i) sums[i] = std::exchange(wide[i], 0);
}

// A task owns its planes and adds the boxes from top to bottom, which keeps the sums in cache and
// makes them independent of the thread count.
template <class T>
void scatter_to_argmax(const Array& grad_input, const Array& grad, const Array& argmax,
                       const Array& boxes, const Grid& grid) {
  using F = Compute<T>;
  std::vector<Footprint> footprints = locate_images(boxes, grid);
  const int64_t channels = grad.sizes[1], pixels = grid.map[0] * grid.map[1],
                bins = grid.bin_count();
  // The schedule only sorts by the first row, so the unscaled top edge will do.
  for (int64_t box = 0; box < boxes.sizes[0]; ++box) {
    footprints[box].pixels[0].start = std::fmin(std::fmax(box_entry(boxes, box, 2), 0), 1e9);
  }
  const Schedule schedule(footprints);
  if (grad_input.numel() == 0) {  // only the argmax is left to check
    for (const Sweep& sweep : schedule.split(1))
      scatter_boxes<T>([](int64_t, F) {}, sweep.boxes, grad, argmax, grid, 0, channels);
    return;
  }
  const int64_t threads = threads_for(grad.numel() + grad_input.numel() / 4.0);
  const int64_t group =
      std::clamp<int64_t>(grid.images * channels / (2 * threads), 1,
                          std::min<int64_t>(grad.strides[1] == 1 ? 8 : 4, channels));
  const int64_t groups = ceil_div(channels, group);
  const bool in_place = std::is_same_v<T, F> && grad_input.strides[3] == 1 &&
                        grad_input.strides[1] == pixels && grad_input.strides[2] == grid.map[1];

  parallel_workers(grid.images * groups, threads, [&](TaskQueue& queue) {
    Scratch<F> scratch(in_place ? 0 : group * pixels);
    RowCarries<F> carries(group * pixels, 1);
    std::optional<Scratch<double>> wide;
    for (int64_t task; queue.take(task);) {
      const int64_t image = task / groups, first = task % groups * group;
      const int64_t count = std::min(group, channels - first);
      const Matrix<T> planes = map_plane<T>(grad_input, image, first);
      F* sums = in_place ? reinterpret_cast<F*>(planes.data) : scratch.get();
      const std::span<const int64_t> order = schedule.of_image(image).boxes;
      // Counting terms has a cost per term, while float64 sums have a cost per pixel.
      if (std::is_same_v<F, float> && std::ssize(order) * bins > pixels / 8) {
        if (!wide) std::fill_n(wide.emplace(group * pixels).get(), group * pixels, 0);
        scatter_boxes<T>([to = wide->get()](int64_t at, F term) ALWAYS_INLINE { to[at] += term; },
                         order, grad, argmax, grid, first, count);
        if constexpr (std::is_same_v<F, float>) move_narrowed(sums, wide->get(), count * pixels);
      } else {
        std::fill_n(sums, count * pixels, F{0});
        const auto add = [sums, &carries](int64_t at, F term) ALWAYS_INLINE {
          sums[at] += term;
          carries.count_term(at);
        };
        carries.start(sums, 0, count * pixels);
        scatter_boxes<T>(add, order, grad, argmax, grid, first, count);
        carries.finish(0, count * pixels);
      }
      if (!in_place) copy_matrix(planes, Matrix<F>{sums, pixels, 1}, count, pixels);
    }
  });
}

void roi_pool_backward(const Array& grad_input, const Array& grad, const Array& argmax,
                       const Array& boxes, const Grid& grid) {
  with_float_type(grad.dtype,
                  [&]<class T>() { scatter_to_argmax<T>(grad_input, grad, argmax, boxes, grid); });
}
