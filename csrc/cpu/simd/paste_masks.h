// paste_masks and its gradient. Each row of a mask is resized horizontally once. A row of the image
// is then a blend of two resized rows.

// A box along one axis: its image pixels, and where each lies in the padded mask. `cells` counts
// the padded mask's pixels.
template <class F>
struct PasteAxis {
  struct Tap {
    int32_t low, high;
    F share;  // the weight of `high`
  };

  int64_t begin = 0, end = 0, cells = 0;
  F first = 0, step = 0;

  PasteAxis() = default;

  template <class B>
  PasteAxis(B start, B stop, B growth, int64_t cells, int64_t pixels) : cells(cells) {
    constexpr B kFarthest = 0x1p60;
    start = std::clamp(start, -kFarthest, kFarthest),
    stop = std::clamp(stop, -kFarthest, kFarthest);
    const B centre = (stop + start) * B(0.5), half = (stop - start) * B(0.5) * growth;
    const F last = std::trunc(centre + half);
    first = std::trunc(centre - half);
    step = cells / std::max<F>(last - first + 1, 1);
    begin = std::clamp<F>(first, 0, pixels);
    end = std::clamp<F>(last + 1, begin, pixels);
  }

  ALWAYS_INLINE Tap tap(int64_t pixel) const {
    const F position = std::clamp<F>(step * (pixel - first + F(0.5)) - F(0.5), 0, cells - 1);
    const int32_t low = position;
    return {low, low + (low + 1 < cells), position - low};
  }
};

// One box at a time, with the taps of its columns.
template <class F>
class PasteBox {
 public:
  using Tap = typename PasteAxis<F>::Tap;

  PasteBox(const Array& images, const Array& masks, const Array& boxes, int64_t padding)
      : columns(images.sizes[3]),
        images_(images),
        masks_(masks),
        boxes_(boxes),
        padding_(padding) {}

  // Moves to box `index`. Returns false if the box is not finite.
  bool choose(int64_t index) {
    if (!(boxes_.dtype == Dtype::kFloat64 ? place<double>(index) : place<float>(index)))
      return false;
    if (width() == 0) down.end = down.begin;
    for (int64_t i = 0; i < width(); ++i) columns[i] = across.tap(across.begin + i);
    return true;
  }

  int64_t width() const { return across.end - across.begin; }

  PasteAxis<F> down, across;
  const Scratch<Tap> columns;

 private:
  template <class B>
  bool place(int64_t index) {
    B corners[4];
    for (int i = 0; i < 4; ++i) {
      corners[i] = boxes_.as<B>()[index * boxes_.strides[0] + i * boxes_.strides[1]];
      if (!std::isfinite(corners[i])) return false;
    }
    const int64_t rows = masks_.sizes[2] + 2 * padding_, cells = masks_.sizes[3] + 2 * padding_;
    const B growth = double(cells) / masks_.sizes[3];
    across = {corners[0], corners[2], growth, cells, images_.sizes[3]};
    down = {corners[1], corners[3], growth, rows, images_.sizes[2]};
    return true;
  }

  const Array &images_, &masks_, &boxes_;
  const int64_t padding_;
};

template <class T>
void blend_rows(T* out, const Compute<T>* low, const Compute<T>* high, Compute<T> share,
                int64_t count) {
  constexpr int N = kLanes<Compute<T>>;
  const Compute<T> rest = 1 - share;
  const auto blend = [&](int64_t i) ALWAYS_INLINE {
    store(out + i, load<N>(low + i) * rest + load<N>(high + i) * share);
  };
  if (count < N) {
    for (int64_t i = 0; i < count; ++i) store_one(out + i, low[i] * rest + high[i] * share);
    return;
  }
  for (int64_t i = 0; i + N < count; i += N) blend(i);
  blend(count - N);
}

// Fills the rows [from, to), which are numbered through all the images.
template <class T>
void paste_rows(const Array& images, const Array& masks, const Array& boxes, int64_t padding,
                int64_t from, int64_t to) {
  using F = Compute<T>;
  const int64_t height = images.sizes[2], width = images.sizes[3];
  PasteBox<F> box(images, masks, boxes, padding);
  const Scratch<F> resized(2 * width);
  std::vector<F> padded(masks.sizes[3] + 2 * padding);

  for (int64_t index = from / height; index * height < to; ++index) {
    const int64_t top = std::max<int64_t>(from - index * height, 0);
    const int64_t bottom = std::min(to - index * height, height);
    T* const image = images.as<T>() + index * height * width;
    if (!box.choose(index)) {
      T nan;
      store_one(&nan, NAN);
      std::fill(image + top * width, image + bottom * width, nan);
      continue;
    }

    // Two resized rows are cached: one even and one odd.
    int32_t held[2] = {-1, -1};
    const auto resized_row = [&](int32_t row) {
      F* const values = &resized[row % 2 * width];
      if (std::exchange(held[row % 2], row) == row) return values;
      if (row < padding || row >= padding + masks.sizes[2]) {
        std::fill_n(values, box.width(), 0);
        return values;
      }
      const T* const cells =
          masks.as<T>() + index * masks.strides[0] + (row - padding) * masks.strides[2];
      for (int64_t i = 0; i < masks.sizes[3]; ++i)
        padded[padding + i] = load_one(cells + i * masks.strides[3]);
      for (int64_t i = 0, count = box.width(); i < count; ++i) {
        const auto [low, high, share] = box.columns[i];
        values[i] = padded[low] * (1 - share) + padded[high] * share;
      }
      return values;
    };

    T* written = image + top * width;
    const auto clear_until = [&](T* end) { std::memset(written, 0, (end - written) * sizeof(T)); };
    for (int64_t y = std::max(top, box.down.begin); y < std::min(bottom, box.down.end); ++y) {
      T* const out = image + y * width + box.across.begin;
      const auto [low, high, share] = box.down.tap(y);
      clear_until(out);
      blend_rows(out, resized_row(low), resized_row(high), share, box.width());
      written = out + box.width();
    }
    clear_until(image + bottom * width);
  }
}

template <class T>
void add_row(double* sums, const T* values, int64_t stride, double weight, int64_t count) {
  constexpr int N = kLanes<double>;
  int64_t i = 0;
  for (; stride == 1 && i + N <= count; i += N)
    store(sums + i, load<N>(sums + i) + to_doubles(load<N>(values + i)) * weight);
  for (; i < count; ++i) sums[i] += load_one(values + i * stride) * weight;
}

// Computes the gradients of the masks [from, to). Sums are in float64.
template <class T>
void collect_masks(const Array& masks, const Array& images, const Array& boxes, int64_t padding,
                   int64_t from, int64_t to) {
  const int64_t rows = masks.sizes[2], cells = masks.sizes[3];
  PasteBox<Compute<T>> box(images, masks, boxes, padding);
  const Scratch<double> columns(images.sizes[3]);
  std::vector<double> padded(cells + 2 * padding);

  for (int64_t index = from; index < to; ++index) {
    T* const mask = masks.as<T>() + index * rows * cells;
    std::memset(mask, 0, rows * cells * sizeof(T));
    if (!box.choose(index)) continue;
    const T* const image = images.as<T>() + index * images.strides[0];
    int64_t top = box.down.begin;
    for (int64_t row = padding; row < padding + rows; ++row) {
      while (top < box.down.end && box.down.tap(top).high < row) ++top;
      if (top == box.down.end || box.down.tap(top).low > row) continue;
      std::fill_n(columns.get(), box.width(), 0);
      for (int64_t y = top; y < box.down.end && box.down.tap(y).low <= row; ++y) {
        const auto [low, high, share] = box.down.tap(y);
        add_row(columns.get(), image + y * images.strides[2] + box.across.begin * images.strides[3],
                images.strides[3], (low == row ? 1 - share : 0) + (high == row ? share : 0),
                box.width());
      }
      std::ranges::fill(padded, 0);
      for (int64_t i = 0; i < box.width(); ++i) {
        const auto [low, high, share] = box.columns[i];
        padded[low] += columns[i] * (1 - share), padded[high] += columns[i] * share;
      }
      for (int64_t i = 0; i < cells; ++i)
        store_double(mask + (row - padding) * cells + i, padded[padding + i]);
    }
  }
}

void paste_masks(const Array& images, const Array& masks, const Array& boxes, int64_t padding) {
  if (images.numel() == 0) return;
  with_float_type(images.dtype, [&]<class T>() {
    parallel_ranges(
        images.sizes[0] * images.sizes[2], images.sizes[3] / 4.0,
        [&](int64_t from, int64_t to) { paste_rows<T>(images, masks, boxes, padding, from, to); });
  });
}

void paste_masks_backward(const Array& masks, const Array& images, const Array& boxes,
                          int64_t padding) {
  if (masks.numel() == 0) return;
  with_float_type(images.dtype, [&]<class T>() {
    parallel_ranges(masks.sizes[0], images.sizes[2] * images.sizes[3] / 4.0,
                    [&](int64_t from, int64_t to) {
                      collect_masks<T>(masks, images, boxes, padding, from, to);
                    });
  });
}
