#include "../driver.h"
#include "families/roi.h"

namespace ascend_ops {
namespace {

void run_pooling(Dtype dtype, int64_t channels, const std::string& name) {
  Buffer map = Buffer(dtype, {1, channels, 19, 23}).randomize(), grad_map = map;
  Buffer boxes = random_boxes(40, 5), bins(dtype, {40, channels, 7, 5});
  Buffer pixels(Dtype::kInt32, bins.sizes);
  const Array argmax = pixels;
  const Grid grid{"driver", 1, {19, 23}, {7, 5}, {0.3, 0.4}};
  RoiKernels::k16.roi_pool(bins, nullptr, map, boxes, grid);
  bins.print("roi_pool" + name);
  RoiKernels::k16.roi_pool(bins, &argmax, map, boxes, grid);
  pixels.print("argmax" + name);
  RoiKernels::k16.roi_pool_backward(grad_map, bins, argmax, boxes, grid);
  grad_map.print("roi_pool_backward" + name);
}

// (0, x1, y1, x2, y2) read as a centre and two sides, and an angle.
Buffer random_rotated_rois(int64_t count) {
  Buffer boxes = random_boxes(count, 6);
  for (int64_t i = 0; i < count; ++i) {
    float* const row = Array(boxes).as<float>() + 6 * i;
    std::copy_n(row + 2, 4, row + 1);
    row[5] = random_bits() % 9000 / 10.0f - 450;
  }
  return boxes;
}

void run_aligning(Dtype dtype, int64_t channels, Buffer boxes, const std::string& name) {
  Buffer fine = Buffer(dtype, {1, channels, 19, 23}).randomize(), grad_fine = fine;
  Buffer coarse = Buffer(dtype, {1, channels, 9, 11}).randomize(), grad_coarse = coarse;
  Buffer bins(dtype, {40, channels, 7, 5}), levels(Dtype::kInt64, {40});
  for (int64_t box = 0; box < 40; box += 3) levels.set_bits(box, 1);
  const Array level_of_box = levels;
  const Grid fine_grid{"driver", 1, {19, 23}, {7, 5}, {0.3, 0.4}};
  const Grid coarse_grid{"driver", 1, {9, 11}, {7, 5}, {0.15, 0.2}};
  const Level maps[] = {{fine, fine_grid}, {coarse, coarse_grid}};
  const Level grads[] = {{grad_fine, fine_grid}, {grad_coarse, coarse_grid}};
  for (const Sampling sampling : {Sampling{-1, true}, Sampling{2, false}, Sampling{7, true}}) {
    RoiKernels::k16.roi_align(bins, {maps, boxes, &level_of_box}, sampling);
    bins.print("roi_align" + name);
    RoiKernels::k16.roi_align_backward({grads, boxes, &level_of_box}, bins, sampling);
    grad_fine.print("roi_align_backward" + name);
    grad_coarse.print("roi_align_backward_coarse" + name);
  }
}

const bool roi_runs = add([](Dtype dtype, const std::string& name) {
  for (int64_t channels : {3, 69}) {
    run_pooling(dtype, channels, name);
    run_aligning(dtype, channels, random_boxes(40, 5), name);
    run_aligning(dtype, channels, random_rotated_rois(40), "_rotated" + name);
  }
});

}  // namespace
}  // namespace ascend_ops
