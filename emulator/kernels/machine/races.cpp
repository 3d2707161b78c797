#include "kernels/machine/races.h"

#include <algorithm>

#include "runtime/runtime.h"

namespace emulator::kernels {
namespace {

using enum Access::Mode;

constexpr const char* kModeNames[] = {"read", "write", "atomic write"};
constexpr const char* kPipeNames[] = {"scalar", "vector", "load", "store"};

std::string Describe(const Program& program, const std::string& who, int mode, int operation) {
  const std::string line = operation < 0 ? "" : program.instructions[operation].text;
  return Text(who, "'s ", kModeNames[mode], line.empty() ? "" : " at ", line);
}

int IndexOf(int pipe) {
  constexpr Pipe kOrder[] = {kScalarPipe, kVectorPipe, kLoadPipe, kStorePipe};
  const auto found = std::ranges::find(kOrder, pipe);
  if (found == std::end(kOrder)) throw Refusal(kNotModelled, Text("it uses pipe ", pipe));
  return found - kOrder;
}

template <typename Clock>
void Join(Clock& to, const Clock& from) {
  for (size_t pipe = 0; pipe < to.size(); ++pipe) to[pipe] = std::max(to[pipe], from[pipe]);
}

}  // namespace

void BlockRaces::StartBlock(int64_t block) {
  blocks_.push_back({block, now_ + 1, 0});
  has_acquired_ = false;
}

const BlockRaces::Block& BlockRaces::BlockAt(uint32_t time) const {
  return std::ranges::upper_bound(blocks_, time, {}, &Block::start)[-1];
}

void BlockRaces::Check(const View& view, Access::Mode mode, bool is_atomic, int operation) {
  if (is_atomic && mode == kWrite) mode = kAtomic;
  const Stamp now{++now_, operation};
  Block& block = blocks_.back();
  if (mode == kAtomic) block.last_atomic = now_;
  const bool is_atomic_read = is_atomic && mode == kRead;

  const auto of_others = [&](const History& history) {
    return history.latest.time < block.start ? history.latest : history.of_another_block;
  };
  const auto visit = [&](Cell& cell, uintptr_t address) {
    if (is_atomic_read && of_others(cell[kAtomic]).time) has_acquired_ = true;
    for (const Access::Mode other : {kWrite, kAtomic, kRead}) {
      const Stamp earlier = of_others(cell[other]);
      const bool commutes = other != kWrite && (other == mode || is_atomic_read);
      if (!earlier.time || commutes) continue;
      const Block& theirs = BlockAt(earlier.time);
      if (has_acquired_ && earlier.time < theirs.last_atomic) continue;
      throw Race{"blocks",
                 Describe(program_, Text("block ", theirs.number), other, earlier.operation),
                 Describe(program_, Text("block ", block.number), mode, operation), address};
    }
    if (!is_atomic_read) cell[mode] = {now, of_others(cell[mode])};
  };
  ForEachRun(view,
             [&](uintptr_t start, uintptr_t end) { shadow_.ForEach(start, end, false, visit); });
}

void PipeRaces::StartBlock() {
  flags_.clear();
  Barrier(kAllPipes);
}

// Every instruction passes through the scalar unit.
void PipeRaces::Issue(int pipe) { Join(clocks_[pipe], clocks_[0]); }

void PipeRaces::StartOperation(int pipe, int operation) {
  now_ = {now_.time + 1, operation};
  pipe_ = IndexOf(pipe);
  if (pipe == kScalarPipe) clocks_[pipe_][pipe_] = now_.time;
  Issue(pipe_);
}

void PipeRaces::SetFlag(int from, int to, int id) {
  const int pipe = IndexOf(from);
  Issue(pipe);
  flags_[{from, to, id}].emplace_back(clocks_[pipe])[pipe] = now_.time;
}

void PipeRaces::WaitFlag(int from, int to, int id) {
  std::deque<Clock>& sets = flags_[{from, to, id}];
  if (sets.empty()) return;
  Join(clocks_[IndexOf(to)], sets.front());
  sets.pop_front();
}

void PipeRaces::Barrier(int pipe) {
  if (pipe == kAllPipes) {
    for (Clock& clock : clocks_) clock.fill(now_.time);
  } else {
    clocks_[IndexOf(pipe)][IndexOf(pipe)] = now_.time;
  }
}

void PipeRaces::Check(const View& view, Access::Mode mode) {
  const Clock known = clocks_[pipe_];
  const auto describe = [&](int pipe, int mode, Stamp stamp) {
    return Describe(program_, Text("the ", kPipeNames[pipe], " pipe"), mode, stamp.operation);
  };
  const auto require_ended = [&](int pipe, int other, Stamp earlier, uintptr_t address) {
    if (earlier.time <= known[pipe] || earlier.time == now_.time) [[likely]]
      return;
    throw Race{"pipes", describe(pipe, other, earlier), describe(pipe_, mode, now_), address};
  };
  const auto visit = [&](Cell& cell, uintptr_t address) {
    if (!(cell.is_atomic && mode == kAtomic)) {
      require_ended(cell.writer, cell.is_atomic ? kAtomic : kWrite, cell.written, address);
    }
    if (mode == kRead) {
      cell.read[pipe_] = now_;
      return;
    }
    for (int pipe = 0; pipe < kPipes; ++pipe) require_ended(pipe, kRead, cell.read[pipe], address);
    // Whatever comes after this write also comes after the earlier reads, so forget them.
    cell = {now_, {}, static_cast<uint8_t>(pipe_), mode == kAtomic};
  };
  ForEachRun(view, [&](uintptr_t start, uintptr_t end) {
    shadow_.ForEach(start, end, mode != kRead, visit);
  });
}

}  // namespace emulator::kernels
