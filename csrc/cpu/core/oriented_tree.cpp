#include "core/oriented_tree.h"

#include <algorithm>
#include <array>
#include <limits>
#include <span>

namespace ascend_ops {
namespace {

// A binary tree over all the boxes, whose nodes bound only the boxes that have been added. Each
// node uses the axes of one of its boxes. It is split by the property in which its boxes differ
// most: position, direction or size. Only speed depends on these choices.
class OrientedTree final : public BoxIndex {
 public:
  OrientedTree(std::vector<OrientedBox> boxes, int64_t first, double threshold)
      : boxes_(std::move(boxes)),
        first_(first),
        threshold_(std::clamp(0.999 * threshold - 1e-5, 0.0, 1.0)),  // for the IoU's rounding
        leaf_of_(boxes_.size()),
        nodes_(1) {
    for (size_t box = 0; box < boxes_.size(); ++box) {
      if (boxes_[box].has_area()) slots_.push_back(box);
    }
    if (!slots_.empty()) divide(0, slots_, 0);
  }

  void add(int64_t number) override {
    const OrientedBox& box = boxes_[number - first_];
    if (!box.has_area()) return;
    int64_t place = leaf_of_[number - first_];
    slots_[nodes_[place].first_slot + nodes_[place].count] = number;
    for (; place >= 0; place = nodes_[place].parent) nodes_[place].include(box);
  }

  bool has_overlap(int64_t number, const OverlapsAny& overlaps) const override {
    return boxes_[number - first_].has_area() && below(nodes_[0], number, overlaps);
  }

 private:
  static constexpr size_t kLeafSize = 8;
  static constexpr int kDeepestFreeCut = 40;
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  struct Range {
    double low = kInfinity, high = -kInfinity;

    static Range around(double centre, double reach) { return {centre - reach, centre + reach}; }
    void include(Range other) { low = std::min(low, other.low), high = std::max(high, other.high); }
    double middle() const { return low / 2 + high / 2; }
    double reach() const { return high / 2 - low / 2; }
    double overlap(Range other) const {
      return std::min(high, other.high) - std::max(low, other.low);
    }
  };

  // A box in the coordinates of a node's axes.
  struct Turned {
    double along, across, cosine, sine;
    Range lengthwise, crosswise;
    double rounding;  // bounds the error of a coordinate

    Turned(const OrientedBox& box, double axis_cosine, double axis_sine)
        : along(box.x * axis_cosine + box.y * axis_sine),
          across(box.y * axis_cosine - box.x * axis_sine),
          cosine(box.cosine * axis_cosine + box.sine * axis_sine),
          sine(box.sine * axis_cosine - box.cosine * axis_sine),
          rounding(0x1p-48 * (std::abs(box.x) + std::abs(box.y) + box.half_length)) {
      if (cosine < 0) cosine = -cosine, sine = -sine;
      const double length = box.half_length, thickness = box.half_thickness, slant = std::abs(sine);
      lengthwise = Range::around(along, length * cosine + thickness * slant + rounding);
      crosswise = Range::around(across, length * slant + thickness * cosine + rounding);
    }
  };

  struct Node {
    int64_t parent = -1, children = 0;  // the first of two, or 0 for a leaf
    int64_t first_slot = 0, count = 0;
    double cosine = 1, sine = 0;
    Range lengthwise, crosswise, areas;
    double most_slant = 0, most_half_thickness = 0;

    void include(const OrientedBox& box) {
      const Turned turned(box, cosine, sine);
      lengthwise.include(turned.lengthwise), crosswise.include(turned.crosswise);
      areas.include({box.area(), box.area()});
      most_slant = std::max(most_slant, std::abs(turned.sine));
      most_half_thickness = std::max(most_half_thickness, box.half_thickness);
      ++count;
    }
  };

  // IoU > t needs a shared area above (a + b) * t / (1 + t). No test here passes on a NaN.
  bool is_ruled_out(const Node& node, const OrientedBox& box) const {
    const double needed = threshold_ / (1 + threshold_) * (box.area() + node.areas.low);
    if (node.areas.high < needed) return true;
    const auto is_too_small = [&](double length, double width) {
      return length < 0 || width < 0 || length * width < needed;
    };
    const Turned turned(box, node.cosine, node.sine);
    if (is_too_small(node.lengthwise.overlap(turned.lengthwise),
                     node.crosswise.overlap(turned.crosswise)))
      return true;

    // Two crossing bands share an area of their widths' product divided by the sine of their angle.
    const double slant = std::abs(turned.sine), least_slant = slant - node.most_slant - 0x1p-48;
    if (4 * box.half_thickness * node.most_half_thickness < needed * least_slant) return true;

    // Project the node onto the axes of the box.
    const double along = node.lengthwise.middle() - turned.along;
    const double across = node.crosswise.middle() - turned.across;
    const double length = node.lengthwise.reach(), width = node.crosswise.reach();
    const double rounding =
        turned.rounding + 0x1p-48 * (std::abs(along) + std::abs(across) + length + width);
    const Range lengthwise = Range::around(along * turned.cosine + across * turned.sine,
                                           length * turned.cosine + width * slant + rounding);
    const Range crosswise = Range::around(across * turned.cosine - along * turned.sine,
                                          length * slant + width * turned.cosine + rounding);
    return is_too_small(Range::around(0, box.half_length).overlap(lengthwise),
                        Range::around(0, box.half_thickness).overlap(crosswise));
  }

  bool below(const Node& node, int64_t number, const OverlapsAny& overlaps) const {
    if (node.count == 0 || is_ruled_out(node, boxes_[number - first_])) return false;
    if (node.children == 0)
      return overlaps(std::span(slots_).subspan(node.first_slot, node.count), number);
    return below(nodes_[node.children], number, overlaps) ||
           below(nodes_[node.children + 1], number, overlaps);
  }

  void divide(int64_t place, std::span<int64_t> members, int depth) {
    const OrientedBox& typical = boxes_[members[members.size() / 2]];
    nodes_[place].cosine = typical.cosine, nodes_[place].sine = typical.sine;
    nodes_[place].first_slot = members.data() - slots_.data();
    if (members.size() <= kLeafSize) {
      for (int64_t box : members) leaf_of_[box] = place;
      return;
    }
    const size_t cut = halve(members, typical, depth <= kDeepestFreeCut);
    const int64_t children = nodes_[place].children = nodes_.size();
    nodes_.resize(children + 2);
    nodes_[children].parent = nodes_[children + 1].parent = place;
    divide(children, members.first(cut), depth + 1);
    divide(children + 1, members.subspan(cut), depth + 1);
  }

  // Reorders the members, and returns the size of the first part. A cut at the mean separates two
  // clusters of boxes cleanly, whatever their sizes. A cut at the median bounds the depth.
  size_t halve(std::span<int64_t> members, const OrientedBox& typical, bool at_the_mean) const {
    constexpr int kKeys = 5;
    const auto keys_of = [&](int64_t member) {
      const OrientedBox& box = boxes_[member];
      const Turned turned(box, typical.cosine, typical.sine);
      return std::array{turned.along, turned.across, turned.sine, box.half_length,
                        box.half_thickness};
    };
    // A key's unit is the change that would stop a typical box from overlapping its old self.
    const double length = typical.half_length, thickness = typical.half_thickness;
    const double units[kKeys] = {length, thickness, 2 * thickness / length, length, thickness};
    const double share = 1.0 / members.size();
    Range ranges[kKeys];
    double means[kKeys] = {};
    for (int64_t member : members) {
      const auto keys = keys_of(member);
      for (int i = 0; i < kKeys; ++i) {
        ranges[i].include({keys[i], keys[i]});
        means[i] += keys[i] * share;
      }
    }
    int widest = 0;
    for (int i = 1; i < kKeys; ++i) {
      if (ranges[i].reach() / units[i] > ranges[widest].reach() / units[widest]) widest = i;
    }
    const auto key = [&](int64_t member) { return keys_of(member)[widest]; };
    if (at_the_mean) {
      const size_t rest = std::ranges::partition(members, [&](int64_t box) {
                            return key(box) < means[widest];
                          }).size();
      if (rest > 0 && rest < members.size()) return members.size() - rest;
    }
    std::ranges::nth_element(members, members.begin() + members.size() / 2, {}, key);
    return members.size() / 2;
  }

  const std::vector<OrientedBox> boxes_;
  const int64_t first_;
  const double threshold_;
  std::vector<int64_t> leaf_of_;
  std::vector<int64_t> slots_;  // each leaf's members; later, the numbers of those that were added
  std::vector<Node> nodes_;
};

}  // namespace

std::unique_ptr<BoxIndex> oriented_tree(std::vector<OrientedBox> boxes, int64_t first,
                                        double threshold) {
  return std::make_unique<OrientedTree>(std::move(boxes), first, threshold);
}

}  // namespace ascend_ops
