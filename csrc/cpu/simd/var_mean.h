// Variance and mean over any dims. The vector lanes follow the dimension that is densest in memory.

template <class T>
bool suits_rows(const Slices<T>& slices) {
  if (slices.kept.count() < 4 || RowReduction<T>::are_short(slices)) return true;
  const auto& along = slices.reduced.inner();
  const auto& across = slices.kept.inner();
  const bool slices_interleave = across.size >= 4 && across.strides[0] < along.strides[0];
  return along.size >= 16 && !slices_interleave;
}

template <class T>
void reduce(Slices<T>& slices) {
  suits_rows(slices) ? RowReduction<T>(slices).run() : ColumnReduction<T>(slices).run();
}

void var_mean(const Array& variance, const Array& mean, const Array& input,
              std::span<const int64_t> dims, double correction) {
  with_float_type(input.dtype, [&]<class T>() {
    if (input.numel() > 0) {
      Slices<T> slices({variance.as<T>(), mean.as<T>()}, input, dims, correction);
      return reduce(slices);
    }
    for (int64_t i = 0; i < variance.numel(); ++i) {
      store_one(variance.as<T>() + i, NAN);
      store_one(mean.as<T>() + i, NAN);
    }
  });
}
