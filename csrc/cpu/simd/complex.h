// out = real + imag * i. Values move as integers, so every bit is kept.

// The operands are out, real and imag. Strides count real values, not complex pairs.
using ComplexNest = LoopNest<3>;

// Fills whole vectors, which `real(i)` and `imag(i)` give, and returns the count filled.
template <bool Streams = false, class Bits>
ALWAYS_INLINE inline int64_t interleave_vectors(Bits* out, int64_t count, auto real, auto imag) {
  constexpr int N = kLanesOf<decltype(real(0))>;
  int64_t i = 0;
  for (; i + N <= count; i += N) {
    const auto a = real(i), b = imag(i);
    const decltype(a) pairs[] = {shuffle<Interleave<N, 0>>(a, b), shuffle<Interleave<N, 1>>(a, b)};
    if constexpr (Streams) {
      stream(out + 2 * i, pairs, sizeof pairs);
    } else {
      prefetch_ahead(out + 2 * i, 2 * N);
      store_bits(out + 2 * i, pairs[0]), store_bits(out + 2 * i + N, pairs[1]);
    }
  }
  return i;
}

template <class Bits>
ALWAYS_INLINE inline void interleave(Bits* out, const Bits* real, const Bits* imag, int64_t count,
                                     ComplexNest::Offsets strides, bool streams) {
  using V = Vec<Bits>;
  const auto dense = [](const Bits* part) {
    return [=](int64_t i) ALWAYS_INLINE {
      prefetch_ahead(part, kLanes<Bits>, i);
      return load_bits<V>(part + i);
    };
  };
  const auto repeated = [](const Bits* part) {
    return [value = *part](int64_t) ALWAYS_INLINE { return splat<V>(value); };
  };
  const auto strided = [](const Bits* part, int64_t stride) {
    return [=](int64_t i) ALWAYS_INLINE {
      const auto lane = [&](int j) ALWAYS_INLINE { return part[(i + j) * stride]; };
      return generate<Vec<Bits, 16 / sizeof(Bits)>>(lane);
    };
  };
  const auto [out_stride, real_stride, imag_stride] = strides;
  int64_t i = 0;
  if (out_stride == 2) {
    if (real_stride == 1 && imag_stride == 1 && streams) {
      for (; i < count && !can_stream(out + 2 * i, 0); ++i)
        out[2 * i] = real[i], out[2 * i + 1] = imag[i];
      i += interleave_vectors<true>(out + 2 * i, count - i, dense(real + i), dense(imag + i));
      finish_streams();
    } else if (real_stride == 1 && imag_stride == 1) {
      i = interleave_vectors(out, count, dense(real), dense(imag));
    } else if (real_stride == 1 && imag_stride == 0) {
      i = interleave_vectors(out, count, dense(real), repeated(imag));
    } else if (real_stride == 0 && imag_stride == 1) {
      i = interleave_vectors(out, count, repeated(real), dense(imag));
    } else {
      i = interleave_vectors(out, count, strided(real, real_stride), strided(imag, imag_stride));
    }
  }
  for (; i < count; ++i) {
    store_bits(out + i * out_stride, Vec<Bits, 2>{real[i * real_stride], imag[i * imag_stride]});
  }
}

template <class Bits>
void complex_of(const Array& out, const Array& real, const Array& imag) {
  const size_t rank = out.sizes.size();
  const auto stride_along = [&](const Array& part, size_t dim) -> int64_t {
    const size_t missing = rank - part.sizes.size();
    return dim < missing || part.sizes[dim - missing] == 1 ? 0 : part.strides[dim - missing];
  };
  ComplexNest nest;
  for (size_t dim = 0; dim < rank; ++dim) {
    nest.add(out.sizes[dim],
             {2 * out.strides[dim], stride_along(real, dim), stride_along(imag, dim)});
  }
  nest.simplify();

  // The two innermost loops are tiled. A transposed input gets narrow tiles, so that its cache
  // lines serve several rows. Tiles of very short rows are walked by columns.
  const ComplexNest::Loop row = nest.take_inner();
  const ComplexNest::Offsets along = row.strides, down = nest.inner().strides;
  const bool transposed = (down[1] == 1 && along[1] > 1) || (down[2] == 1 && along[2] > 1);
  const bool by_columns = row.size < 8;
  const int64_t width = transposed ? 128 : row.size, height = 256;

  // A result that no cache holds is streamed, if it is written in long runs.
  const bool streams =
      can_stream(out.data, 0) && out.numel() * 2 * sizeof(Bits) > kStreamedBytes && width >= 4096;

  const auto fill = [&](int64_t top, int64_t bottom, int64_t left, int64_t right) {
    for (ComplexNest::Cursor at(nest, top); top < bottom;) {
      const int64_t rows = std::min({height, bottom - top, at.left_in_run()});
      for (int64_t column = left; column < right; column += width) {
        const int64_t columns = std::min(width, right - column);
        const ComplexNest::Offsets step = by_columns ? along : down;
        for (int64_t line = 0; line < (by_columns ? columns : rows); ++line) {
          const auto start = [&](const Array& array, int n) {
            return array.as<Bits>() + at.offset(n) + column * along[n] + line * step[n];
          };
          interleave(start(out, 0), start(real, 1), start(imag, 2), by_columns ? rows : columns,
                     by_columns ? down : along, streams);
        }
      }
      at.advance(rows);
      top += rows;
    }
  };
  const int64_t rows = nest.count();
  if (rows > row.size / 256) {
    parallel_ranges(rows, row.size, [&](int64_t from, int64_t to) { fill(from, to, 0, row.size); });
  } else {
    parallel_ranges(row.size, rows, [&](int64_t from, int64_t to) { fill(0, rows, from, to); });
  }
}

void complex(const Array& out, const Array& real, const Array& imag) {
  if (out.numel() == 0) return;
  if (real.dtype == Dtype::kFloat64) return complex_of<uint64_t>(out, real, imag);
  if (real.dtype == Dtype::kFloat32) return complex_of<uint32_t>(out, real, imag);
  complex_of<uint16_t>(out, real, imag);
}
