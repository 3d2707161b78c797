// A kernel as kernels/program.py writes it: instructions over registers and strided arrays.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace emulator::kernels {

// kBit is a boolean packed as one bit, and kI1 is a boolean in a byte.
enum class Type {
  kBit,
  kI1,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kF16,
  kBf16,
  kF32,
  kF64,
  kE4m3,
  kE5m2
};

// Every value is computed this wide, and then narrowed to its type.
union Lane {
  int64_t integer;
  double real;
};

enum class Space {
  kRegister,  // one value, at every index
  kCounting,  // each element is its own offset
  kGlobal,
  kBuffer,   // the core's on-chip buffer, as the compiler has laid it out
  kScratch,  // the emulator's own scratch memory
};

using Register = int;

struct Operand {
  Space space;
  Type type;
  Register origin;  // the pointer that a global address was derived from
  Register address;
  Register offset;
  std::vector<Register> sizes, strides;
};

using Function = void (*)(Lane* out, const Lane* const* in, int64_t count);
constexpr int kMostInputs = 4;
constexpr int kMostDims = 20;

// Fails unless there is a function of that name that needs at most `inputs` inputs.
Function FindFunction(const std::string& name, size_t inputs);

// program.py says what each opcode does with its operands.
enum class Opcode {
  kScalar,
  kJump,
  kLoad,
  kMap,
  kUpdate,
  kReduce,
  kScan,
  kSort,
  kMatmul,
  kGather,
  kScatter,
  // For the following opcodes, `text` is not the name of a function.
  kRequire,
  kPrint,
  kAtomically,
  kOperation,
  kSetFlag,
  kWaitFlag,
  kBarrier
};

struct Instruction {
  Opcode opcode;
  std::string text;  // a function's name, a message, or a line of the source
  Function function;
  std::vector<Operand> operands;
};

// The registers that the machine shares with a program.
enum : Register { kBlock, kBlocks, kVectorElements, kScalarElements };

struct Parameter {
  Register target;
  Type type;
  size_t offset;
};

struct Program {
  explicit Program(const std::string& text);

  std::string stage;
  size_t buffer_bytes, scratch_bytes;
  std::string why_not_final;  // empty if the program comes from the final stage
  std::vector<Lane> registers;
  std::vector<Parameter> parameters;
  std::vector<Instruction> instructions;
};

}  // namespace emulator::kernels
