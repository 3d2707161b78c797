// The timeline of one vector core, in cycles. Its scalar unit runs the program, and queues work for
// three other pipes. They run side by side, unless a flag or a barrier orders them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "estimate/costs.h"
#include "estimate/touched_memory.h"

namespace emulator::estimate {

// The four pipes, and then what the scalar unit does when it does not compute.
enum Activity { kScalar, kVector, kLoad, kStore, kWaiting, kStarting, kActivities };
constexpr int kPipes = 4;
constexpr const char* kActivityNames[] = {"scalar", "vector",  "load",
                                          "store",  "waiting", "starting"};
// Cycles of each activity, under the usual costs.
using Busy = std::array<double, kActivities>;

enum class Memory { kBuffer, kGlobal, kUncached };

struct Counters {
  int64_t scalar_instructions = 0, scalar_accesses = 0, scalar_waits = 0, barriers = 0;
  int64_t vector_operations = 0, repeats = 0, transfers = 0, bursts = 0;
};

struct Transfer {
  bool stores, atomic;
  uint64_t address, bursts, burst_bytes, gap_bytes;  // in global memory
  bool has_gaps;                                     // in global memory or in the buffer
};

// A stretch of one activity.
struct Slice {
  Activity activity;
  int line;
  const char* what;
  double start, end;
};

struct BlockTime {
  Triple cycles, locked;
  Busy busy = {};
};

// Runs the blocks of one launch in turn, each from time 0.
class Core {
 public:
  Core(const CostTable& table, const std::vector<std::string>& vector_kinds, size_t lines);

  void Begin();
  BlockTime End();

  void Compute(int line, int64_t integers, int64_t floats, int64_t divisions);
  void Access(Memory memory, bool stores, uint64_t address);
  // `least_each` is the fewest cycles that a repeat takes, given bank conflicts in the buffer.
  void Vector(int kind, int64_t repeats, int least_each = 0);
  void Move(const Transfer& transfer);
  void SetFlag(Activity from, Activity to, int id);
  void WaitFlag(Activity from, Activity to, int id);
  void Barrier(Activity pipe);
  void BarrierOfAll();
  void Lock(bool takes);

  // Sums over all blocks so far.
  Counters counters;
  std::vector<Busy> busy_by_line;
  TouchedMemory read, written;

  // If set, slices are appended here, up to `kMostSlices`.
  std::vector<Slice>* slices = nullptr;
  static constexpr size_t kMostSlices = 200'000;

 private:
  static constexpr int kDeepestQueue = 256, kFlagIds = 8;

  struct Pipe {
    Triple free, done;  // when it can start an instruction, and when all before have ended
    std::array<Triple, kDeepestQueue> starts;
    uint64_t queued = 0;
  };
  struct VectorKind {
    const char* name;
    Triple repeat, latency;
  };

  void Note(Activity activity, const char* what, double start, double end);
  void Spend(Triple cycles, const char* what);
  void WaitUntil(Triple time, const char* what);
  Pipe& Queue(Activity pipe);
  void Run(Activity pipe, Triple occupancy, Triple latency, const char* what);

  const CostTable& table_;
  const Triple block_start_ = table_["block_start"], integer_ = table_["scalar_integer"],
               float_ = table_["scalar_float"], division_ = table_["scalar_division"],
               buffer_load_ = table_["scalar_buffer_load"],
               buffer_store_ = table_["scalar_buffer_store"],
               cache_hit_ = table_["scalar_cache_hit"], cache_miss_ = table_["scalar_cache_miss"],
               global_store_ = table_["scalar_global_store"], flag_ = table_["flag"],
               queue_depth_ = table_["queue_depth"], transfer_ = table_["transfer"],
               burst_ = table_["burst"], load_byte_ = 1 / table_["load_bytes_per_cycle"],
               store_byte_ = 1 / table_["store_bytes_per_cycle"],
               load_latency_ = table_["load_latency"], store_latency_ = table_["store_latency"],
               misaligned_ = table_["misaligned_factor"], atomic_ = table_["atomic_factor"],
               first_read_ = table_["l2_miss"] * table_["cold_share"], lock_ = table_["lock"],
               vector_issue_ = table_["vector_issue"], vector_least_ = table_["vector_least"];
  const uint64_t alignment_ = std::max(1.0, table_["alignment_bytes"].usual());
  std::vector<VectorKind> vector_kinds_;

  Triple now_, locked_since_;
  BlockTime block_;
  int line_ = 0;
  std::array<Pipe, kPipes> pipes_;
  // When each flag was set, for the sets that nothing has waited for yet.
  std::vector<Triple> flags_[kPipes][kPipes][kFlagIds];
  std::array<uint64_t, 256> cache_lines_;
};

}  // namespace emulator::estimate
