// Computes deform_conv2d for one tile of pixels and one tap at a time. The samples are multiplied
// while they are still in the cache, and no sum's order depends on the thread count.

template <class F>
class DeformTiles {
 public:
  DeformTiles(const Array& out, const Deformation& call, const Array& weight, const Array& bias)
      : out_(out),
        call_(call),
        weight_(weight),
        bias_(bias),
        sampler_(call, kTileDepth),
        samples_((kTileDepth + kLanes<F>)*kTileWidth<F>),
        sums_(out.sizes[1] * kTileWidth<F>),
        carries_(weight.sizes[2], weight.sizes[3] * kTileWidth<F>) {}

  void run(const F* map, int64_t image, int64_t first, int64_t count) {
    const int64_t channels = call_.channels(), outputs = out_.sizes[1];
    const int64_t group_outputs = weight_.sizes[3], group_inputs = weight_.sizes[4];
    sampler_.move_to(image, first, count);
    for (int64_t o = 0; o < outputs; ++o) {
      std::fill_n(&sums_[o * kTileWidth<F>], kTileWidth<F>, bias_.as<F>()[o]);
    }
    carries_.start(sums_.get(), 0, weight_.sizes[2]);
    for (int64_t begin = 0; begin < channels; begin += kTileDepth) {
      const int64_t end = std::min(begin + kTileDepth, channels);
      const auto rows = [&](int64_t channel) {
        return &samples_[(channel - begin) * kTileWidth<F>];
      };
      for (int64_t tap = 0; tap < call_.taps(); ++tap) {
        // Groups go in ascending order, so each overwrites the padding rows of the previous one.
        for_groups(begin, end, call_.channels_per_offset(), [&](auto group, auto c, auto depth) {
          sampler_.aim(group, tap);
          sampler_.gather(rows(c), map + c, channels, depth);
        });
        for_groups(begin, end, group_inputs, [&](auto group, auto c, auto depth) {
          const int64_t o = group * group_outputs;
          const F* const weights = weight_.as<F>() + (tap * outputs + o - group) * group_inputs + c;
          add_tile_product(&sums_[o * kTileWidth<F>], weights, group_inputs, rows(c), group_outputs,
                           depth, count);
          carries_.count_term(group);
        });
      }
    }
    carries_.finish(0, weight_.sizes[2]);
    with_storage_of<F>(out_.dtype, [&]<class T>() {
      copy_matrix(map_plane<T>(out_, image, 0).from(0, first),
                  Matrix<F>{sums_.get(), kTileWidth<F>, 1}, outputs, count);
    });
  }

 private:
  const Array& out_;
  const Deformation& call_;
  const Array &weight_, &bias_;
  TileSampler<F> sampler_;
  Scratch<F> samples_, sums_;
  RowCarries<F, kDepthsPerCarry> carries_;  // of each group's outputs
};

template <class F>
void deform_images(const Array& out, const Deformation& call, const Array& weight,
                   const Array& bias) {
  constexpr int64_t kBytesPerRound = 1 << 20;
  const int64_t channels = call.channels(), height = call.input.sizes[2], pixels = call.pixels();
  // After an image's pixels come a zero pixel for taps outside the image, and padding to read a
  // whole vector.
  const int64_t filled = call.cells() * channels;
  const int64_t map_size = in_whole_vectors<F>(filled + channels + kLanes<F>);
  const int64_t round =
      std::clamp<int64_t>(kBytesPerRound / sizeof(F) / map_size, 1, call.images());
  const Scratch<F> maps(round * map_size);
  for (int64_t i = 0; i < round; ++i)
    std::fill_n(&maps[i * map_size + filled], map_size - filled, 0);

  for (int64_t first = 0; first < call.images(); first += round) {
    const int64_t images = std::min(round, call.images() - first);
    parallel_ranges(images * height, channels * call.input.sizes[3],
                    [&](int64_t begin, int64_t end) {
                      for (int64_t row = begin; row < end; ++row) {
                        const int64_t i = row / height;
                        read_row(&maps[i * map_size], channels, call.input, first + i, 0, channels,
                                 row % height);
                      }
                    });

    const double per_pixel = weight.numel() / 8.0 + call.taps() * (channels + 8.0);
    const int64_t threads = threads_for(per_pixel * images * pixels);
    const int64_t panels = images * ceil_div(pixels, kPanelWidth<F>) / (8 * threads);
    const int64_t tile = std::clamp<int64_t>(panels, 1, kTilePanels) * kPanelWidth<F>;
    const int64_t tiles = ceil_div(pixels, tile);
    parallel_workers(images * tiles, threads, [&](TaskQueue& queue) {
      DeformTiles<F> worker(out, call, weight, bias);
      for (int64_t task; queue.take(task);) {
        const int64_t i = task / tiles, pixel = task % tiles * tile;
        worker.run(&maps[i * map_size], first + i, pixel, std::min(tile, pixels - pixel));
      }
    });
  }
}

void deform_conv2d(const Array& out, const Deformation& call, const Array& weight,
                   const Array& bias) {
  if (out.numel() == 0) return;
  (out.dtype == Dtype::kFloat64 ? deform_images<double> : deform_images<float>)(out, call, weight,
                                                                                bias);
}
