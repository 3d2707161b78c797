// Spreads a launch's blocks over the cores, and sums up their timelines.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "estimate/core.h"
#include "estimate/replay.h"
#include "kernels/machine/machine.h"
#include "runtime/estimate.h"

namespace emulator::estimate {

class Estimator {
 public:
  Estimator(const HostBuild& build, const kernels::KernelLaunch& launch);

  // Call this for the blocks in order. A sampled block stands for `count` blocks, starting with
  // itself.
  void AddBlock(int64_t block, const kernels::Tape& tape, int64_t count);
  Time Finish(const std::string& kernel);

 private:
  struct Block {
    int64_t number = 0;
    kernels::Tape tape;
    double cycles = 0;
  };

  Triple FloorUs() const;
  std::vector<Estimate::Line> CostliestLines() const;
  std::string WriteTimeline(const std::string& kernel) const;

  const HostBuild& build_;
  const kernels::KernelLaunch& launch_;
  const CostTable table_;
  const std::string timeline_folder_;
  Core core_;

  std::vector<BlockTime> cores_;  // for each core, the total of its blocks
  int64_t replayed_blocks_ = 0;
  double replayed_cycles_ = 0;
  Triple locked_;
  Block slowest_;
  std::optional<NoEstimate> failure_;
};

}  // namespace emulator::estimate
