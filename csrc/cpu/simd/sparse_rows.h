// Reads and writes rows of features as F, whatever their dtype. Only these short loops are compiled
// for each dtype.

// Calls `body.operator()<T>()` with the storage type of a dtype that is computed in F.
template <class F, class Body>
ALWAYS_INLINE inline auto with_storage(Dtype dtype, Body body) {
  if constexpr (std::is_same_v<F, float>) {
    if (dtype == Dtype::kFloat16) return body.template operator()<Half>();
    if (dtype == Dtype::kBFloat16) return body.template operator()<BFloat16>();
  }
  return body.template operator()<F>();
}

template <class To, class From>
ALWAYS_INLINE inline void copy_row(To* to, const From* from, int64_t count) {
  constexpr int N = kLanes<Compute<From>>;
  if (count < N) {
    for (int64_t i = 0; i < count; ++i) store_one(to + i, load_one(from + i));
    return;
  }
  for (int64_t i = 0; i < count - N; i += N) store(to + i, load<N>(from + i));
  store(to + count - N, load<N>(from + count - N));
}

// Copies `count` elements that are `step` apart, starting at element `first`.
template <class F>
__attribute__((noinline)) void read_strided(F* to, const Array& array, int64_t first, int64_t step,
                                            int64_t count) {
  with_storage<F>(array.dtype, [&]<class T>() ALWAYS_INLINE {
    const T* const from = array.as<T>() + first;
    for (int64_t i = 0; i < count; ++i) to[i] = load_one(from + i * step);
  });
}

// Copies `length` elements of each listed row of a contiguous matrix, counting from its element
// `first`. It prefetches the row that comes `ahead` entries later in the list.
template <class F, class Index>
__attribute__((noinline)) void read_rows(F* to, int64_t stride, const Array& matrix, int64_t first,
                                         const Index* rows, int64_t count, int64_t length,
                                         int64_t ahead = 0) {
  with_storage<F>(matrix.dtype, [=, &matrix]<class T>() ALWAYS_INLINE {
    const T* const from = matrix.as<T>() + first;
    const int64_t columns = matrix.sizes[1];
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t c = 0; ahead && c < length; c += 64 / sizeof(T))
        __builtin_prefetch(from + rows[i + ahead] * columns + c);
      copy_row(to + i * stride, from + rows[i] * columns, length);
    }
  });
}

// Fills `count` rows of a contiguous array, from row `first` on.
template <class F>
__attribute__((noinline)) void write_rows(const Array& array, int64_t first, int64_t count,
                                          const F* from, int64_t stride) {
  with_storage<F>(array.dtype, [=, &array]<class T>() ALWAYS_INLINE {
    const int64_t length = array.sizes.back();
    T* const to = array.as<T>() + first * length;
    for (int64_t i = 0; i < count; ++i) copy_row(to + i * length, from + i * stride, length);
  });
}

template <class T>
__attribute__((noinline)) bool are_finite(const T* values, int64_t count) {
  using F = Compute<T>;
  Vec<F> zeros = {};
  int64_t i = 0;
  for (; i + kLanes<F> <= count; i += kLanes<F>) zeros += load<kLanes<F>>(values + i) * 0;
  for (; i < count; ++i) zeros[0] += load_one(values + i) * 0;
  return !any(zeros != 0);
}

template <class F>
bool are_rows_finite(const Array& matrix, int64_t first, int64_t count) {
  return with_storage<F>(matrix.dtype, [&]<class T>() {
    return are_finite(matrix.as<T>() + first * matrix.sizes[1], count * matrix.sizes[1]);
  });
}
