// box_iou_rotated, and the loops over pairs of boxes that it shares with its gradient.

// Calls `serve(a, b, first, count)` on each vector of paired boxes.
template <class F, class Serve>
void for_each_paired(const Array& boxes1, const Array& boxes2, Serve serve) {
  constexpr double kVectorCost = 24 * kBoxLanes;
  const int64_t pairs = boxes1.sizes[0];
  parallel_ranges(ceil_div(pairs, kBoxLanes), kVectorCost, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kBoxLanes; first < end * kBoxLanes; first += kBoxLanes) {
      serve(read_lanes<F>(boxes1, first, pairs), read_lanes<F>(boxes2, first, pairs), first,
            std::min<int64_t>(kBoxLanes, pairs - first));
    }
  });
}

// Finds the pairs whose bounds meet, in blocks that do not depend on the number of threads.
template <class F>
class NearPairs {
 public:
  static constexpr int64_t kRows = 64, kColumns = 256 * kTile;  // these fit the cache

  struct Block {
    int64_t top, bottom, left, right;
    RotatedBox<double> boxes[kRows];
    Bounds<F> bounds[kRows];
  };

  NearPairs(const Array& boxes, const Array& others)
      : boxes_(boxes), columns_(others.sizes[0]), others_(columns_), tiles_(tile_count()) {
    parallel_ranges(tile_count(), kTile * kReadCost, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t first = tile * kTile, last = std::min(first + kTile, columns_);
        Bounds<F> bounds[kTile];
        read_rotated(others, first, last, &others_[first], bounds);
        tiles_[tile].clear();
        for (int lane = 0; lane < last - first; ++lane) tiles_[tile].include(lane, bounds[lane]);
      }
    });
  }

  int64_t blocks_across() const { return ceil_div(columns_, kColumns); }

  template <class Serve>
  void for_each_block(Serve serve) const {
    const int64_t rows = boxes_.sizes[0], across = blocks_across();
    const int64_t threads = threads_for(rows * (kReadCost + 4.0 * columns_));
    parallel_workers(ceil_div(rows, kRows) * across, threads, [&](TaskQueue& queue) {
      Block block;
      for (int64_t task; queue.take(task); serve(block)) {
        block.top = task / across * kRows, block.bottom = std::min(block.top + kRows, rows);
        block.left = task % across * kColumns;
        block.right = std::min(block.left + kColumns, columns_);
        read_rotated(boxes_, block.top, block.bottom, block.boxes, block.bounds);
      }
    });
  }

  // Calls `serve(a, b, column)` for each such pair in one row of a block, from left to right.
  template <class Serve>
  ALWAYS_INLINE void for_each_in_row(const Block& block, int64_t row, Serve serve) const {
    const OverlapTest<F> test(block.bounds[row - block.top], 0);
    for (int64_t first = block.left; first < block.right; first += kTile) {
      for (unsigned lanes = test.passes(tiles_[first / kTile]); lanes; lanes &= lanes - 1) {
        const int64_t column = first + std::countr_zero(lanes);
        serve(block.boxes[row - block.top], others_[column], column);
      }
    }
  }

 private:
  static constexpr int64_t kReadCost = 32;

  int64_t tile_count() const { return ceil_div(columns_, kTile); }

  const Array& boxes_;
  const int64_t columns_;
  Scratch<RotatedBox<double>> others_;
  Scratch<BoundsTile<F>> tiles_;
};

template <class F>
void fill_rotated_ious(const Array& out, const Array& boxes1, const Array& boxes2, bool is_iof) {
  if (out.sizes.size() == 1) {
    return for_each_paired<F>(boxes1, boxes2, [&](auto&& a, auto&& b, int64_t first, int count) {
      const auto ious = rotated_iou(a, b, is_iof);
      for (int i = 0; i < count; ++i) out.as<F>()[first + i] = ious[i];
    });
  }
  prefer_huge_pages(out.data, out.numel() * sizeof(F));
  const NearPairs<F> near(boxes1, boxes2);
  near.for_each_block([&](const auto& block) {
    auto pairs = iou_queue<F>(is_iof);
    for (int64_t row = block.top; row < block.bottom; ++row) {
      F* ious = out.as<F>() + row * out.sizes[1];
      std::fill(ious + block.left, ious + block.right, F{0});
      near.for_each_in_row(block, row, [&](auto& a, auto& b, int64_t column) ALWAYS_INLINE {
        pairs.push(a, b, ious + column);
      });
    }
    pairs.flush();
  });
}

void box_iou_rotated(const Array& out, const Array& boxes1, const Array& boxes2, bool is_iof) {
  if (out.numel() == 0) return;
  if (out.dtype == Dtype::kFloat64) return fill_rotated_ious<double>(out, boxes1, boxes2, is_iof);
  fill_rotated_ious<float>(out, boxes1, boxes2, is_iof);
}
