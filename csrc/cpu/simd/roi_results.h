// Writes the staged bins of RoI pooling and RoI align to the result.

// The place in the result of `count` bins of one box, for some of its channels.
template <class T>
class BinRun {
 public:
  BinRun(const Array& results, int64_t box, int64_t channel, int64_t channels, int64_t first,
         int64_t count)
      : bins_(map_plane<T>(results, box, channel).from(0, first)),
        channels_(channels),
        count_(count),
        is_streamed_(bins_.column_stride == 1 && bins_.row_stride == count &&
                     results.numel() >= kStreamedBytes / int64_t{sizeof(T)} &&
                     can_stream(bins_.data, bytes())) {}

  // To be called for each slot while it is computed.
  ALWAYS_INLINE void prefetch(int64_t slot) const {
    if (!is_streamed_) prefetch_run(bins_, channels_, count_, slot);
  }

  template <class Block>
  void write(Block* staged) const {
    if (!is_streamed_) return copy_matrix(bins_, channels_of(staged), channels_, count_);
    T run[Block::kChannels * kStagedBins];
    copy_matrix(Matrix<T>{run, count_, 1}, channels_of(staged), channels_, count_);
    stream(bins_.data, run, bytes());
  }

 private:
  size_t bytes() const { return channels_ * count_ * sizeof(T); }

  const Matrix<T> bins_;
  const int64_t channels_, count_;
  const bool is_streamed_;
};

// The threads of a sweep write to the same boxes at the same time. On fresh memory several threads
// would clear the same huge page, so each thread first touches the pages of its share of the boxes.
template <class T>
void share_page_faults(const Array& results) {
  if (results.numel() * sizeof(T) < 4 * kHugePage) return;
  const int64_t boxes = results.sizes[0];
  parallel_ranges(boxes, results.numel() / boxes, [&](int64_t begin, int64_t end) {
    for (int64_t box = begin; box < end; ++box) *map_plane<T>(results, box, 0).data = T{};
  });
}
