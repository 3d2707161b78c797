// What a program can compute on each element. Names follow LLVM, and then C's math library.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <type_traits>
#include <utility>

#include "kernels/machine/program.h"
#include "runtime/runtime.h"

namespace emulator::kernels {
namespace {

using Int = int64_t;
using Bits = uint64_t;  // for values that must wrap around, or are unsigned
using Real = double;

template <typename Number>
Number Unpack(const Lane& lane) {
  if constexpr (std::is_same_v<Number, Real>) return lane.real;
  return lane.integer;
}

template <typename Lambda, typename Result, typename... Numbers>
Function Vectorized(Result (Lambda::*)(Numbers...) const) {
  return [](Lane* out, const Lane* const* in, int64_t count) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      const Lane* const inputs[] = {in[kIndex]...};
      for (int64_t i = 0; i < count; ++i) {
        const Result result = Lambda{}(Unpack<Numbers>(inputs[kIndex][i])...);
        if constexpr (std::is_floating_point_v<Result>) {
          out[i].real = result;
        } else {
          out[i].integer = result;
        }
      }
    }(std::index_sequence_for<Numbers...>{});
  };
}

template <typename Lambda, typename Result, typename... Numbers>
size_t InputsOf(Result (Lambda::*)(Numbers...) const) {
  return sizeof...(Numbers);
}

struct Named {
  template <typename Lambda>
  Named(const char* name, Lambda)
      : name(name),
        function(Vectorized(&Lambda::operator())),
        inputs(InputsOf(&Lambda::operator())) {}

  const char* name;
  Function function;
  size_t inputs;
};

// The chips saturate, and turn NaN into 0.
Int ToInteger(Real a, Int lowest, Int highest) {
  return a != a ? 0 : a <= Real(lowest) ? lowest : a >= Real(highest) ? highest : Int(a);
}

// Uses bisection, which is exact enough for any float32 and has no special cases.
Real InverseErfc(Real y) {
  if (!(y > 0 && y < 2)) return y == 0 ? INFINITY : y == 2 ? -INFINITY : NAN;
  Real low = -11, high = 11;
  for (int step = 0; step < 64; ++step) {
    const Real middle = (low + high) / 2;
    (std::erfc(middle) > y ? low : high) = middle;
  }
  return y == 1 ? 0 : low;
}

Real InverseErf(Real y) {
  return std::abs(y) < 1e-5 ? y / std::numbers::inv_sqrtpi / 2 : InverseErfc(1 - y);
}

Real Bessel(int order, Real a) {
  return std::abs(a) < 100 ? std::cyl_bessel_i(order, std::abs(a)) : std::abs(a) * INFINITY;
}

#define OF_ONE(name) {#name, [](Real a) { return ::name(a); }}
#define OF_TWO(name) {#name, [](Real a, Real b) { return ::name(a, b); }}

const Named kFunctions[] = {
    {"same", [](Int a) { return a; }},
    {"second", [](Int, Int b) { return b; }},
    {"select", [](Int condition, Int a, Int b) { return condition ? a : b; }},
    {"swap_if", [](Int old, Int value, Int expected) { return old == expected ? value : old; }},

    {"add", [](Bits a, Bits b) { return a + b; }},
    {"sub", [](Bits a, Bits b) { return a - b; }},
    {"mul", [](Bits a, Bits b) { return a * b; }},
    // A masked-off lane may divide by 0, which must not stop the host.
    {"sdiv", [](Int a, Int b) { return b == 0 ? -1 : b == -1 ? Int(-Bits(a)) : a / b; }},
    {"srem", [](Int a, Int b) { return b == 0 ? a : b == -1 ? 0 : a % b; }},
    {"udiv", [](Bits a, Bits b) { return b == 0 ? ~Bits{0} : a / b; }},
    {"urem", [](Bits a, Bits b) { return b == 0 ? a : a % b; }},
    {"floordiv", [](Int a, Int b) { return b == 0 ? -1 : b == -1 ? Int(-Bits(a)) : a / b - (a % b != 0 && (a < 0) != (b < 0)); }},
    {"smulhi", [](Int a, Int b, Int bits) { return Int(__int128(a) * b >> bits); }},
    {"umulhi", [](Bits a, Bits b, Int bits) { return Bits(static_cast<unsigned __int128>(a) * b >> bits); }},
    {"ipow", [](Bits a, Int b) {
       Bits power = b >= 0 || a == 1 || a == ~Bits{0};
       for (Bits left = b; left; left >>= 1, a *= a) power *= left & 1 ? a : 1;
       return power;
     }},
    {"and", [](Int a, Int b) { return a & b; }},
    {"or", [](Int a, Int b) { return a | b; }},
    {"xor", [](Int a, Int b) { return a ^ b; }},
    {"shl", [](Bits a, Bits b) { return b < 64 ? a << b : 0; }},
    {"lshr", [](Bits a, Bits b) { return b < 64 ? a >> b : 0; }},
    {"ashr", [](Int a, Bits b) { return a >> (b < 64 ? b : 63); }},
    {"smax", [](Int a, Int b) { return a > b ? a : b; }},
    {"smin", [](Int a, Int b) { return a < b ? a : b; }},
    {"umax", [](Bits a, Bits b) { return a > b ? a : b; }},
    {"umin", [](Bits a, Bits b) { return a < b ? a : b; }},
    {"abs", [](Int a) { return a < 0 ? -Bits(a) : Bits(a); }},
    {"ctpop", [](Bits a) { return std::popcount(a); }},
    {"bit_width", [](Bits a) { return std::bit_width(a); }},
    {"ffs", [](Bits a) { return a ? std::countr_zero(a) + 1 : 0; }},

    {"icmp_eq", [](Int a, Int b) { return a == b; }},
    {"icmp_ne", [](Int a, Int b) { return a != b; }},
    {"icmp_slt", [](Int a, Int b) { return a < b; }},
    {"icmp_sle", [](Int a, Int b) { return a <= b; }},
    {"icmp_sgt", [](Int a, Int b) { return a > b; }},
    {"icmp_sge", [](Int a, Int b) { return a >= b; }},
    {"icmp_ult", [](Bits a, Bits b) { return a < b; }},
    {"icmp_ule", [](Bits a, Bits b) { return a <= b; }},
    {"icmp_ugt", [](Bits a, Bits b) { return a > b; }},
    {"icmp_uge", [](Bits a, Bits b) { return a >= b; }},
    {"fcmp_oeq", [](Real a, Real b) { return a == b; }},
    {"fcmp_one", [](Real a, Real b) { return a < b || a > b; }},
    {"fcmp_olt", [](Real a, Real b) { return a < b; }},
    {"fcmp_ole", [](Real a, Real b) { return a <= b; }},
    {"fcmp_ogt", [](Real a, Real b) { return a > b; }},
    {"fcmp_oge", [](Real a, Real b) { return a >= b; }},
    {"fcmp_ord", [](Real a, Real b) { return a == a && b == b; }},
    {"fcmp_ueq", [](Real a, Real b) { return !(a < b || a > b); }},
    {"fcmp_une", [](Real a, Real b) { return a != b; }},
    {"fcmp_ult", [](Real a, Real b) { return !(a >= b); }},
    {"fcmp_ule", [](Real a, Real b) { return !(a > b); }},
    {"fcmp_ugt", [](Real a, Real b) { return !(a <= b); }},
    {"fcmp_uge", [](Real a, Real b) { return !(a < b); }},
    {"fcmp_uno", [](Real a, Real b) { return a != a || b != b; }},

    {"sitofp", [](Int a) { return Real(a); }},
    {"uitofp", [](Bits a) { return Real(a); }},
    {"fptosi", [](Real a, Int lowest, Int highest) { return ToInteger(a, lowest, highest); }},
    // The gap between the neighbours of `a` in a float format.
    {"spacing", [](Real a, Int digits, Int least_exponent) {
       if (a == 0 || !std::isfinite(a)) return 1.0;
       return std::ldexp(1.0, std::max<Int>(std::ilogb(a), least_exponent) - digits);
     }},

    {"fadd", [](Real a, Real b) { return a + b; }},
    {"fsub", [](Real a, Real b) { return a - b; }},
    {"fmul", [](Real a, Real b) { return a * b; }},
    {"fdiv", [](Real a, Real b) { return a / b; }},
    {"fneg", [](Real a) { return -a; }},
    {"fma", [](Real a, Real b, Real c) { return a * b + c; }},
    {"maximum", [](Real a, Real b) { return a > b || a != a ? a : b; }},
    {"minimum", [](Real a, Real b) { return a < b || a != a ? a : b; }},
    {"maxnum", [](Real a, Real b) { return a > b || b != b ? a : b; }},
    {"minnum", [](Real a, Real b) { return a < b || b != b ? a : b; }},
    {"relu", [](Real a) { return a < 0 ? 0 : a; }},
    {"saturate", [](Real a) { return a > 1 ? 1 : a > 0 ? a : 0; }},
    {"reciprocal", [](Real a) { return 1 / a; }},
    {"rsqrt", [](Real a) { return 1 / std::sqrt(a); }},
    {"rcbrt", [](Real a) { return 1 / std::cbrt(a); }},
    {"rhypot", [](Real a, Real b) { return 1 / std::hypot(a, b); }},
    {"sinpi", [](Real a) { return std::sin(std::fmod(a, 2) * std::numbers::pi); }},
    {"cospi", [](Real a) { return std::cos(std::fmod(a, 2) * std::numbers::pi); }},
    {"erfinv", [](Real a) { return InverseErf(a); }},
    {"erfcinv", [](Real a) { return InverseErfc(a); }},
    {"erfcx", [](Real a) {
       return a < 25 ? std::exp(a * a) * std::erfc(a) : std::numbers::inv_sqrtpi / (a + 0.5 / (a + 1 / a));
     }},
    {"normcdf", [](Real a) { return std::erfc(-a / std::numbers::sqrt2) / 2; }},
    {"normcdfinv", [](Real a) { return -std::numbers::sqrt2 * InverseErfc(2 * a); }},
    {"cyl_bessel_i0", [](Real a) { return Bessel(0, a); }},
    {"cyl_bessel_i1", [](Real a) { return std::copysign(Bessel(1, a), a); }},
    {"nextafter", [](Real a, Real b) { return std::nextafter(float(a), float(b)); }},
    {"ldexp", [](Real a, Int b) { return std::ldexp(a, int(b)); }},
    {"jn", [](Int n, Real a) { return ::jn(int(n), a); }},
    {"yn", [](Int n, Real a) { return ::yn(int(n), a); }},
    {"ilogb", [](Real a) { return std::ilogb(a); }},
    {"isnan", [](Real a) { return a != a; }},
    {"isinf", [](Real a) { return std::isinf(a); }},
    {"finite", [](Real a) { return std::isfinite(a); }},
    {"signbit", [](Real a) { return std::signbit(a); }},
    OF_ONE(fabs), OF_ONE(floor), OF_ONE(ceil), OF_ONE(trunc), OF_ONE(round), OF_ONE(rint),
    OF_ONE(sqrt), OF_ONE(cbrt), OF_ONE(exp), OF_ONE(exp2), OF_ONE(exp10), OF_ONE(expm1),
    OF_ONE(log), OF_ONE(log2), OF_ONE(log10), OF_ONE(log1p), OF_ONE(logb),
    OF_ONE(sin), OF_ONE(cos), OF_ONE(tan), OF_ONE(asin), OF_ONE(acos), OF_ONE(atan),
    OF_ONE(sinh), OF_ONE(cosh), OF_ONE(tanh), OF_ONE(asinh), OF_ONE(acosh), OF_ONE(atanh),
    OF_ONE(erf), OF_ONE(erfc), OF_ONE(lgamma), OF_ONE(tgamma),
    OF_ONE(j0), OF_ONE(j1), OF_ONE(y0), OF_ONE(y1),
    OF_TWO(pow), OF_TWO(atan2), OF_TWO(hypot), OF_TWO(fmod), OF_TWO(remainder), OF_TWO(fdim),
    OF_TWO(copysign),
};

}  // namespace

Function FindFunction(const std::string& name, size_t inputs) {
  const auto found = std::ranges::find(kFunctions, name, &Named::name);
  Require(found != std::end(kFunctions) && found->inputs <= inputs, kNotModelled,
          "the emulator does not model the function ", name);
  return found->function;
}

}  // namespace emulator::kernels
