// Vectors of this instruction set's native width. Like every *_loops.h, only kernels.cpp includes it.
#pragma once

#include <cstddef>
#include <type_traits>

#include "kernels/kernels.h"

#define OUTERBOUND_UNROLL _Pragma("GCC unroll 32")

namespace outerbound {
namespace {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kTileRegisters = 24;
inline constexpr int kMaxVectors = 4;
#else
inline constexpr int kTileRegisters = 12;
inline constexpr int kMaxVectors = 3;
#endif

template <class T>
struct VectorOf {
  using Bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  // NOLINTBEGIN(modernize-use-using): gcc drops these attributes from an alias
  typedef T Type __attribute__((vector_size(kVectorBytes)));
  typedef Bits Mask __attribute__((vector_size(kVectorBytes)));
  // NOLINTEND(modernize-use-using)
};
template <class T>
using Vector = typename VectorOf<T>::Type;
template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
Vector<T> load(const T* from) {
  Vector<T> result;
  __builtin_memcpy(&result, from, sizeof(result));
  return result;
}

template <class T>
void store(T* to, Vector<T> value) {
  __builtin_memcpy(to, &value, sizeof(value));
}

template <class T>
Vector<T> splat(T value) {
  return value - Vector<T>{};
}

template <class T>
Vector<T> absolute(Vector<T> value) {
  using Mask = typename VectorOf<T>::Mask;
  return __builtin_bit_cast(Vector<T>,
                            __builtin_bit_cast(Mask, value) & ~__builtin_bit_cast(Mask, -Vector<T>{}));
}

template <class V>
V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
V smaller(V a, V b) {
  return a < b ? a : b;
}

// Where vector v of a slot starts, in a block that is `Vectors` wide.
template <class T, int Vectors>
std::ptrdiff_t at(std::ptrdiff_t slot, int v) {
  return (slot * Vectors + v) * kLanes<T>;
}

}  // namespace
}  // namespace outerbound
