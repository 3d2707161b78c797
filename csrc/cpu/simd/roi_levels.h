// RoI align of all the boxes of a call, upright or rotated, a level at a time.

// The geometry of upright or rotated boxes. One type holds both, so the sweep is compiled once.
template <class T>
struct LevelGeometry {
  using F = Compute<T>;

  std::optional<AlignGeometry<F>> upright;
  std::optional<RotatedBoxes<F>> rotated;

  LevelGeometry(const Array& boxes, std::vector<Footprint> located, const Level& level,
                Sampling sampling) {
    if (are_rotated(boxes)) {
      rotated.emplace(boxes, std::move(located), level, sampling, sizeof(T));
    } else {
      upright.emplace(boxes, std::move(located), level.grid, sampling);
    }
  }

  const std::vector<Footprint>& footprints() const {
    return upright ? upright->footprints : rotated->footprints;
  }
};

void roi_align(const Array& out, const Pyramid& inputs, Sampling sampling) {
  auto located = inputs.locate_boxes();
  if (out.numel() == 0) return;
  with_float_type(out.dtype, [&]<class T>() {
    share_page_faults<T>(out);
    for (size_t level = 0; level < located.size(); ++level) {
      if (located[level].empty()) continue;
      const auto& [input, grid] = inputs.levels[level];
      const LevelGeometry<T> geometry(inputs.boxes, std::move(located[level]), inputs.levels[level],
                                      sampling);
      sweep_boxes<T, RingReader<T>>(
          input, grid, geometry.footprints(), [&](const auto& map, auto... place) {
            geometry.upright ? align_box<T>(out, *geometry.upright, map, place...)
                             : align_box<T>(out, *geometry.rotated, map, place...);
          });
    }
  });
}

// A task owns a band of rows in a block of channels, and adds the boxes in the sweep's order. So
// each pixel's sum is the same however the work is split.
template <class T, class Block>
void spread_boxes(const Array& grad_input, const Array& grad, const Grid& grid,
                  const LevelGeometry<T>& geometry) {
  const std::vector<Footprint>& footprints = geometry.footprints();
  const int64_t height = grid.map[0], width = grid.map[1];
  const int64_t channels = grad.sizes[1], blocks = ceil_div(channels, Block::kChannels);
  const Schedule schedule(footprints);
  double work = grad_input.numel() / 4.0;
  int64_t tallest = 1;
  for (const Footprint& footprint : footprints) {
    work += footprint.reads * channels;
    tallest = std::max(tallest, footprint.pixels[0].size());
  }

  // Bands are as tall as possible, provided that every thread has work and the rings stay smaller
  // than the input and the output.
  const int64_t threads = threads_for(work);
  const double bytes = static_cast<double>(grad_input.numel() + grad.numel()) * sizeof(T);
  const double affordable = std::max(bytes / threads / width / sizeof(Block), 1.0);
  int64_t band_height =
      ceil_div(height, threads == 1 ? 1 : ceil_div(2 * threads, grid.images * blocks));
  if (tallest > affordable) band_height = std::min<int64_t>(band_height, affordable);
  const int64_t bands = ceil_div(height, band_height), ring_height = std::min(tallest, band_height);

  static_assert(kStagedBins <= kRunLength);
  std::optional<CarryPlan<Compute<T>, kStagedBins>> plan;
  if (geometry.upright) plan.emplace(*geometry.upright, schedule, threads);
  parallel_workers(grid.images * bands * blocks, threads, [&](TaskQueue& queue) {
    RowRing<Block> sums(ring_height * width, height);
    sums.reset(ring_height, {0, static_cast<int32_t>(width)});
    RowCarries<Compute<T>> carries(ring_height * width, Block::kChannels);
    for (int64_t task; queue.take(task);) {
      const int64_t image = task / blocks / bands, top = task / blocks % bands * band_height;
      const int64_t channel = task % blocks * Block::kChannels;
      const int64_t count = std::min<int64_t>(Block::kChannels, channels - channel);
      const Span band{static_cast<int32_t>(top),
                      static_cast<int32_t>(std::min(top + band_height, height))};

      int32_t opened = band.start, written = band.start;  // the rows between are in the ring
      const auto open_until = [&](int32_t end) {
        for (; opened < end; ++opened) {
          Block* const row = sums.claim(opened);
          std::fill_n(row, width, Block{});
          carries.start(channels_of(sums.blocks()).data, row - sums.blocks(), width);
        }
      };
      const auto write_until = [&](int32_t end) {
        for (; written < end; ++written) {
          const Matrix<T> row = map_row<T>(grad_input, image, channel, written);
          if (written < opened) {
            carries.finish(sums.row(written).blocks - sums.blocks(), width);
            copy_matrix(row, channels_of(&sums.row(written)[0]), count, width);
          } else {
            clear_matrix(row, count, width);  // no box has reached it
            ++opened;
          }
        }
      };
      for (int64_t box : schedule.of_image(image).boxes) {
        const Span rows = footprints[box].pixels[0];
        if (footprints[box].empty() || rows.end <= band.start) continue;
        if (rows.start >= band.end) break;
        write_until(rows.start);
        open_until(std::min(rows.end, band.end));
        plan ? spread_box<T>(sums, carries, *plan, band, grad, *geometry.upright, box, channel,
                             count)
             : spread_box<T>(sums, carries, band, grad, *geometry.rotated, box, channel, count);
      }
      write_until(band.end);
    }
  });
}

void roi_align_backward(const Pyramid& grad_inputs, const Array& grad, Sampling sampling) {
  auto located = grad_inputs.locate_boxes();
  with_float_type(grad.dtype, [&]<class T>() {
    using F = Compute<T>;
    for (size_t level = 0; level < located.size(); ++level) {
      const auto& [grad_input, grid] = grad_inputs.levels[level];
      if (grad_input.numel() == 0) continue;
      const LevelGeometry<T> geometry(grad_inputs.boxes, std::move(located[level]),
                                      grad_inputs.levels[level], sampling);
      if (grad.sizes[1] < NarrowBlock<F>::kChannels) {
        spread_boxes<T, BlockOf<F, 1, 1>>(grad_input, grad, grid, geometry);
      } else if (grad.sizes[1] <= 2 * NarrowBlock<F>::kChannels) {
        spread_boxes<T, NarrowBlock<F>>(grad_input, grad, grid, geometry);
      } else {
        spread_boxes<T, WideBlock<F>>(grad_input, grad, grid, geometry);
      }
    }
  });
}
