// The samples that one tap of a deformable kernel takes for one tile of pixels.

template <class F>
constexpr int64_t in_whole_vectors(int64_t count) {
  return ceil_div(count, kLanes<F>) * kLanes<F>;
}

// Calls `body.operator()<T>()` for a dtype that is computed in F.
template <class F, class Body>
void with_storage_of(Dtype dtype, Body&& body) {
  with_float_type(dtype, [&]<class T>() {
    if constexpr (std::is_same_v<Compute<T>, F>) body.template operator()<T>();
  });
}

// Copies row `y` of a range of an image's channels to a channels-last feature map.
template <class F>
void read_row(F* map, int64_t cell_stride, const Array& input, int64_t image, int64_t channel,
              int64_t channels, int64_t y) {
  const int64_t width = input.sizes[3];
  with_storage_of<F>(input.dtype, [&]<class T>() {
    copy_matrix(Matrix<F>{map + y * width * cell_stride, 1, cell_stride},
                map_row<T>(input, image, channel, y), channels, width);
  });
}

// Calls `body(group, first, count)` for each group of `size` that overlaps [begin, end).
template <class Body>
ALWAYS_INLINE inline void for_groups(int64_t begin, int64_t end, int64_t size, Body body) {
  for (int64_t group = begin / size; begin < end; begin = ++group * size) {
    body(group, begin, std::min(end, (group + 1) * size) - begin);
  }
}

// Samples channels-last feature maps, whose channels are read in whole vectors. Each feature map
// has one more pixel than the input, which stands for all taps outside the image.
template <class F>
class TileSampler {
  static constexpr int N = kLanes<F>;
  using V = Vec<F>;

 public:
  TileSampler(const Deformation& call, int64_t most_channels)
      : call_(call), pitch_(in_whole_vectors<F>(most_channels)), staged_(N * pitch_) {}

  // The tile is filled up to whole panels with pixels that sample nothing.
  void move_to(int64_t image, int64_t first, int64_t count) {
    image_ = image, first_ = first, count_ = count;
    padded_ = ceil_div(count, kPanelWidth<F>) * kPanelWidth<F>;
    const int64_t width = call_.offset.sizes[3];
    for (int64_t p = 0, y = first / width, x = first % width; p < count; ++p) {
      corner_[0][p] = y * call_.stride[0] - call_.padding[0];
      corner_[1][p] = x * call_.stride[1] - call_.padding[1];
      if (++x == width) x = 0, ++y;
    }
    for (int axis : {0, 1}) std::fill(position_[axis] + count, position_[axis] + padded_, -2);
    std::fill_n(mask_, padded_, 1);
  }

  void aim(int64_t offset_group, int64_t tap) {
    plane_ = call_.plane(image_, offset_group, tap);
    const int64_t pixels = call_.pixels(), place[] = {tap / call_.kernel[1], tap % call_.kernel[1]};
    for (int axis : {0, 1}) {
      const F* const offsets = call_.offset.as<F>() + (2 * plane_ + axis) * pixels + first_;
      const F shift = place[axis] * call_.dilation[axis];
      int64_t p = 0;
      for (; p + N <= count_; p += N) {
        store(position_[axis] + p, (load<N>(corner_[axis] + p) + shift) + load<N>(offsets + p));
      }
      for (; p < count_; ++p) position_[axis][p] = (corner_[axis][p] + shift) + offsets[p];
    }
    if (call_.mask) std::copy_n(call_.mask->as<F>() + plane_ * pixels + first_, count_, mask_);
  }

  // Writes a row of the tile for each channel, up to whole vectors of channels.
  void gather(F* tile, const F* map, int64_t cell_stride, int64_t channels) {
    for (int64_t p = 0; p < padded_; p += N) {
      const Reads reads(taps_at(p), call_.cells());
      for (int i = 0; i < N; ++i) {
        const Sample sample(reads, i, cell_stride);
        const V mask = splat<V>(mask_[p + i]);
        F* const samples = &staged_[i * pitch_];
        for (int64_t c = 0; c < channels; c += N) {
          V sum = sample.weight[0] * load<N>(map + sample.cell[0] + c);
          UNROLL for (int t = 1; t < 4; ++t) sum =
              multiply_add(sample.weight[t], load<N>(map + sample.cell[t] + c), sum);
          store(samples + c, sum * mask);
        }
      }
      for (int64_t c = 0; c < channels; c += N) {
        transpose_block(tile + c * kTileWidth<F> + p, kTileWidth<F>, &staged_[c], pitch_);
      }
    }
  }

  // The transpose of `gather`, added to `grad_map`. It also writes the tile's share of the
  // gradients of the offsets and the mask, unless those are null. `channels` are whole vectors.
  void scatter(F* grad_map, RowCarries<F>& carries, F* grad_offset, F* grad_mask,
               const F* grad_tile, const F* map, int64_t channels) {
    for (int64_t p = 0; p < count_; p += N) {
      for (int64_t c = 0; c < channels; c += N) {
        transpose_block(&staged_[c], pitch_, grad_tile + c * kTileWidth<F> + p, kTileWidth<F>);
      }
      const BilinearTaps<F> taps = taps_at(p);
      const Reads reads(taps, call_.cells());
      V products[4][N], dots[4];
      for (int i = 0; i < N; ++i) {
        const Sample sample(reads, i, channels);
        const V mask = splat<V>(mask_[p + i]);
        const F* const grads = &staged_[i * pitch_];
        V product[4] = {};
        add_in_runs(product, channels, [&](int64_t begin, int64_t end) ALWAYS_INLINE {
          for (int64_t c = begin; c < end; c += N) {
            const V grad = load<N>(grads + c), masked = grad * mask;
            UNROLL for (int t = 0; t < 4; ++t) {
              const int64_t at = sample.cell[t] + c;
              product[t] = multiply_add(grad, load<N>(map + at), product[t]);
              store(grad_map + at, multiply_add(masked, sample.weight[t], load<N>(grad_map + at)));
            }
          }
        });
        UNROLL for (int t = 0; t < 4; ++t) products[t][i] = product[t];
        UNROLL for (int t = 0; t < 4; ++t) carries.count_term(reads.cell[t][i]);
      }
      for (int t = 0; t < 4; ++t) {
        dots[t] = sum_each<V>([&](int i) ALWAYS_INLINE { return products[t][i]; });
      }

      const auto write = [&](F* planes, int64_t plane, V values) ALWAYS_INLINE {
        if (!planes) return;
        std::memcpy(planes + plane * call_.pixels() + first_ + p, &values,
                    std::min<int64_t>(N, count_ - p) * sizeof(F));
      };
      const V mask = load<N>(mask_ + p) + 0 * taps.weight(0);  // NaN if either offset is bad
      write(grad_offset, 2 * plane_, mask * taps.slope_y(dots));
      write(grad_offset, 2 * plane_ + 1, mask * taps.slope_x(dots));
      write(grad_mask, plane_, taps.blend(dots));
    }
  }

 private:
  // A vector of samples, to be taken one at a time.
  struct Reads {
    int32_t cell[4][N];
    F weight[4][N];

    ALWAYS_INLINE Reads(const BilinearTaps<F>& taps, int32_t off_map) {
      UNROLL for (int t = 0; t < 4; ++t) {
        store_bits(cell[t], taps.cell(t, off_map));
        store_bits(weight[t], taps.weight(t));
      }
    }
  };

  // One sample of a `Reads`, broadcast for a vector of channels.
  struct Sample {
    int64_t cell[4];
    V weight[4];

    ALWAYS_INLINE Sample(const Reads& reads, int i, int64_t cell_stride) {
      UNROLL for (int t = 0; t < 4; ++t) {
        cell[t] = reads.cell[t][i] * cell_stride;
        weight[t] = splat<V>(reads.weight[t][i]);
      }
    }
  };

  ALWAYS_INLINE BilinearTaps<F> taps_at(int64_t p) const {
    return BilinearTaps<F>(load<N>(position_[0] + p), load<N>(position_[1] + p),
                           call_.input.sizes[2], call_.input.sizes[3]);
  }

  ALWAYS_INLINE static void transpose_block(F* to, int64_t to_stride, const F* from,
                                            int64_t from_stride) {
    V block[N];
    UNROLL for (int i = 0; i < N; ++i) block[i] = load<N>(from + i * from_stride);
    transpose(block);
    UNROLL for (int i = 0; i < N; ++i) store(to + i * to_stride, block[i]);
  }

  const Deformation& call_;
  const int64_t pitch_;
  Scratch<F> staged_;  // [N pixels, channels]
  int64_t image_ = 0, first_ = 0, count_ = 0, padded_ = 0, plane_ = 0;
  F corner_[2][kTileWidth<F>], position_[2][kTileWidth<F>], mask_[kTileWidth<F>];
};
