// Finds races in a kernel: two unordered accesses to one byte, of which at least one writes.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "kernels/machine/program.h"
#include "kernels/machine/shadow.h"
#include "kernels/machine/tape.h"
#include "kernels/machine/views.h"
#include "runtime/events.h"

namespace emulator::kernels {

struct Race {
  std::string between, earlier, later;
  uintptr_t address;
};

// When an access happened, and in which operation of the program. Time 0 is never.
struct Stamp {
  uint32_t time = 0;
  int32_t operation = -1;
};

// Finds races between blocks, in global memory. Only atomics order blocks. A block that has read
// the result of another block's atomic comes after everything that any block did before its own
// atomics. A card guarantees less order than that, so no correct kernel fails the check.
class BlockRaces {
 public:
  explicit BlockRaces(const Program& program) : program_(program) {}

  void StartBlock(int64_t block);
  // Throws a Race. `is_atomic` makes a read or a write an atomic one.
  void Check(const View& view, Access::Mode mode, bool is_atomic, int operation);

 private:
  struct Block {
    int64_t number;
    uint32_t start, last_atomic;
  };
  struct History {
    Stamp latest, of_another_block;  // the latest access, and the latest from a different block
  };
  using Cell = std::array<History, 3>;  // by mode

  const Block& BlockAt(uint32_t time) const;

  const Program& program_;
  Shadow<Cell> shadow_;
  std::vector<Block> blocks_;
  uint32_t now_ = 0;
  bool has_acquired_ = false;
};

// Finds races between the pipes of a core, and between operations in flight on one pipe. Each pipe
// has a vector clock.
class PipeRaces {
 public:
  explicit PipeRaces(const Program& program) : program_(program) {}

  void StartBlock();
  void StartOperation(int pipe, int operation);
  void SetFlag(int from, int to, int id);
  void WaitFlag(int from, int to, int id);
  void Barrier(int pipe);
  // Throws a Race.
  void Check(const View& view, Access::Mode mode);

 private:
  static constexpr int kPipes = 4;
  using Clock = std::array<uint32_t, kPipes>;  // up to when each pipe's work is known to have ended
  struct Cell {
    Stamp written;
    std::array<Stamp, kPipes> read;
    uint8_t writer = 0;
    bool is_atomic = false;
  };

  void Issue(int pipe);

  const Program& program_;
  Shadow<Cell> shadow_;
  std::array<Clock, kPipes> clocks_ = {};
  std::map<std::array<int, 3>, std::deque<Clock>> flags_;
  Stamp now_;
  int pipe_ = 0;
};

}  // namespace emulator::kernels
