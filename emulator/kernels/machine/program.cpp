#include "kernels/machine/program.h"

#include <algorithm>
#include <initializer_list>
#include <iomanip>
#include <sstream>

#include "runtime/runtime.h"

namespace emulator::kernels {
namespace {

class Reader {
 public:
  explicit Reader(const std::string& text) : words_(text) { words_.exceptions(std::ios::failbit); }

  int64_t Number() {
    int64_t number;
    words_ >> number;
    return number;
  }

  std::string Word() {
    std::string word;
    words_ >> std::quoted(word);
    return word;
  }

  // `names` are in the order of the enumeration.
  template <typename Enum>
  Enum OneOf(std::initializer_list<const char*> names) {
    const std::string word = Word();
    const auto found = std::ranges::find(names, word);
    Require(found != names.end(), kNotModelled, "the emulator does not model ", word);
    return static_cast<Enum>(found - names.begin());
  }

  // Reads a count, and then that many items.
  template <typename ReadOne>
  auto List(ReadOne read_one) {
    std::vector<decltype(read_one())> items;
    for (int64_t left = Number(); left > 0; --left) items.push_back(read_one());
    return items;
  }

  Register ReadRegister() { return static_cast<Register>(Number()); }

  Type ReadType() {
    return OneOf<Type>({"bit", "i1", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "f16", "bf16",
                        "f32", "f64", "f8E4M3FN", "f8E5M2"});
  }

  Operand ReadOperand() {
    const auto registers = [&] { return List([&] { return ReadRegister(); }); };
    Operand operand{OneOf<Space>({"register", "counting", "global", "buffer", "scratch"}),
                    ReadType(),
                    ReadRegister(),
                    ReadRegister(),
                    ReadRegister(),
                    registers(),
                    registers()};
    Require(operand.sizes.size() <= kMostDims, kNotModelled,
            "the emulator does not model a block of more than ", kMostDims, " dimensions");
    return operand;
  }

  Instruction ReadInstruction() {
    const auto opcode =
        OneOf<Opcode>({"scalar", "jump", "load", "map", "update", "reduce", "scan", "sort",
                       "matmul", "gather", "scatter", "require", "print", "atomically", "operation",
                       "set_flag", "wait_flag", "barrier"});
    const std::string text = Word();
    const auto operands = List([&] { return ReadOperand(); });
    const size_t inputs = operands.size() - (opcode == Opcode::kScalar || opcode == Opcode::kMap);
    return {opcode, text, opcode >= Opcode::kRequire ? nullptr : FindFunction(text, inputs),
            operands};
  }

 private:
  std::istringstream words_;
};

}  // namespace

Program::Program(const std::string& text) {
  Reader reader(text);
  stage = reader.Word();
  buffer_bytes = reader.Number();
  scratch_bytes = reader.Number();
  why_not_final = reader.Word();
  registers = reader.List([&] { return Lane{reader.Number()}; });
  parameters = reader.List([&] {
    return Parameter{reader.ReadRegister(), reader.ReadType(),
                     static_cast<size_t>(reader.Number())};
  });
  instructions = reader.List([&] { return reader.ReadInstruction(); });
}

}  // namespace emulator::kernels
