// out[k, c, i, j] = sum over the bin's row and column taps of weight * weight * input / samples,
// and its transpose, the gradient.

// `across` is the number of column taps.
template <class Reader, class Taps, class Block = typename Reader::Block>
ALWAYS_INLINE inline void bin_average(const Reader& map, Taps rows, Taps columns, int64_t across,
                                      typename Block::Scalar samples, Block& average) {
  Block total{};
  for (const auto& [y, row_weight] : rows) {
    const auto row = map.row(y);
    Block sum{};
    UNROLL_READS for (int64_t c = 0; c < across; ++c) {
      const auto& [x, weight] = columns[c];
      const auto& values = row[x];
      UNROLL for (int i = 0; i < Block::kVectors; ++i) {
        sum[i] = c == 0 ? values[i] * weight : sum[i] + values[i] * weight;
      }
    }
    UNROLL for (int i = 0; i < Block::kVectors; ++i) total[i] += sum[i] * row_weight;
  }
  UNROLL for (int i = 0; i < Block::kVectors; ++i) average[i] = total[i] / samples;
}

template <class T, class Reader>
void align_box(const Array& out, const AlignGeometry<Compute<T>>& geometry, const Reader& map,
               int64_t box, int64_t channel, int64_t channels) {
  using Block = typename Reader::Block;
  const Grid& grid = geometry.grid;
  Block averages[kStagedBins];
  for (int64_t first = 0; first < grid.bin_count(); first += kStagedBins) {
    const int64_t count = std::min(kStagedBins, grid.bin_count() - first);
    const BinRun<T> results(out, box, channel, channels, first, count);
    if (geometry.footprints[box].empty()) {
      std::fill_n(averages, count, blank_bin<Block>(geometry.footprints[box]));
    } else {
      const auto taps = geometry.taps(box);
      for_bins_by_column(
          grid, first, count, [&](int64_t j) { return taps.of_column(j).size(); },
          [&](int64_t slot, int64_t i, int64_t j, auto across) ALWAYS_INLINE {
            results.prefetch(slot);
            bin_average(map, taps.of_row(i), taps.of_column(j), across, taps.samples,
                        averages[slot]);
          });
    }
    results.write(averages);
  }
}

void roi_align(const Array& out, const Array& input, const Array& boxes, const Grid& grid,
               Sampling sampling) {
  with_float_type(input.dtype, [&]<class T>() {
    const AlignGeometry<Compute<T>> geometry(boxes, grid, sampling);
    share_page_faults<T>(out);
    sweep_boxes<T, RingReader<T>>(
        input, grid, geometry.footprints,
        [&](const auto& map, auto... place) { align_box<T>(out, geometry, map, place...); });
  });
}

// Adds one box's gradient to the rows of `band`.
template <class T, class Block>
void spread_box(const RowRing<Block>& sums, Span band, const Array& grad,
                const AlignGeometry<Compute<T>>& geometry, int64_t box, int64_t channel,
                int64_t channels) {
  const Grid& grid = geometry.grid;
  const auto taps = geometry.taps(box);
  Block staged[kStagedBins];
  for (int64_t first = 0; first < grid.bin_count(); first += kStagedBins) {
    const int64_t count = std::min(kStagedBins, grid.bin_count() - first);
    if (channels < Block::kChannels) std::fill_n(staged, count, Block{});
    copy_matrix(channels_of(staged), map_plane<T>(grad, box, channel).from(0, first), channels,
                count);
    for_bins(grid, first, count, [&](int64_t slot, int64_t i, int64_t j) ALWAYS_INLINE {
      Block share, row_share;
      UNROLL for (int v = 0; v < Block::kVectors; ++v) share[v] = staged[slot][v] / taps.samples;
      const auto columns = taps.of_column(j);
      for (const auto [y, row_weight] : taps.of_row(i)) {
        if (y < band.start || y >= band.end) continue;
        const auto row = sums.row(y);
        UNROLL for (int v = 0; v < Block::kVectors; ++v) row_share[v] = share[v] * row_weight;
        for (const auto [x, weight] : columns) {
          UNROLL for (int v = 0; v < Block::kVectors; ++v) row[x][v] += row_share[v] * weight;
        }
      }
    });
  }
}

// A task owns a band of rows in a block of channels, and adds the boxes in the sweep's order.
// So each cell's sum is the same however the work is split.
template <class T, class Block>
void spread_boxes(const Array& grad_input, const Array& grad,
                  const AlignGeometry<Compute<T>>& geometry) {
  const Grid& grid = geometry.grid;
  const int64_t height = grid.map[0], width = grid.map[1];
  const int64_t channels = grad.sizes[1], blocks = ceil_div(channels, Block::kChannels);
  const Schedule schedule(geometry.footprints);
  double work = grad_input.numel() / 4.0;
  int64_t tallest = 1;
  for (const Footprint& footprint : geometry.footprints) {
    work += footprint.reads * channels;
    tallest = std::max(tallest, footprint.cells[0].size());
  }

  // Bands are as tall as can be while every thread has work and the rings stay under the size of
  // the input and the output.
  const int64_t threads = threads_for(work);
  const double bytes = static_cast<double>(grad_input.numel() + grad.numel()) * sizeof(T);
  const double affordable = std::max(bytes / threads / width / sizeof(Block), 1.0);
  int64_t band_height =
      ceil_div(height, threads == 1 ? 1 : ceil_div(2 * threads, grid.images * blocks));
  if (tallest > affordable) band_height = std::min<int64_t>(band_height, affordable);
  const int64_t bands = ceil_div(height, band_height), ring_height = std::min(tallest, band_height);

  parallel_workers(grid.images * bands * blocks, threads, [&](TaskQueue& queue) {
    RowRing<Block> sums(ring_height * width, height);
    sums.reset(ring_height, {0, static_cast<int32_t>(width)});
    for (int64_t task; queue.take(task);) {
      const int64_t image = task / blocks / bands, top = task / blocks % bands * band_height;
      const int64_t channel = task % blocks * Block::kChannels;
      const int64_t count = std::min<int64_t>(Block::kChannels, channels - channel);
      const Span band{static_cast<int32_t>(top),
                      static_cast<int32_t>(std::min(top + band_height, height))};

      int32_t opened = band.start, written = band.start;  // the rows between are in the ring
      const auto open_until = [&](int32_t end) {
        for (; opened < end; ++opened) std::fill_n(sums.claim(opened), width, Block{});
      };
      const auto write_until = [&](int32_t end) {
        for (; written < end; ++written) {
          const Matrix<T> row = map_row<T>(grad_input, image, channel, written);
          if (written < opened) {
            copy_matrix(row, channels_of(&sums.row(written)[0]), count, width);
          } else {
            clear_matrix(row, count, width);  // no box has reached it
            ++opened;
          }
        }
      };
      for (int64_t box : schedule.of_image(image).boxes) {
        const Span rows = geometry.footprints[box].cells[0];
        if (geometry.footprints[box].empty() || rows.end <= band.start) continue;
        if (rows.start >= band.end) break;
        write_until(rows.start);
        open_until(std::min(rows.end, band.end));
        spread_box<T>(sums, band, grad, geometry, box, channel, count);
      }
      write_until(band.end);
    }
  });
}

void roi_align_backward(const Array& grad_input, const Array& grad, const Array& boxes,
                        const Grid& grid, Sampling sampling) {
  with_float_type(grad.dtype, [&]<class T>() {
    using F = Compute<T>;
    const AlignGeometry<F> geometry(boxes, grid, sampling);
    if (grad_input.numel() == 0) return;
    if (grad.sizes[1] < NarrowBlock<F>::kChannels) {
      spread_boxes<T, BlockOf<F, 1, 1>>(grad_input, grad, geometry);
    } else if (grad.sizes[1] <= 2 * NarrowBlock<F>::kChannels) {
      spread_boxes<T, NarrowBlock<F>>(grad_input, grad, geometry);
    } else {
      spread_boxes<T, WideBlock<F>>(grad_input, grad, geometry);
    }
  });
}
