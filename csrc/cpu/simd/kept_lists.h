// The upright boxes kept so far, in a plain list for each category. While the lists are short, this
// beats a tree, and needs no box before its turn.
template <class F>
class KeptLists {
 public:
  // `threshold` is 0 or more.
  explicit KeptLists(F threshold) : threshold_(threshold) { tiles_.reserve(128); }

  struct List {
    int64_t size = 0, last_tile = -1;
  };

  // Adds `box` unless one in the list overlaps it too much, and says whether it stays.
  ALWAYS_INLINE bool offer(const Bounds<F>& box, List& list) {
    if (!box.has_area()) return true;
    const OverlapTest<F> test(box, smaller(threshold_, F{1}));
    for (int64_t place = list.last_tile; place >= 0; place = tiles_[place].previous) {
      const BoundsTile<F>& tile = tiles_[place].bounds;
      for (unsigned lanes = test.passes(tile); lanes; lanes &= lanes - 1) {
        const int i = std::countr_zero(lanes);
        const Bounds<F> other{{tile.x1[i], tile.y1[i], tile.x2[i], tile.y2[i]}, tile.area[i]};
        if (upright_iou(other, box) > threshold_) return false;
      }
    }
    const int lane = list.size++ % kTile;
    if (lane == 0) {
      const int64_t previous = std::exchange(list.last_tile, std::ssize(tiles_));
      tiles_.emplace_back().previous = previous;
      tiles_.back().bounds.clear();
    }
    tiles_[list.last_tile].bounds.include(lane, box);
    return true;
  }

 private:
  struct Tile {
    BoundsTile<F> bounds;
    int64_t previous;
  };

  F threshold_;
  std::vector<Tile> tiles_;
};
