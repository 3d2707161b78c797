// The upright boxes kept so far, in a plain list for each category. Short lists are faster than a
// tree, and do not need to read any box in advance.
template <class F>
class KeptLists {
 public:
  // `threshold` is 0 or more.
  explicit KeptLists(F threshold) : threshold_(threshold) { links_.reserve(128); }

  struct List {
    int64_t size = 0, last_link = -1;
  };

  // Adds `box` unless one in the list overlaps it too much, and says whether it stays.
  ALWAYS_INLINE bool offer(const Bounds<F>& box, List& list) {
    const BoxLanes<F> copies = in_every_lane(box);
    for (int64_t link = list.last_link; link >= 0; link = links_[link].previous) {
      if (any(upright_iou(links_[link].boxes, copies) > threshold_)) return false;
    }
    // A new link has its first box in every lane. Later boxes overwrite those copies.
    const int lane = list.size++ % kLanes<F>;
    if (lane == 0) {
      const int64_t previous = std::exchange(list.last_link, std::ssize(links_));
      links_.push_back({copies, previous});
      return true;
    }
    BoxLanes<F>& boxes = links_[list.last_link].boxes;
    UNROLL for (int c = 0; c < 4; ++c) boxes.corners[c][lane] = box.corners[c];
    boxes.area[lane] = box.area;
    return true;
  }

 private:
  struct alignas(VECTOR_BYTES) Link {
    BoxLanes<F> boxes;
    int64_t previous;
  };

  F threshold_;
  std::vector<Link> links_;
};
