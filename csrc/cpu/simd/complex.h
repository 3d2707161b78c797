// out[..., 0] = real, out[..., 1] = imag. Values move as integers, so every bit is kept.

// Each part is dense or one repeated value.
template <bool DenseReal, bool DenseImag, class Bits>
ALWAYS_INLINE inline int64_t interleave_vectors(Bits* out, const Bits* real, const Bits* imag,
                                                int64_t count) {
  using V = Vec<Bits>;
  constexpr int N = kLanes<Bits>;
  const V first_real = splat<V>(*real), first_imag = splat<V>(*imag);
  int64_t i = 0;
  for (; i + N <= count; i += N) {
    prefetch_ahead(out + 2 * i, 2 * N);
    const V a = DenseReal ? load_bits<V>(real + i) : first_real;
    const V b = DenseImag ? load_bits<V>(imag + i) : first_imag;
    store_bits(out + 2 * i, shuffle<Interleave<N, 0>>(a, b));
    store_bits(out + 2 * i + N, shuffle<Interleave<N, 1>>(a, b));
  }
  return i;
}

template <class Bits>
ALWAYS_INLINE inline void interleave(Bits* out, const Bits* real, const Bits* imag, int64_t count,
                                     LoopNest<3>::Offsets strides) {
  const auto [out_stride, real_stride, imag_stride] = strides;
  int64_t i = 0;
  if (out_stride == 2 && count >= kLanes<Bits>) {
    if (real_stride == 1 && imag_stride == 1) {
      i = interleave_vectors<true, true>(out, real, imag, count);
    } else if (real_stride == 1 && imag_stride == 0) {
      i = interleave_vectors<true, false>(out, real, imag, count);
    } else if (real_stride == 0 && imag_stride == 1) {
      i = interleave_vectors<false, true>(out, real, imag, count);
    }
  }
  for (; i < count; ++i) {
    store_bits(out + i * out_stride, Vec<Bits, 2>{real[i * real_stride], imag[i * imag_stride]});
  }
}

template <class Bits>
void complex_of(const Array& out, const Array& real, const Array& imag) {
  const size_t rank = out.sizes.size() - 1;
  const auto stride_along = [&](const Array& part, size_t dim) -> int64_t {
    const size_t missing = rank - part.sizes.size();
    return dim < missing || part.sizes[dim - missing] == 1 ? 0 : part.strides[dim - missing];
  };
  LoopNest<3> nest;
  for (size_t dim = 0; dim < rank; ++dim) {
    nest.add(out.sizes[dim], {out.strides[dim], stride_along(real, dim), stride_along(imag, dim)});
  }
  nest.simplify();

  parallel_ranges(nest.count(), 1, [&](int64_t begin, int64_t end) {
    for (LoopNest<3>::Cursor at(nest, begin); begin < end;) {
      const int64_t count = std::min(end - begin, at.left_in_run());
      interleave(out.as<Bits>() + at.offset(0), real.as<Bits>() + at.offset(1),
                 imag.as<Bits>() + at.offset(2), count, nest.inner().strides);
      at.advance(count);
      begin += count;
    }
  });
}

void complex(const Array& out, const Array& real, const Array& imag) {
  if (out.numel() == 0) return;
  if (out.dtype == Dtype::kFloat64) return complex_of<uint64_t>(out, real, imag);
  if (out.dtype == Dtype::kFloat32) return complex_of<uint32_t>(out, real, imag);
  complex_of<uint16_t>(out, real, imag);
}
