#include "estimate/core.h"

namespace emulator::estimate {
namespace {

constexpr char kFullQueue[] = "a full queue";

}  // namespace

Core::Core(const CostTable& table, const std::vector<std::string>& vector_kinds, size_t lines)
    : busy_by_line(lines), table_(table) {
  for (const std::string& kind : vector_kinds) {
    vector_kinds_.push_back({kind.c_str(), table[kind + "_repeat"], table[kind + "_latency"]});
  }
}

void Core::Begin() {
  block_ = {};
  line_ = 0;
  for (Pipe& pipe : pipes_) {
    pipe.free = pipe.done = 0;
    pipe.queued = 0;
  }
  for (auto& from : flags_) {
    for (auto& to : from) std::ranges::for_each(to, [](auto& sets) { sets.clear(); });
  }
  cache_lines_.fill(0);
  now_ = block_start_;
  Note(kStarting, "the block's start", 0, now_.usual());
}

BlockTime Core::End() {
  for (const Pipe& pipe : pipes_) WaitUntil(Max(pipe.free, pipe.done), "the block's end");
  block_.cycles = now_;
  return block_;
}

void Core::Note(Activity activity, const char* what, double start, double end) {
  if (end <= start) return;
  block_.busy[activity] += end - start;
  // Do not charge this source line for a full queue, which earlier lines filled.
  if (what != kFullQueue) busy_by_line[line_][activity] += end - start;
  if (!slices || slices->size() >= kMostSlices) return;
  Slice* last = slices->empty() ? nullptr : &slices->back();
  if (last && activity == kScalar && last->what == what && last->line == line_) {
    last->end = end;
  } else {
    slices->push_back({activity, line_, what, start, end});
  }
}

void Core::Spend(Triple cycles, const char* what) {
  Note(kScalar, what, now_.usual(), now_.usual() + cycles.usual());
  now_ += cycles;
}

void Core::WaitUntil(Triple time, const char* what) {
  Note(kWaiting, what, now_.usual(), time.usual());
  now_ = Max(now_, time);
}

// Afterwards the pipe's `free` is when the new instruction starts.
Core::Pipe& Core::Queue(Activity which) {
  Pipe& pipe = pipes_[which];
  Triple has_room;
  for (size_t set = 0; set < has_room.size(); ++set) {
    const uint64_t depth = std::clamp<int>(queue_depth_[set], 1, kDeepestQueue);
    if (pipe.queued >= depth)
      has_room[set] = pipe.starts[(pipe.queued - depth) % kDeepestQueue][set];
  }
  WaitUntil(has_room, kFullQueue);
  pipe.starts[pipe.queued++ % kDeepestQueue] = pipe.free = Max(pipe.free, now_);
  return pipe;
}

// A pipe counts as busy while anything is in flight, as in the vendor's profiler.
void Core::Run(Activity which, Triple occupancy, Triple latency, const char* what) {
  Pipe& pipe = Queue(which);
  const Triple end = pipe.free + occupancy + latency;
  Note(which, what, std::max(pipe.free.usual(), pipe.done.usual()), end.usual());
  pipe.free += occupancy;
  pipe.done = Max(pipe.done, end);
}

void Core::Compute(int line, int64_t integers, int64_t floats, int64_t divisions) {
  if (line) line_ = line;
  counters.scalar_instructions += integers + floats + divisions;
  Spend(integer_ * integers + float_ * floats + division_ * divisions, "instructions");
}

void Core::Access(Memory memory, bool stores, uint64_t address) {
  ++counters.scalar_accesses;
  if (memory == Memory::kBuffer) return Spend(stores ? buffer_store_ : buffer_load_, "the buffer");
  const bool is_first = (stores ? written : read).Add(address, 1) && !stores;
  // The cache has 16 KiB in lines of 64 bytes. The hash approximates its associativity.
  const uint64_t line = address / 64;
  uint64_t& held = cache_lines_[line * 0x9e3779b97f4a7c15 >> 56];
  const bool hits = memory == Memory::kGlobal && held == line;
  held = line;
  const Triple on_a_hit = stores ? global_store_ : cache_hit_;
  Spend(hits ? on_a_hit : cache_miss_ + first_read_ * is_first, "global memory");
}

void Core::Vector(int kind, int64_t repeats, int least_each) {
  ++counters.vector_operations;
  counters.repeats += repeats;
  const auto& [name, repeat, latency] = vector_kinds_[kind];
  Spend(vector_issue_, "instructions");
  Run(kVector, Max(vector_least_, Max(repeat, least_each) * repeats), latency, name);
}

void Core::Move(const Transfer& transfer) {
  const auto [stores, atomic, address, bursts, burst_bytes, gap_bytes, has_gaps] = transfer;
  const uint64_t pitch = burst_bytes + gap_bytes;
  bool is_first = false;
  for (uint64_t burst = 0; burst < bursts; ++burst) {
    is_first |= (stores ? written : read).Add(address + burst * pitch, burst_bytes);
  }
  const uint64_t runs = has_gaps ? bursts : 1;
  ++counters.transfers;
  counters.bursts += runs;

  Triple for_bytes = (stores ? store_byte_ : load_byte_) * (bursts * burst_bytes);
  if (address % alignment_ || (runs > 1 && pitch % alignment_)) for_bytes = for_bytes * misaligned_;
  const Triple occupancy = Max(Max(transfer_, burst_ * runs), for_bytes);
  if (!stores) return Run(kLoad, occupancy, load_latency_ + first_read_ * is_first, "load");
  Run(kStore, atomic ? occupancy * atomic_ : occupancy, store_latency_,
      atomic ? "atomic" : "store");
}

void Core::SetFlag(Activity from, Activity to, int id) {
  Triple time = now_;
  if (from != kScalar) {
    const Pipe& pipe = Queue(from);
    time = Max(pipe.free, pipe.done);
  }
  flags_[from][to][id % kFlagIds].push_back(time + flag_);
}

void Core::WaitFlag(Activity from, Activity to, int id) {
  std::vector<Triple>& sets = flags_[from][to][id % kFlagIds];
  Triple time;
  if (!sets.empty()) {
    time = sets.front();
    sets.erase(sets.begin());
  }
  if (to == kScalar) {
    ++counters.scalar_waits;
    WaitUntil(time, kActivityNames[from]);
  } else {
    Pipe& pipe = Queue(to);
    pipe.free = Max(pipe.free, time);
  }
}

void Core::Barrier(Activity which) {
  ++counters.barriers;
  if (which == kScalar) return;
  Pipe& pipe = Queue(which);
  pipe.free = Max(pipe.free, pipe.done);
}

void Core::BarrierOfAll() {
  ++counters.barriers;
  ++counters.scalar_waits;
  for (const Pipe& pipe : pipes_) WaitUntil(Max(pipe.free, pipe.done) + flag_, "all pipes");
}

void Core::Lock(bool takes) {
  if (takes) locked_since_ = now_;
  BarrierOfAll();
  WaitUntil(now_ + lock_, "a lock");
  if (!takes) block_.locked += now_ - locked_since_;
}

}  // namespace emulator::estimate
