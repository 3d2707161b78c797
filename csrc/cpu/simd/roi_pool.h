// out[k, c, i, j] = the maximum of input[image of k, c] over bin (i, j), and its gradient.

template <class Block>
using CellBlock = BlockOf<int32_t, kLanesOf<typename Block::V>, Block::kVectors>;

// The first maximum in row-major order wins, or the first NaN. The bin is not empty.
template <bool WithArgmax, bool WithNan, class Reader, class Block = typename Reader::Block>
ALWAYS_INLINE inline void bin_maximum(const Reader& map, Span rows, Span columns, int64_t width,
                                      Block& maximum, CellBlock<Block>& argmax) {
  using Mask = decltype(maximum[0] > maximum[0]);
  Block best = map.row(rows.start)[columns.start];
  Mask where[Block::kVectors];
  UNROLL for (Mask& cell : where) cell = splat<Mask>(rows.start * width + columns.start);

  for (int64_t y = rows.start; y < rows.end; ++y) {
    const auto row = map.row(y);
    Mask cell = splat<Mask>(y * width + columns.start);
    for (int64_t x = columns.start; x < columns.end; ++x, cell += 1) {
      const auto& values = row[x];
      UNROLL for (int i = 0; i < Block::kVectors; ++i) {
        if constexpr (WithNan) {
          const Mask better = ~(values[i] <= best[i]) & (best[i] == best[i]);
          where[i] = better ? cell : where[i];
          best[i] = better ? values[i] : best[i];
        } else {
          where[i] = best[i] < values[i] ? cell : where[i];
          best[i] = larger(values[i], best[i]);
        }
      }
    }
  }
  UNROLL for (int i = 0; i < Block::kVectors; ++i) {
    maximum[i] = best[i];
    if constexpr (WithArgmax)
      argmax[i] = __builtin_convertvector(where[i], typename CellBlock<Block>::V);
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
  CellBlock<Block> cells[kStagedBins];

  for (int64_t first = 0; first < grid.bin_count(); first += kStagedBins) {
    const int64_t count = std::min(kStagedBins, grid.bin_count() - first);
    for_bins(grid, first, count, [&](int64_t slot, int64_t i, int64_t j) ALWAYS_INLINE {
      if (rows[i].empty() || columns[j].empty()) {
        maxima[slot] = blank;
        for (auto& cell : cells[slot].vectors) cell = splat<typename CellBlock<Block>::V>(-1);
      } else {
        bin_maximum<WithArgmax, WithNan>(map, rows[i], columns[j], grid.map[1], maxima[slot],
                                         cells[slot]);
      }
    });
    copy_matrix(map_plane<T>(out, box, channel).from(0, first), channels_of(maxima), channels,
                count);
    if constexpr (WithArgmax) {
      copy_matrix(map_plane<int32_t>(*argmax, box, channel).from(0, first), channels_of(cells),
                  channels, count);
    }
  }
}

void roi_pool(const Array& out, const Array* argmax, const Array& input, const Array& boxes,
              const Grid& grid) {
  const PoolGeometry geometry(boxes, grid);
  with_float_type(input.dtype, [&]<class T>() {
    sweep_boxes<T>(input, grid, geometry.footprints, [&](const auto& map, auto... place) {
      if (map.may_hold_nan()) {
        argmax ? pool_box<T, true, true>(out, argmax, geometry, map, place...)
               : pool_box<T, false, true>(out, argmax, geometry, map, place...);
      } else {
        argmax ? pool_box<T, true, false>(out, argmax, geometry, map, place...)
               : pool_box<T, false, false>(out, argmax, geometry, map, place...);
      }
    });
  });
}

// Each lane would go to a cell of its own, so this is scalar. A task owns its planes and adds the
// boxes in their order, which makes the sums independent of the thread count.
template <class T>
void scatter_to_argmax(const Array& grad_input, const Array& grad, const Array& argmax,
                       const Array& boxes, const Grid& grid) {
  using F = Compute<T>;
  const std::vector<Footprint> footprints = locate_images(boxes, grid);
  const Schedule schedule(footprints);
  const int64_t channels = grad.sizes[1], cells = grid.map[0] * grid.map[1],
                bins = grid.bin_count();
  if (channels == 0) return;
  const int64_t threads = threads_for(grad.numel() + grad_input.numel() / 4.0);
  const int64_t group = std::clamp<int64_t>(grid.images * channels / (2 * threads), 1,
                                            std::min<int64_t>(16, channels));
  const int64_t groups = ceil_div(channels, group);

  parallel_workers(grid.images * groups, threads, [&](TaskQueue& queue) {
    Scratch<F> sums(group * cells);
    for (int64_t task; queue.take(task);) {
      const int64_t image = task / groups, first = task % groups * group;
      const int64_t count = std::min(group, channels - first);
      std::fill_n(sums.get(), count * cells, F{0});
      for (int64_t box : schedule.of_image(image).boxes) {
        const Matrix<T> values = map_plane<T>(grad, box, first);
        const Matrix<int32_t> targets = map_plane<int32_t>(argmax, box, first);
        for (int64_t bin = 0; bin < bins; ++bin) {
          for (int64_t c = 0; c < count; ++c) {
            const int64_t cell = *targets.at(c, bin);
            if (cell >= 0 && cell < cells) {
              sums[c * cells + cell] += load_one(values.at(c, bin));
            } else if (cell != -1) {
              throw std::out_of_range("roi_pool_backward: argmax must hold cells in [0, " +
                                      std::to_string(cells) + ") or -1, got " +
                                      std::to_string(cell));
            }
          }
        }
      }
      copy_matrix(map_plane<T>(grad_input, image, first), Matrix<F>{sums.get(), cells, 1}, count,
                  cells);
    }
  });
}

void roi_pool_backward(const Array& grad_input, const Array& grad, const Array& argmax,
                       const Array& boxes, const Grid& grid) {
  with_float_type(grad.dtype,
                  [&]<class T>() { scatter_to_argmax<T>(grad_input, grad, argmax, boxes, grid); });
}
