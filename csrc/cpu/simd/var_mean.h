// Variance and mean, in float64 whatever the input.
//
// Each slice is cut into parts of a fixed length, so the thread count cannot change a result.
// A part sums its values' distances from its first value, and their squares: constant data gives
// exactly 0, and cancellation loses at most log2(length) of the 53 bits. float64 input has no bits
// to spare, so it takes a second pass, from the mean of the first. Parts are merged in pairs by
// the formula of Chan, Golub and LeVeque.

struct Moments {
  double shift, offset;  // their sum is the mean, with more digits than one double holds
  double squares;        // about the mean
  double count;

  ALWAYS_INLINE static Moments from_sums(double shift, double sum, double squares, double count) {
    const double offset = sum / count;
    return {shift, offset, squares - sum * offset, count};
  }

  static Moments merged(const Moments* parts, int64_t count) {
    if (count == 1) return *parts;
    const Moments a = merged(parts, count / 2), b = merged(parts + count / 2, count - count / 2);
    const double gap = (b.shift - a.shift) + (b.offset - a.offset);
    const double share = b.count / (a.count + b.count);
    return {a.shift, a.offset + gap * share, a.squares + b.squares + gap * gap * share * a.count,
            a.count + b.count};
  }
};

template <class T>
class VarMean {
 public:
  VarMean(const Array& variance, const Array& mean, const Array& input,
          std::span<const int64_t> dims, double correction)
      : variance_(variance.as<T>()), mean_(mean.as<T>()), input_(input.as<T>()) {
    int64_t out_stride = 1;
    for (int64_t dim = std::ssize(input.sizes) - 1; dim >= 0; --dim) {
      if (std::find(dims.begin(), dims.end(), dim) != dims.end()) {
        reduced_.add(input.sizes[dim], {input.strides[dim]});
      } else {
        kept_.add(input.sizes[dim], {input.strides[dim], out_stride});
        out_stride *= input.sizes[dim];
      }
    }
    kept_.simplify();
    reduced_.simplify();
    divisor_ = std::max(reduced_.count() - correction, 0.0);
  }

  void run() {
    const auto& along = reduced_.inner();
    const auto& across = kept_.inner();
    const bool slices_interleave = across.size >= 4 && across.strides[0] < along.strides[0];
    const bool by_rows = kept_.count() < 4 || (along.size >= 16 && !slices_interleave);
    parts_ = ceil_div(reduced_.count(), by_rows ? kRowPart : kColumnPart);
    if (parts_ > 1) partial_.emplace(kept_.count() * parts_);
    by_rows ? reduce_rows() : reduce_columns();
    if (parts_ > 1) merge_parts();
  }

 private:
  using V = Vec<double>;
  static constexpr int N = kLanes<double>;
  static constexpr int kPasses = sizeof(T) == 8 ? 2 : 1;
  static constexpr int64_t kRowPart = kPasses == 1 ? 16384 : 2048;
  static constexpr int64_t kColumnPart = kPasses == 1 ? 512 : 128;
  static constexpr int64_t kStrip = 1024;  // columns whose sums stay in the first cache together

  struct Slice {
    int64_t input, output;  // offsets
  };

  struct Sums {
    V plain{}, squared{};

    ALWAYS_INLINE void add(V distance) {
      plain += distance;
      squared += distance * distance;
    }
  };

  // One slice at a time, with the lanes along it.
  void reduce_rows() {
    const int64_t length = std::min(kRowPart, reduced_.count());
    parallel_ranges(kept_.count() * parts_, length, [&](int64_t begin, int64_t end) {
      LoopNest<2>::Cursor at(kept_, begin / parts_);
      for (int64_t part = begin % parts_; begin < end; ++begin) {
        const Slice slice{at.offset(0), at.offset(1)};
        deliver(slice, part, row_moments(input_ + slice.input, part * kRowPart));
        if (++part == parts_) part = 0, at.advance(1);
      }
    });
  }

  ALWAYS_INLINE Moments row_moments(const T* slice, int64_t first) const {
    const int64_t length = std::min(kRowPart, reduced_.count() - first);
    Moments moments{};
    for (int pass = 0; pass < kPasses; ++pass) {
      LoopNest<1>::Cursor at(reduced_, first);
      const double shift = pass ? moments.shift + moments.offset : load_one(slice + at.offset(0));
      Sums sums[4];
      for (int64_t left = length;;) {
        const int64_t count = std::min(left, at.left_in_run());
        add_run(sums, slice + at.offset(0), count, shift);
        if ((left -= count) == 0) break;
        at.advance(count);
      }
      const V plain = (sums[0].plain + sums[1].plain) + (sums[2].plain + sums[3].plain);
      const V squared = (sums[0].squared + sums[1].squared) + (sums[2].squared + sums[3].squared);
      moments = Moments::from_sums(shift, sum_lanes(plain), sum_lanes(squared), length);
    }
    return moments;
  }

  ALWAYS_INLINE void add_run(Sums (&sums)[4], const T* run, int64_t count, double shift) const {
    const int64_t stride = reduced_.inner().strides[0];
    int64_t i = 0;
    if (stride == 1) {
      for (; i + 4 * N <= count; i += 4 * N) {
        UNROLL for (int j = 0; j < 4; ++j) sums[j].add(to_doubles(load<N>(run + i + j * N)) -
                                                       shift);
      }
      for (; i + N <= count; i += N) sums[0].add(to_doubles(load<N>(run + i)) - shift);
    }
    for (; i + N <= count; i += N) {
      const auto offset = [&](int lane) ALWAYS_INLINE { return lane * stride; };
      sums[1].add(to_doubles(gather<N>(run + i * stride, offset)) - shift);
    }
    for (; i < count; ++i) sums[2].add(V{load_one(run + i * stride) - shift});
  }

  // A strip of slices at a time, one to a lane.
  void reduce_columns() {
    const bool dense = kept_.inner().strides[0] == 1 && kept_.inner().size >= N;
    const int64_t run = dense ? kept_.inner().size : kept_.count();
    const int64_t strips_per_run = ceil_div(run, kStrip),
                  strips = kept_.count() / run * strips_per_run;
    const double cost = std::min(run, kStrip) * (std::min(kColumnPart, reduced_.count()) + 8.0);
    parallel_ranges(strips * parts_, cost, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t strip = task % strips, column = strip % strips_per_run * kStrip;
        reduce_strip(strip / strips_per_run * run + column, std::min(kStrip, run - column),
                     task / strips, dense);
      }
    });
  }

  void reduce_strip(int64_t first_slice, int64_t width, int64_t part, bool dense) {
    const int64_t height = std::min(kColumnPart, reduced_.count() - part * kColumnPart);
    const int64_t vectors = ceil_div(width, N);
    const T* rows[kColumnPart];
    LoopNest<1>::Cursor down(reduced_, part * kColumnPart);
    for (int64_t r = 0; r < height; ++r, down.advance(1)) rows[r] = input_ + down.offset(0);
    Slice slices[kStrip];
    LoopNest<2>::Cursor across(kept_, first_slice);
    for (int64_t c = 0; c < width; ++c, across.advance(1))
      slices[c] = {across.offset(0), across.offset(1)};
    std::fill(slices + width, slices + vectors * N,
              slices[0]);  // spare lanes need somewhere to read

    const int64_t dense_vectors = dense ? width / N : 0;
    const auto adjacent = [&](const T* row, int64_t v) ALWAYS_INLINE {
      return to_doubles(load<N>(row + slices[0].input + v * N));
    };
    const auto scattered = [&](const T* row, int64_t v) ALWAYS_INLINE {
      return to_doubles(
          gather<N>(row, [&](int lane) ALWAYS_INLINE { return slices[v * N + lane].input; }));
    };
    V shifts[kStrip / N], plain[kStrip / N], squared[kStrip / N];
    const auto add_rows = [&](int64_t top, int64_t bottom, int64_t v, auto read) ALWAYS_INLINE {
      Sums sums;
      for (int64_t r = top; r < bottom; ++r) sums.add(read(rows[r], v) - shifts[v]);
      plain[v] += sums.plain;
      squared[v] += sums.squared;
    };

    for (int pass = 0; pass < kPasses; ++pass) {
      for (int64_t v = 0; v < vectors; ++v) {
        shifts[v] = pass ? shifts[v] + plain[v] / double(height) : scattered(rows[0], v);
        plain[v] = squared[v] = V{};
      }
      constexpr int64_t kStreams = 8;  // rows read side by side: few enough to be prefetched
      for (int64_t top = 0; top < height; top += kStreams) {
        const int64_t bottom = std::min(top + kStreams, height);
        for (int64_t v = 0; v < dense_vectors; ++v) add_rows(top, bottom, v, adjacent);
        for (int64_t v = dense_vectors; v < vectors; ++v) add_rows(top, bottom, v, scattered);
      }
    }
    for (int64_t c = 0; c < width; ++c) {
      const int64_t v = c / N, lane = c % N;
      deliver(slices[c], part,
              Moments::from_sums(shifts[v][lane], plain[v][lane], squared[v][lane], height));
    }
  }

  ALWAYS_INLINE void deliver(Slice slice, int64_t part, const Moments& moments) {
    if (parts_ == 1) return finish(slice, moments);
    (*partial_)[slice.output * parts_ + part] = moments;
  }

  void merge_parts() {
    parallel_ranges(kept_.count(), 16.0 * parts_, [&](int64_t begin, int64_t end) {
      for (LoopNest<2>::Cursor at(kept_, begin); begin < end; ++begin, at.advance(1)) {
        finish({at.offset(0), at.offset(1)},
               Moments::merged(&(*partial_)[at.offset(1) * parts_], parts_));
      }
    });
  }

  ALWAYS_INLINE void finish(Slice slice, const Moments& moments) {
    if (!std::isfinite(moments.squares)) return finish_extreme(slice);
    write(slice, std::max(moments.squares, 0.0) / divisor_, moments.shift + moments.offset);
  }

  // The slice holds NaN or an infinity, or float64 values so far apart that a square overflowed.
  __attribute__((noinline)) void finish_extreme(Slice slice) {
    constexpr double kShrink = 0x1p-600;
    const auto total = [&](auto term) {
      double sum = 0, lost = 0;  // Knuth's two-sum keeps what each addition rounds away
      LoopNest<1>::Cursor at(reduced_, 0);
      for (int64_t i = 0; i < reduced_.count() && !std::isnan(sum); ++i, at.advance(1)) {
        const double value = term(load_one(input_ + slice.input + at.offset(0)) * kShrink);
        const double next = sum + value, added = next - sum;
        lost += (sum - (next - added)) + (value - added);
        sum = next;
      }
      return std::isfinite(sum) ? sum + lost : sum;
    };
    const double count = reduced_.count(), shift = total([](double x) { return x; }) / count;
    if (!std::isfinite(shift)) return write(slice, NAN, shift);
    const auto moments =
        Moments::from_sums(shift, total([&](double x) { return x - shift; }),
                           total([&](double x) { return (x - shift) * (x - shift); }), count);
    write(slice, std::max(moments.squares, 0.0) / divisor_ / kShrink / kShrink,
          (shift + moments.offset) / kShrink);
  }

  ALWAYS_INLINE void write(Slice slice, double variance, double mean) {
    store_double(variance_ + slice.output, variance);
    store_double(mean_ + slice.output, mean);
  }

  T* const variance_;
  T* const mean_;
  const T* const input_;
  LoopNest<2> kept_;  // over the input and the outputs
  LoopNest<1> reduced_;
  double divisor_;
  int64_t parts_ = 1;
  std::optional<Scratch<Moments>> partial_;
};

void var_mean(const Array& variance, const Array& mean, const Array& input,
              std::span<const int64_t> dims, double correction) {
  with_float_type(input.dtype, [&]<class T>() {
    if (input.numel() > 0) return VarMean<T>(variance, mean, input, dims, correction).run();
    for (int64_t i = 0; i < variance.numel(); ++i) {
      store_one(variance.as<T>() + i, NAN);
      store_one(mean.as<T>() + i, NAN);
    }
  });
}
