// var_mean with the lanes along a slice.

template <class T>
class RowReduction {
 public:
  explicit RowReduction(Slices<T>& slices) : slices_(slices), reduced_(slices.reduced) {}

  // Whether the slices are dense, and so short that finishing them is most of the work.
  static bool are_short(const Slices<T>& slices) {
    const auto& along = slices.reduced.inner();
    return kHasSpareBits<T> && along.strides[0] == 1 && along.size == slices.reduced.count() &&
           along.size >= N && along.size <= 256;
  }

  void run() {
    if (are_short(slices_)) {
      return parallel_ranges(slices_.kept.count(), reduced_.count(),
                             [&](int64_t begin, int64_t end) { reduce_short_rows(begin, end); });
    }
    slices_.reduce_in_parts(kPart, [&] {
      parallel_ranges(slices_.kept.count() * slices_.parts, std::min(kPart, reduced_.count()),
                      [&](int64_t begin, int64_t end) { reduce_parts(begin, end); });
    });
  }

 private:
  using V = Vec<double>;
  static constexpr int N = kLanes<double>;
  static constexpr int64_t kPart = kHasSpareBits<T> ? 16384 : 2048;

  void reduce_parts(int64_t begin, int64_t end) {
    const int64_t parts = slices_.parts;
    LoopNest<2>::Cursor at(slices_.kept, begin / parts);
    for (int64_t part = begin % parts; begin < end; ++begin) {
      const Slice slice{at.offset(0), at.offset(1)};
      slices_.deliver(slice, part, part_moments(slices_.input + slice.input, part * kPart));
      if (++part == parts) part = 0, at.advance(1);
    }
  }

  // N rows are summed side by side, and then finished together, one to a lane.
  void reduce_short_rows(int64_t begin, int64_t end) {
    const int64_t length = reduced_.count();
    const auto [input_step, output_step] = slices_.kept.inner().strides;
    const auto in_tail = generate<V>([](int lane) { return N - lane; }) <= double(length % N);
    for (LoopNest<2>::Cursor at(slices_.kept, begin); begin < end;) {
      const int64_t count = std::min<int64_t>({N, end - begin, at.left_in_run()});
      const Slice first{at.offset(0), at.offset(1)};
      const T* rows[N];
      UNROLL for (int r = 0; r < N; ++r) {
        rows[r] = slices_.input + first.input + (r < count ? r * input_step : 0);
      }
      Sums sums[N];
      for (int64_t i = 0; i + N <= length; i += N) {
        prefetch_ahead(rows[0], N * N, i * N);
        UNROLL for (int r = 0; r < N; ++r) sums[r].add(read(rows[r] + i), NoShift{});
      }
      if (length % N) {
        UNROLL for (int r = 0; r < N; ++r) {
          sums[r].add(in_tail ? read(rows[r] + length - N) : 0, NoShift{});
        }
      }
      const V plain = sum_each<V>([&](int r) ALWAYS_INLINE { return sums[r].plain; });
      const V squared = sum_each<V>([&](int r) ALWAYS_INLINE { return sums[r].squared; });
      const V mean = plain / double(length), squares = squared - plain * mean;
      const V variance = squares / slices_.divisor;
      const auto sound = needs_no_shift(squares, squared);
      UNROLL for (int r = 0; r < N; ++r) {
        if (r >= count) break;
        const Slice slice{first.input + r * input_step, first.output + r * output_step};
        sound[r] ? slices_.write(slice, variance[r], mean[r]) : reduce_alone(slice);
      }
      at.advance(count);
      begin += count;
    }
  }

  __attribute__((noinline)) void reduce_alone(Slice slice) {
    slices_.deliver(slice, 0, part_moments(slices_.input + slice.input, 0));
  }

  ALWAYS_INLINE Moments part_moments(const T* slice, int64_t first) const {
    Moments rough;
    if constexpr (kHasSpareBits<T>) {
      rough = sum_part(slice, first, NoShift{});
      const double about_zero = rough.squares + rough.offset * rough.offset * rough.count;
      if (needs_no_shift(rough.squares, about_zero) || !std::isfinite(about_zero)) return rough;
    } else {
      rough = sum_part(slice, first, slice[LoopNest<1>::Cursor(reduced_, first).offset(0)]);
    }
    return sum_part(slice, first, rough.mean());
  }

  template <class Shift>
  ALWAYS_INLINE Moments sum_part(const T* slice, int64_t first, Shift shift) const {
    const int64_t length = std::min(kPart, reduced_.count() - first);
    Sums sums[4];
    if (reduced_.inner().size == reduced_.count()) {
      add_run(sums, slice + first * reduced_.inner().strides[0], length, shift);
    } else {
      LoopNest<1>::Cursor at(reduced_, first);
      for (int64_t left = length, count; left > 0; left -= count, at.advance(count)) {
        count = std::min(left, at.left_in_run());
        add_run(sums, slice + at.offset(0), count, shift);
      }
    }
    const V plain = (sums[0].plain + sums[1].plain) + (sums[2].plain + sums[3].plain);
    const V squared = (sums[0].squared + sums[1].squared) + (sums[2].squared + sums[3].squared);
    const V both = sum_each<V>([&](int i) ALWAYS_INLINE { return i % 2 ? squared : plain; });
    return Moments::from_sums(shift, both[0], both[1], length);
  }

  template <class Shift>
  ALWAYS_INLINE void add_run(Sums (&sums)[4], const T* run, int64_t count, Shift shift) const {
    const int64_t stride = reduced_.inner().strides[0];
    int64_t i = 0;
    if (stride == 1) {
      for (; i + 4 * N <= count; i += 4 * N) {
        prefetch_ahead(run + i, 4 * N);
        UNROLL for (int j = 0; j < 4; ++j) sums[j].add(read(run + i + j * N), shift);
      }
      if (i == count) return;
      for (; i + N <= count; i += N) sums[0].add(read(run + i), shift);
    }
    for (; i + N <= count; i += N) {
      const auto offset = [&](int lane) ALWAYS_INLINE { return lane * stride; };
      sums[1].add(to_doubles(gather<N>(run + i * stride, offset)), shift);
    }
    for (; i < count; ++i) sums[2].add(V{load_one(run + i * stride)}, V{double{shift}});
  }

  ALWAYS_INLINE static V read(const T* values) { return to_doubles(load<N>(values)); }

  Slices<T>& slices_;
  const LoopNest<1>& reduced_;
};
