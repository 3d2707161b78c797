// Copies a matrix between any two layouts and storage types, transposing in registers.

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride, column_stride;

  T* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix from(int64_t row, int64_t column) const {
    return {at(row, column), row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// Prefetches row or column `index` of a matrix, whichever is dense, if either is. One box's part of
// a tensor is too short for the hardware prefetcher.
template <class T>
ALWAYS_INLINE inline void prefetch_run(Matrix<T> matrix, int64_t rows, int64_t columns,
                                       int64_t index) {
  if (matrix.column_stride != 1) matrix = matrix.transposed(), std::swap(rows, columns);
  if (matrix.column_stride != 1 || index >= rows) return;
  for (int64_t c = 0; c < columns; c += 64 / sizeof(T)) __builtin_prefetch(matrix.at(index, c));
}

template <class T>
void clear_matrix(Matrix<T> matrix, int64_t rows, int64_t columns) {
  if (matrix.column_stride != 1) matrix = matrix.transposed(), std::swap(rows, columns);
  for (int64_t r = 0; r < rows; ++r) {
    if (matrix.column_stride == 1) {
      std::memset(matrix.at(r, 0), 0, columns * sizeof(T));
    } else {
      for (int64_t c = 0; c < columns; ++c) *matrix.at(r, c) = T{};
    }
  }
}

template <class To, class From>
void copy_elements(Matrix<To> to, Matrix<From> from, int64_t rows, int64_t columns) {
  if (rows > columns) return copy_elements(to.transposed(), from.transposed(), columns, rows);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) store_one(to.at(r, c), load_one(from.at(r, c)));
  }
}

// `from` has a column stride of 1. `to` has too, or a row stride of 1 if `Transposing`.
template <int N, bool Transposing, class To, class From>
void copy_vectors(Matrix<To> to, Matrix<From> from, int64_t rows, int64_t columns) {
  constexpr int kHeight = Transposing ? N : 1;
  const int64_t whole_rows = rows - rows % kHeight, whole_columns = columns - columns % N;
  for (int64_t r = 0; r < whole_rows; r += kHeight) {
    for (int64_t c = 0; c < whole_columns; c += N) {
      Vec<Compute<To>, N> block[kHeight];
      const From* source = from.at(r, c);
      To* destination = to.at(r, c);
      UNROLL for (int i = 0; i < kHeight; ++i) block[i] = load<N>(source + i * from.row_stride);
      if constexpr (Transposing) transpose(block);
      UNROLL for (int i = 0; i < kHeight; ++i) store(destination + i * to.column_stride, block[i]);
    }
  }

  const auto copy_edge = [&](int64_t r, int64_t c, int64_t height, int64_t width) {
    constexpr int kNarrowest = 16 / sizeof(Compute<To>);
    if (height == 0 || width == 0) return;
    if constexpr (N > kNarrowest) {
      copy_vectors<kNarrowest, Transposing>(to.from(r, c), from.from(r, c), height, width);
    } else {
      copy_elements(to.from(r, c), from.from(r, c), height, width);
    }
  };
  copy_edge(0, whole_columns, whole_rows, columns - whole_columns);
  copy_edge(whole_rows, 0, rows - whole_rows, columns);
}

template <class To, class From>
void copy_matrix(Matrix<To> to, Matrix<From> from, int64_t rows, int64_t columns) {
  constexpr int N = kLanes<Compute<To>>;
  if (from.row_stride == 1 && (from.column_stride != 1 || columns == 1)) {
    to = to.transposed(), from = from.transposed();
    std::swap(rows, columns);
  }
  if (from.column_stride == 1 && to.column_stride == 1) {
    copy_vectors<N, false>(to, from, rows, columns);
  } else if (from.column_stride == 1 && to.row_stride == 1) {
    copy_vectors<N, true>(to, from, rows, columns);
  } else {
    copy_elements(to, from, rows, columns);
  }
}

// Returns one row of an [N, C, H, W] array from `channel` on, as a matrix of channels by pixels.
template <class T>
Matrix<T> map_row(const Array& map, int64_t image, int64_t channel, int64_t row) {
  const auto strides = map.strides;
  return {map.as<T>() + image * strides[0] + channel * strides[1] + row * strides[2], strides[1],
          strides[3]};
}

// Like map_row, but for all the rows at once. They must be walkable with one stride.
template <class T>
Matrix<T> map_plane(const Array& map, int64_t image, int64_t channel) {
  Matrix<T> plane = map_row<T>(map, image, channel, 0);
  if (map.sizes[3] == 1) plane.column_stride = map.strides[2];
  return plane;
}
