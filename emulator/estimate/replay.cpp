#include "estimate/replay.h"

#include <dlfcn.h>

#include <csetjmp>
#include <numeric>
#include <sstream>

#include "runtime/runtime.h"

namespace emulator::estimate {
namespace {

// About ten seconds on a core. Only a library loop that depends on data gets this far, because the
// replay has no data.
constexpr int64_t kMostInstructions = 20'000'000'000;
constexpr const char* kLeftThePath = "its replay took another path than its run";

// The block that this thread replays, with the registers that the chip's instructions share.
struct Replayed {
  Core& core;
  int64_t block, blocks, last_instruction;
  std::span<const kernels::ScalarLoad> tape;
  uint64_t control = 0, mask = 0;
  std::jmp_buf give_up = {};
};
thread_local Replayed* replayed;
thread_local const char* failure;

// No exception can pass through the host build.
[[noreturn]] void GiveUp(const char* reason) {
  failure = reason;
  std::longjmp(replayed->give_up, 1);
}

uint64_t Field(uint64_t packed, int first, int bits) {
  return packed >> first & ((uint64_t{1} << bits) - 1);
}

Activity PipeOf(int64_t number) {
  switch (number) {
    case kernels::kScalarPipe:
      return kScalar;
    case kernels::kVectorPipe:
      return kVector;
    case kernels::kLoadPipe:
      return kLoad;
    case kernels::kStorePipe:
      return kStore;
    default:
      GiveUp("it uses a pipe of the cube unit");
  }
}

// In this mode the mask is a count of elements, and the instruction finds its own repeats.
bool CountsElements() { return Field(replayed->control, 56, 1); }

int64_t RepeatsForMask(int64_t lanes) { return (replayed->mask + lanes - 1) / lanes; }

// The eight blocks of a repeat lie in 16 groups of banks, and a group serves one in a cycle.
int CyclesForStride(uint64_t stride) { return stride ? std::gcd(stride, 16) / 2 : 1; }

std::vector<std::string> Rows(const void* text) {
  std::istringstream stream(static_cast<const char*>(text));
  std::vector<std::string> rows;
  for (std::string row; std::getline(stream, row);) rows.push_back(row);
  return rows;
}

}  // namespace

HostBuild::HostBuild(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (!library) throw Refusal(kInternalError, dlerror());
  library_.reset(library, dlclose);
  run_block_ = reinterpret_cast<decltype(run_block_)>(dlsym(library, "run_block"));
  vector_kinds = Rows(dlsym(library, "vector_kinds"));
  source_lines = Rows(dlsym(library, "source_lines"));
}

BlockTime HostBuild::Replay(Core& core, const std::string& arguments, int64_t block, int64_t blocks,
                            std::span<const kernels::ScalarLoad> tape) const {
  Replayed state{core, block, blocks, core.counters.scalar_instructions + kMostInstructions, tape};
  replayed = &state;
  if (setjmp(state.give_up)) throw Refusal(kNotModelled, failure);
  core.Begin();
  run_block_(arguments.data());
  Require(state.tape.empty(), kNotModelled, kLeftThePath);
  return core.End();
}

// instructions.py and instrumentation.py generate calls to these functions.
extern "C" {

void AscendEmulatorCoreCompute(int64_t line, int64_t integers, int64_t floats, int64_t divisions) {
  Replayed& state = *replayed;
  state.core.Compute(line, integers, floats, divisions);
  if (state.core.counters.scalar_instructions > state.last_instruction) {
    GiveUp("its replay does not end");
  }
}

void AscendEmulatorCoreUnreachable() { GiveUp(kLeftThePath); }

void AscendEmulatorCoreAccess(int64_t memory, int64_t stores, uint64_t address) {
  replayed->core.Access(static_cast<Memory>(memory), stores, address);
}

uint64_t AscendEmulatorCoreTapedLoad(int64_t memory, uint64_t address) {
  auto& tape = replayed->tape;
  if (tape.empty() || tape.front().address != address) GiveUp(kLeftThePath);
  const uint64_t bits = tape.front().bits;
  tape = tape.subspan(1);
  AscendEmulatorCoreAccess(memory, false, address);
  return bits;
}

int64_t AscendEmulatorCoreBlock() { return replayed->block; }
int64_t AscendEmulatorCoreBlocks() { return replayed->blocks; }
uint64_t AscendEmulatorCoreControl() { return replayed->control; }
void AscendEmulatorCoreSetControl(uint64_t value) { replayed->control = value; }

void AscendEmulatorCoreSetMask(int64_t half, uint64_t value) {
  if (half == 0) replayed->mask = value;
}

void AscendEmulatorCoreSetFlag(int64_t from, int64_t to, uint64_t id) {
  replayed->core.SetFlag(PipeOf(from), PipeOf(to), Field(id, 0, 8));
}

void AscendEmulatorCoreWaitFlag(int64_t from, int64_t to, uint64_t id) {
  replayed->core.WaitFlag(PipeOf(from), PipeOf(to), Field(id, 0, 8));
}

void AscendEmulatorCoreBarrier(int64_t pipe) {
  pipe == kernels::kAllPipes ? replayed->core.BarrierOfAll() : replayed->core.Barrier(PipeOf(pipe));
}

void AscendEmulatorCoreLock(int64_t takes) { replayed->core.Lock(takes); }

// `lanes` is 0 if the instruction ignores the mask. The first fields of `packed` are the strides
// between blocks.
void AscendEmulatorCoreVector(int64_t kind, uint64_t packed, int64_t lanes, int64_t stride_bits) {
  const int64_t repeats = lanes && CountsElements() ? RepeatsForMask(lanes) : Field(packed, 56, 8);
  const int arrays = stride_bits == 8 ? 3 : stride_bits == 16 ? 2 : 0;
  int least_each = 0;
  for (int array = 0; array < arrays; ++array) {
    const uint64_t stride = Field(packed, array * stride_bits, stride_bits);
    if (stride > 2) least_each = std::max(least_each, CyclesForStride(stride));
  }
  replayed->core.Vector(kind, repeats, least_each);
}

// Each repeat of such an instruction covers the whole element count.
void AscendEmulatorCoreCompact(int64_t kind, uint64_t packed, int64_t lanes) {
  const int64_t rows = std::max<int64_t>(Field(packed, 0, 8) | Field(packed, 56, 8) << 8, 1);
  replayed->core.Vector(kind, rows * (CountsElements() ? RepeatsForMask(lanes) : 1));
}

// Merges four sorted lists. An element with its index has 8 bytes.
void AscendEmulatorCoreMerge(int64_t kind, uint64_t lengths, uint64_t packed) {
  int64_t elements = 0;
  for (int list = 0; list < 4; ++list) elements += Field(lengths, 16 * list, 16);
  replayed->core.Vector(kind, std::max<int64_t>(Field(packed, 0, 8), 1) * ((elements + 31) / 32));
}

// Copies within the buffer, in rows of 32-byte blocks.
void AscendEmulatorCoreCopy(int64_t kind, uint64_t packed) {
  replayed->core.Vector(kind, Field(packed, 4, 12) * ((Field(packed, 16, 16) + 7) / 8));
}

// `gaps` packs the source's gap and then the target's.
void AscendEmulatorCoreTransfer(int64_t stores, uint64_t address, uint64_t packed, uint64_t gaps) {
  const uint64_t burst_bytes = Field(packed, 16, 21);
  replayed->core.Move({.stores = stores != 0,
                       .atomic = stores && Field(replayed->control, 6, 3),
                       .address = address,
                       .bursts = Field(packed, 4, 12),
                       .burst_bytes = burst_bytes,
                       .gap_bytes = Field(gaps, stores ? 32 : 0, 32),
                       .has_gaps = gaps != 0 || burst_bytes % 32 != 0});
}

}  // extern "C"
}  // namespace emulator::estimate
