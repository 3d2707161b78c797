#include "estimate/estimator.h"

#include <unistd.h>

#include <atomic>
#include <cmath>

#include "estimate/chrome_trace.h"
#include "runtime/options.h"
#include "runtime/runtime.h"

namespace emulator::estimate {
namespace {

constexpr size_t kMostLines = 12;
// If no pipe is busy for this share of the time, the pipes mostly wait for each other.
constexpr double kBindingShare = 0.6;

double UsualCycles(const BlockTime& time) { return time.cycles.usual(); }

std::map<std::string, double> Shares(const Busy& busy, double cycles) {
  std::map<std::string, double> shares;
  for (int activity = 0; activity < kActivities; ++activity) {
    shares[kActivityNames[activity]] = std::round(1e4 * busy[activity] / cycles) / 1e4;
  }
  return shares;
}

std::string WhatBinds(const BlockTime& core) {
  const auto& busy = core.busy;
  const auto pipe = std::max_element(busy.begin(), busy.begin() + kPipes);
  if (busy[kStarting] > UsualCycles(core) / 2) return "starting";
  const double working = UsualCycles(core) - busy[kStarting];
  return *pipe >= kBindingShare * working ? kActivityNames[pipe - busy.begin()] : "waiting";
}

}  // namespace

Estimator::Estimator(const HostBuild& build, const kernels::KernelLaunch& launch)
    : build_(build),
      launch_(launch),
      timeline_folder_(TimelineFolder()),
      core_(table_, build.vector_kinds, build.source_lines.size()),
      cores_(std::clamp(table_["cores"].usual(), 1.0, 65535.0)) {}

void Estimator::AddBlock(int64_t block, const kernels::Tape& tape, int64_t count) {
  if (failure_) return;
  BlockTime time;
  try {
    time = build_.Replay(core_, launch_.arguments, block, launch_.blocks, tape);
  } catch (const Refusal& refusal) {
    failure_ = NoEstimate{refusal.what()};
    return;
  }
  ++replayed_blocks_;
  replayed_cycles_ += UsualCycles(time);
  locked_ += time.locked * count;
  for (int64_t copy = 0; copy < count; ++copy) {
    BlockTime& first_free = *std::ranges::min_element(cores_, {}, UsualCycles);
    first_free.cycles += time.cycles;
    for (int activity = 0; activity < kActivities; ++activity) {
      first_free.busy[activity] += time.busy[activity];
    }
  }
  if (!timeline_folder_.empty() && UsualCycles(time) > slowest_.cycles) {
    slowest_ = {block, tape, UsualCycles(time)};
  }
}

// Assumes that each byte is read from memory at most once, and written to it at most once.
Triple Estimator::FloorUs() const {
  double bytes = core_.read.Bytes() + core_.written.Bytes();
  if (replayed_blocks_ < launch_.blocks) {
    // Assume that the other blocks touch as many bytes each, up to the size of the tensors.
    double all_storages = 0;
    for (const auto& storage : launch_.storages) all_storages += storage.bytes;
    bytes = std::max(bytes, std::min(bytes * launch_.blocks / replayed_blocks_, all_storages));
  }
  return bytes / table_["memory_bytes_per_us"];
}

Time Estimator::Finish(const std::string& kernel) {
  if (failure_) return *failure_;
  Triple longest;
  double all_cores = 0;
  for (const BlockTime& core : cores_) {
    longest = Max(longest, core.cycles);
    all_cores += UsualCycles(core);
  }
  const BlockTime& slowest = *std::ranges::max_element(cores_, {}, UsualCycles);
  const Triple work = Max(longest, locked_) / table_["mhz"], floor = FloorUs();
  const double used_cores = std::min<size_t>(launch_.blocks, cores_.size());
  const Triple start = table_["launch_us"] + table_["launch_us_per_core"] * used_cores;
  const Triple total = start + Max(work, floor);

  const Counters& counted = core_.counters;
  const auto of_all_blocks = [&](int64_t count) {
    return count * launch_.blocks / replayed_blocks_;
  };
  return Estimate{
      .us = total.usual(),
      .kind_us = total.kind(),
      .harsh_us = total.harsh(),
      .floor_us = floor.usual(),
      .bound_by = floor.usual() >= work.usual()       ? "memory"
                  : locked_.usual() > longest.usual() ? "lock"
                                                      : WhatBinds(slowest),
      .busy = Shares(slowest.busy, UsualCycles(slowest)),
      .balance = all_cores / cores_.size() / UsualCycles(slowest),
      .instructions = {{"scalar", of_all_blocks(counted.scalar_instructions)},
                       {"scalar_accesses", of_all_blocks(counted.scalar_accesses)},
                       {"scalar_waits", of_all_blocks(counted.scalar_waits)},
                       {"barriers", of_all_blocks(counted.barriers)},
                       {"vector", of_all_blocks(counted.vector_operations)},
                       {"repeats", of_all_blocks(counted.repeats)},
                       {"transfers", of_all_blocks(counted.transfers)},
                       {"bursts", of_all_blocks(counted.bursts)}},
      .lines = CostliestLines(),
      .timeline = timeline_folder_.empty() ? "" : WriteTimeline(kernel),
  };
}

std::vector<Estimate::Line> Estimator::CostliestLines() const {
  std::vector<std::pair<double, size_t>> ranked;
  for (size_t line = 1; line < core_.busy_by_line.size(); ++line) {
    const double most = std::ranges::max(core_.busy_by_line[line]);
    if (most > 0) ranked.emplace_back(-most, line);
  }
  std::ranges::sort(ranked);
  ranked.resize(std::min(ranked.size(), kMostLines));
  std::vector<Estimate::Line> lines;
  for (const auto& [_, line] : ranked) {
    lines.push_back(
        {build_.source_lines[line], Shares(core_.busy_by_line[line], replayed_cycles_)});
    lines.back().busy.erase(kActivityNames[kStarting]);
  }
  return lines;
}

std::string Estimator::WriteTimeline(const std::string& kernel) const {
  static std::atomic<int> written = 0;
  std::vector<Slice> slices;
  Core core(table_, build_.vector_kinds, build_.source_lines.size());
  core.slices = &slices;
  build_.Replay(core, launch_.arguments, slowest_.number, launch_.blocks, slowest_.tape);
  const std::string path =
      Text(timeline_folder_, "/", getpid(), "-", ++written, "-", kernel.substr(0, 100), ".json");
  WriteChromeTrace(path, Text(kernel, ", block ", slowest_.number, " (an estimate)"), slices,
                   build_.source_lines, table_["mhz"].usual());
  return path;
}

}  // namespace emulator::estimate
