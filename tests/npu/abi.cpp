// Calls typed functions through csrc/npu/abi.h. The compiler says where each argument belongs.
#include "abi.h"

#include <cstdio>
#include <tuple>
#include <type_traits>

using ascend_ops::npu::CArguments;

// Differs from place to place, and is negative or has high bits where the type allows.
template <typename Type>
Type ValueAt(size_t place) {
  if constexpr (std::is_same_v<Type, bool>) return place % 2;
  if constexpr (std::is_floating_point_v<Type>) return Type(place) - Type(7.1);
  return Type(0xF123456789ABCDE0 + 0x0101 * place);
}

template <typename... Types>
[[gnu::noipa]] int Callee(Types... values) {
  size_t place = 0;
  return ((values == ValueAt<Types>(place++)) && ...);
}

template <typename Type>
void Add(CArguments& arguments, Type value) {
  if constexpr (std::is_same_v<Type, float>) {
    arguments.AddFloat(value);
  } else if constexpr (std::is_same_v<Type, double>) {
    arguments.AddDouble(value);
  } else {
    arguments.AddInteger(value);
  }
}

// Calls a function of `kCount` parameters, whose types go round `Types`.
template <size_t kCount, typename... Types>
int Arrives() {
  return []<size_t... kPlaces>(std::index_sequence<kPlaces...>) {
    return []<typename... All>(All...) {
      CArguments arguments;
      (Add(arguments, ValueAt<All>(kPlaces)), ...);
      return arguments.Call(reinterpret_cast<void*>(&Callee<All...>));
    }(std::tuple_element_t<kPlaces % sizeof...(Types), std::tuple<Types...>>()...);
  }(std::make_index_sequence<kCount>());
}

int main() {
  const int arrived = Arrives<3, int8_t, float, uint64_t>() +
                      Arrives<20, int8_t, uint16_t, bool, int32_t>() +
                      Arrives<21, float, float, double>() +
                      Arrives<45, double, int64_t, float, uint8_t, int16_t>() +
                      Arrives<CArguments::kMost, uint32_t, int64_t, float>();
  std::printf("%d of 5 arrived\n", arrived);
}
