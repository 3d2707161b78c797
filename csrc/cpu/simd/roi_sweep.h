// Code shared by roi_pool and roi_align. Both process a block of channels at a time, one channel
// per lane, so the work on a pixel is a few whole vectors whatever the shape of the bin.

// `Count` vectors of `N` channels.
template <class F, int N, int Count>
struct BlockOf {
  using Scalar = F;
  using V = Vec<F, N>;
  static constexpr int kVectors = Count, kChannels = N * Count;

  V vectors[Count];

  ALWAYS_INLINE V& operator[](int i) { return vectors[i]; }
  ALWAYS_INLINE const V& operator[](int i) const { return vectors[i]; }
};

template <class F>
using WideBlock = BlockOf<F, kLanes<F>, VECTOR_BYTES == 64 ? 2 : 4>;

template <class F>
using NarrowBlock = BlockOf<F, 16 / sizeof(F), sizeof(F) / 4>;  // four channels

// Blocks in a row, as a matrix of channels by pixels.
template <class Block>
Matrix<typename Block::Scalar> channels_of(Block* blocks) {
  return {reinterpret_cast<typename Block::Scalar*>(blocks), 1, Block::kChannels};
}

// This many bins are collected in a buffer (staged), and then transposed together.
constexpr int64_t kStagedBins = 64;

// Calls `visit(slot, row, column)` for `count` bins, from the `first` in row-major order.
template <class Visit>
ALWAYS_INLINE inline void for_bins(const Grid& grid, int64_t first, int64_t count, Visit visit) {
  const int64_t width = grid.bins[1];
  int64_t row = first ? first / width : 0, column = first - row * width;
  for (int64_t slot = 0; slot < count; ++slot) {
    visit(slot, row, column);
    if (++column == width) column = 0, ++row;
  }
}

// Like for_bins, but goes a column at a time and calls `visit(slot, row, column, reads)`. `reads`
// is `reads_of(column)`, as a constant if it is small: a short loop whose length keeps changing
// costs more in mispredicted branches than in reads.
template <class Reads, class Visit>
ALWAYS_INLINE inline void for_bins_by_column(const Grid& grid, int64_t first, int64_t count,
                                             Reads reads_of, Visit visit) {
  const int64_t width = grid.bins[1];
  for_bins(grid, first, std::min(count, width),
           [&](int64_t top, int64_t i, int64_t j) ALWAYS_INLINE {
             const auto descend = [&](auto reads) ALWAYS_INLINE {
               for (int64_t slot = top; slot < count; slot += width) visit(slot, i++, j, reads);
             };
             switch (const int64_t reads = reads_of(j)) {
               case 1:
                 return descend(std::integral_constant<int64_t, 1>{});
               case 2:
                 return descend(std::integral_constant<int64_t, 2>{});
               case 3:
                 return descend(std::integral_constant<int64_t, 3>{});
               case 4:
                 return descend(std::integral_constant<int64_t, 4>{});
               default:
                 return descend(reads);
             }
           });
}

// Unrolls a loop over `reads`.
#define UNROLL_READS _Pragma("GCC unroll 4")

// A ring buffer of the latest rows of a sweep, with channels last. Row y + height replaces row y.
template <class Block>
class RowRing {
 public:
  RowRing(int64_t capacity, int64_t map_height) : blocks_(capacity), row_starts_(map_height) {}

  void reset(int64_t height, Span columns) {
    height_ = height;
    columns_ = columns;
  }

  Block* blocks() const { return blocks_.get(); }

  // Assigns row y its place in the ring, and returns its first block.
  Block* claim(int64_t y) { return row_starts_[y] = &blocks_[y % height_ * columns_.size()]; }

  struct Row {
    Block* blocks;
    int64_t first_column;

    ALWAYS_INLINE Block& operator[](int64_t x) const { return blocks[x - first_column]; }
  };

  ALWAYS_INLINE Row row(int64_t y) const { return {row_starts_[y], columns_.start}; }

 private:
  Scratch<Block> blocks_;
  Scratch<Block*> row_starts_;
  int64_t height_ = 1;
  Span columns_;
};

// Reads the feature map through a ring: for boxes that read each pixel often enough to repay the
// copy.
template <class T>
class RingReader {
 public:
  using Block = WideBlock<Compute<T>>;

  // `allowance` is the most blocks that a reader may hold in all.
  RingReader(const Array& map, int64_t capacity, double /*allowance*/)
      : map_(map), ring_(capacity, map.sizes[2]) {}

  void start(const Sweep& sweep, int64_t channel, int64_t channels) {
    sweep_ = &sweep, channel_ = channel, channels_ = channels;
    loaded_ = 0;
    ring_.reset(sweep.tallest, sweep.columns);
  }

  // Loads `rows` and returns those that are new. With a `coverage`, only its tiles are copied.
  Span cover(Span rows, const Coverage* coverage = nullptr) {
    const int64_t width = sweep_->columns.size();
    const Span fresh{std::max(rows.start, loaded_), rows.end};
    for (int64_t y = fresh.start; y < fresh.end; ++y) {
      Block* const row = ring_.claim(y);
      const Tiles tiles = coverage
                              ? Tiles{coverage->tile, coverage->of_row(y), coverage->of_row(y + 1)}
                              : Tiles{width, 1, y + 1 < map_.sizes[2]};
      const bool is_planar = map_.strides[3] == 1 && channels_ == Block::kChannels &&
                             width >= kLanesOf<typename Block::V>;
      is_planar ? transpose_row(row, y, tiles) : copy_row(row, y, tiles);
    }
    loaded_ = std::max(loaded_, rows.end);
    return fresh;
  }

  ALWAYS_INLINE auto row(int64_t y) const { return ring_.row(y); }

 protected:
  Matrix<T> pixels_of(int64_t y) const {
    return map_row<T>(map_, sweep_->image, channel_, y).from(0, sweep_->columns.start);
  }

  const Array& map_;
  RowRing<Block> ring_;
  const Sweep* sweep_ = nullptr;
  int64_t channel_ = 0, channels_ = 0;
  int32_t loaded_ = 0;

 private:
  // The tiles to copy in a row, and in the row below it. Each has a bit.
  struct Tiles {
    int64_t width;
    uint64_t here, next;
  };

  // A row is too short for the hardware prefetcher, so each piece prefetches the one below it.
  void copy_row(Block* row, int64_t y, Tiles tiles) const {
    constexpr int64_t kPiece = 64;
    const auto [tile, here, next] = tiles;
    for (uint64_t left = here | next; left;) {
      const int first = std::countr_zero(left);
      const bool copies = here >> first & 1, asks = next >> first & 1;
      const int run = std::countr_one(((copies ? here : ~here) & (asks ? next : ~next)) >> first);
      left &= ~uint64_t{1} << (first + run - 1);
      const int64_t end = std::min((first + run) * tile, sweep_->columns.size());
      for (int64_t x = first * tile; x < end; x += kPiece) {
        const int64_t count = std::min(kPiece, end - x);
        if (asks) {
          const Matrix<T> below = pixels_of(y + 1).from(0, x);
          for (int64_t index = 0; index < std::max(channels_, count); ++index)
            prefetch_run(below, channels_, count, index);
        }
        if (!copies) continue;
        if (channels_ < Block::kChannels) std::fill_n(row + x, count, Block{});
        copy_matrix(channels_of(row + x), pixels_of(y).from(0, x), channels_, count);
      }
    }
  }

  // Memory serves a few long streams faster than many short ones. So this copies one vector's
  // channels along the whole row, and meanwhile prefetches the next vector's channels.
  void transpose_row(Block* row, int64_t y, Tiles tiles) const {
    constexpr int N = kLanesOf<typename Block::V>, kLine = 64 / sizeof(T);
    const int64_t width = sweep_->columns.size(), plane = map_.strides[1];
    for (int v = 0; v < Block::kVectors; ++v) {
      const T* const pixels = pixels_of(y).at(v * N, 0);
      const bool is_last = v + 1 == Block::kVectors;
      const uint64_t asked = is_last ? tiles.next : tiles.here;
      const int64_t ahead = is_last ? map_.strides[2] - v * N * plane : N * plane;
      for (uint64_t left = tiles.here | asked; left; left &= left - 1) {
        const int tile = std::countr_zero(left);
        const bool copies = tiles.here >> tile & 1, asks = asked >> tile & 1;
        const int64_t end = std::min((tile + 1) * tiles.width, width);
        for (int64_t x = tile * tiles.width; x < end; x += N) {
          if (asks && x % kLine == 0) {
            UNROLL for (int c = 0; c < N; ++c) __builtin_prefetch(pixels + ahead + c * plane + x);
          }
          if (!copies) continue;
          // The last square overlaps the one before it.
          const int64_t start = std::min(x, width - N);
          typename Block::V square[N];
          UNROLL for (int c = 0; c < N; ++c) square[c] = load<N>(pixels + c * plane + start);
          transpose(square);
          UNROLL for (int i = 0; i < N; ++i) row[start + i][v] = square[i];
        }
      }
    }
  }
};

// Reads the feature map without a copy: for few channels, or boxes that touch little of it.
template <class T>
class DirectReader {
 public:
  using Block = NarrowBlock<Compute<T>>;

  explicit DirectReader(const Array& map)
      : map_(map), row_stride_(map.strides[2]), column_stride_(map.strides[3]) {}

  void start(int64_t image, int64_t channel, int64_t channels) {
    plane_ = map_row<T>(map_, image, channel, 0).data;
    for (int64_t i = 0; i < Block::kChannels; ++i)
      offsets_[i] = std::min(i, channels - 1) * map_.strides[1];
  }

  struct Row {
    const DirectReader& map;
    const T* pixels;

    ALWAYS_INLINE Block operator[](int64_t x) const {
      constexpr int N = kLanesOf<typename Block::V>;
      Block block;
      UNROLL for (int i = 0; i < Block::kVectors; ++i) {
        const auto offset = [&](int lane) ALWAYS_INLINE { return map.offsets_[i * N + lane]; };
        block[i] = gather<N>(pixels + x * map.column_stride_, offset);
      }
      return block;
    }
  };

  ALWAYS_INLINE Row row(int64_t y) const { return {*this, plane_ + y * row_stride_}; }

  bool has_dense_rows() const { return column_stride_ == 1; }
  Matrix<const T> plane(int channel) const {
    return {plane_ + offsets_[channel], row_stride_, column_stride_};
  }

 private:
  const Array& map_;
  const int64_t row_stride_, column_stride_;
  const T* plane_ = nullptr;
  int64_t offsets_[Block::kChannels];
};

// Reads a feature map of one channel, such as a mask, with one load for each pixel.
template <class T>
struct PlaneReader {
  // Only the first lane is used. The compiler makes slow code for a vector of one lane.
  using Block = BlockOf<Compute<T>, 16 / sizeof(Compute<T>), 1>;

  struct Row {
    const T* pixels;
    int64_t stride;

    ALWAYS_INLINE Block operator[](int64_t x) const {
      return {typename Block::V{load_one(pixels + x * stride)}};
    }
  };

  ALWAYS_INLINE Row row(int64_t y) const { return {plane.at(y, 0), plane.column_stride}; }

  Matrix<T> plane;
};

// Calls `pool(reader, box, channel, channels)` for every box and block of channels. The reader is a
// `Ring`, which is or extends RingReader, or else a DirectReader or a PlaneReader.
template <class T, class Ring, class Pool>
void sweep_boxes(const Array& input, const Grid& grid, const std::vector<Footprint>& footprints,
                 Pool pool) {
  using Wide = typename Ring::Block;
  constexpr int64_t kNarrow = DirectReader<T>::Block::kChannels;
  const int64_t channels = input.sizes[1], blocks = ceil_div(channels, Wide::kChannels);

  const double outputs = static_cast<double>(footprints.size()) * grid.bin_count();
  double reads = outputs;
  for (const Footprint& footprint : footprints) reads += footprint.reads;
  const int64_t threads = threads_for(reads * std::max(channels, kNarrow));
  const Schedule schedule(footprints, /*left_to_right=*/true);
  const std::vector<Sweep> sweeps =
      schedule.split(threads == 1 ? 1 : ceil_div(4 * threads, blocks));

  // All the rings together stay under the size of the input and the output.
  const double budget = (input.numel() + outputs * channels) * sizeof(T) / sizeof(Wide);
  const auto ring_size = [](const Sweep& sweep) { return sweep.tallest * sweep.columns.size(); };
  // A reader that extends RingReader needs whole rows, so it cannot skip tiles.
  constexpr bool kSkipsTiles = std::is_same_v<Ring, RingReader<T>>;
  std::vector<Coverage> coverages;
  if (kSkipsTiles && channels > kNarrow) {
    for (const Sweep& sweep : sweeps) coverages.emplace_back(sweep, footprints);
  }
  const auto repays_ring = [&](const Sweep& sweep) {
    if (channels <= kNarrow || ring_size(sweep) >= budget) return false;
    return 2 * sweep.reads >
           (kSkipsTiles ? coverages[&sweep - sweeps.data()].pixels : sweep.pixels());
  };
  int64_t capacity = 1;
  for (const Sweep& sweep : sweeps) {
    if (repays_ring(sweep)) capacity = std::max(capacity, ring_size(sweep));
  }
  const int64_t workers = capacity == 1 ? threads : std::min<double>(threads, budget / capacity);

  parallel_workers(std::ssize(sweeps) * blocks, workers, [&](TaskQueue& queue) {
    Ring ring(input, capacity, budget / workers);
    DirectReader<T> direct(input);
    for (int64_t task; queue.take(task);) {
      const Sweep& sweep = sweeps[task / blocks];
      const int64_t first = task % blocks * Wide::kChannels,
                    last = std::min(first + Wide::kChannels, channels);
      if (repays_ring(sweep)) {
        ring.start(sweep, first, last - first);
        for (int64_t box : sweep.boxes) {
          if (!footprints[box].empty()) {
            if constexpr (kSkipsTiles) {
              ring.cover(footprints[box].pixels[0], &coverages[task / blocks]);
            } else {
              ring.cover(footprints[box].pixels[0]);
            }
          }
          pool(ring, box, first, last - first);
        }
        continue;
      }
      if constexpr (kSkipsTiles) {
        if (channels == 1) {
          const PlaneReader<T> plane{
              {map_row<T>(input, sweep.image, 0, 0).data, input.strides[2], input.strides[3]}};
          for (int64_t box : sweep.boxes) pool(plane, box, 0, 1);
          continue;
        }
      }
      for (int64_t channel = first; channel < last; channel += kNarrow) {
        const int64_t count = std::min(kNarrow, last - channel);
        direct.start(sweep.image, channel, count);
        for (int64_t box : sweep.boxes) pool(direct, box, channel, count);
      }
    }
    finish_streams();
  });
}

// A box that reads nothing gives 0, or NaN if a coordinate is not finite.
template <class Block>
Block blank_bin(const Footprint& footprint) {
  Block block;
  for (auto& vector : block.vectors) vector = splat<typename Block::V>(footprint.finite ? 0 : NAN);
  return block;
}
