// Tables [rows, channels] whose rows are read in any order, and results that are written by row.

template <class T>
struct RowTable {
  const T* data;
  int64_t stride, channels;

  explicit RowTable(const Array& array)
      : data(array.as<T>()), stride(array.strides[0]), channels(array.sizes[1]) {}

  const T* operator[](int64_t row) const { return data + row * stride; }
};

// Into the outer caches, which can wait for more lines at once than the first. A row need not start
// on a cache line, so its last byte may lie on one more.
ALWAYS_INLINE inline void prefetch_bytes(const void* first, int64_t bytes) {
  const char* const start = static_cast<const char*>(first);
  for (int64_t byte = 0; byte < bytes; byte += 64) __builtin_prefetch(start + byte, 0, 1);
  __builtin_prefetch(start + bytes - 1, 0, 1);
}

// Covers the channels with blocks that fit in registers: `block.operator()<V, Count>(first, read)`,
// where `read(row, i)` gives the block's vector i of a row. Blocks may overlap, and may end up to 3
// lanes past the channels, which `read` does not touch.
template <class T, int MostVectors, class Block>
ALWAYS_INLINE inline void for_each_block(int64_t channels, Block block) {
  using F = Compute<T>;
  constexpr int N = kLanes<F>, kNarrow = 16 / sizeof(F);
  if (channels < N) {
    for (int64_t first = 0; first < channels; first += kNarrow) {
      const int64_t last = channels - 1;
      block.template operator()<Vec<F, kNarrow>, 1>(first, [=](const T* row, int) ALWAYS_INLINE {
        return gather<kNarrow>(row, [=](int i) ALWAYS_INLINE { return std::min(first + i, last); });
      });
    }
    return;
  }
  int64_t done = 0;
  const auto blocks_of = [&]<int Count>() ALWAYS_INLINE {
    if constexpr (Count <= MostVectors) {
      for (; channels >= Count * N && channels - done > (Count - 1) * N; done += Count * N) {
        const int64_t first = std::min(done, channels - Count * N);
        block.template operator()<Vec<F>, Count>(
            first, [=](const T* row, int i) ALWAYS_INLINE { return load<N>(row + first + i * N); });
      }
    }
  };
  // The usual 80 channels are one block, where the registers suffice.
  if (N > 4 && channels == 80) blocks_of.template operator()<80 / N>();
  blocks_of.template operator()<8>();
  blocks_of.template operator()<4>();
  if constexpr (std::is_same_v<T, float>) blocks_of.template operator()<2>();
  blocks_of.template operator()<1>();
}

// The length of a row of scratch memory that takes whole blocks.
template <class F>
int64_t padded(int64_t channels) {
  return ceil_div(channels, kLanes<F>) * kLanes<F>;
}

// Of `pick.operator()<T>()`, the one for a dtype that is computed in F.
template <class F, class Pick>
auto for_dtype(Dtype dtype, Pick pick) {
  if constexpr (std::is_same_v<F, float>) {
    if (dtype == Dtype::kFloat16) return pick.template operator()<Half>();
    if (dtype == Dtype::kBFloat16) return pick.template operator()<BFloat16>();
  }
  return pick.template operator()<F>();
}

// A contiguous result. One that no cache holds is streamed. Each thread must call `finish_streams`.
class ResultRows {
 public:
  explicit ResultRows(const Array& out)
      : data_(out.as<char>()), dtype_(out.dtype), channels_(out.sizes[1]) {
    const int item = dtype_ == Dtype::kFloat64 ? 8 : dtype_ == Dtype::kFloat32 ? 4 : 2;
    row_bytes_ = item * channels_;
    streams_ = item > 2 && out.numel() * item > kStreamedBytes && can_stream(data_, row_bytes_);
  }

  // `vector(c)` gives the channels from c on, and `scalar(c)` one of them.
  template <class T, class Vector, class Scalar>
  ALWAYS_INLINE void write(int64_t row, Vector vector, Scalar scalar) const {
    constexpr int N = kLanes<Compute<T>>;
    const int64_t channels = channels_;
    T* const to = reinterpret_cast<T*>(data_ + row * row_bytes_);
    int64_t c = 0;
    for (const bool streams = sizeof(T) > 2 && streams_; c + N <= channels; c += N) {
      const Vec<Compute<T>> values = vector(c);
      streams ? stream(to + c, &values, sizeof values) : store(to + c, values);
    }
    for (; c < channels; ++c) store_one(to + c, scalar(c));
  }

  // Adding 0 turns -0 into 0.
  template <class F>
  __attribute__((noinline)) void write(int64_t row, const F* values) const {
    for_dtype<F>(dtype_, [&]<class T>() ALWAYS_INLINE {
      write<T>(
          row, [=](int64_t c) ALWAYS_INLINE { return load_bits<Vec<F>>(values + c) + F{0}; },
          [=](int64_t c) ALWAYS_INLINE { return values[c] + F{0}; });
    });
  }

  __attribute__((noinline)) void clear(int64_t row, int64_t end) const {
    char *to = data_ + row * row_bytes_, *const last = data_ + end * row_bytes_;
    if (!streams_) return void(std::memset(to, 0, last - to));
    for (const Vec<float> zeros{}; to < last; to += sizeof zeros) stream(to, &zeros, sizeof zeros);
  }

 private:
  char* data_;
  Dtype dtype_;
  int64_t channels_, row_bytes_;
  bool streams_;
};
