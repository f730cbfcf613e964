// Vectors of this instruction set's native width. Like every *_loops.h, only kernels.cpp includes it.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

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
using Mask = typename VectorOf<T>::Mask;
template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);
// The least normal number.
template <class T>
inline constexpr T kTinyOf = sizeof(T) == 4 ? __FLT_MIN__ : __DBL_MIN__;

template <class T>
alignas(kVectorBytes) inline constexpr T kZeros[kMaxLanes] = {};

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
  return __builtin_bit_cast(Vector<T>,
                            __builtin_bit_cast(Mask<T>, value) & ~__builtin_bit_cast(Mask<T>, -Vector<T>{}));
}

template <class V>
V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
V smaller(V a, V b) {
  return a < b ? a : b;
}

// 0, 1, 2, ...
template <class T>
Vector<T> counting() {
  Vector<T> result{};
  OUTERBOUND_UNROLL for (int i = 0; i < kLanes<T>; ++i) result[i] = static_cast<T>(i);
  return result;
}

// One bit for each lane of a comparison's result.
template <class M>
unsigned bits_of(M mask) {
  constexpr int kCount = sizeof(M) / sizeof(mask[0]);
#if defined(__AVX512F__)
  const auto whole = __builtin_bit_cast(__m512i, mask);
  return kCount == 16 ? _mm512_movepi32_mask(whole) : _mm512_movepi64_mask(whole);
#elif defined(__AVX2__)
  return kCount == 8 ? _mm256_movemask_ps(__builtin_bit_cast(__m256, mask))
                     : _mm256_movemask_pd(__builtin_bit_cast(__m256d, mask));
#else
  unsigned bits = 0;
  OUTERBOUND_UNROLL for (int i = 0; i < kCount; ++i) bits |= static_cast<unsigned>(mask[i] & 1) << i;
  return bits;
#endif
}

template <class T>
Vector<T> permute(Vector<T> value, Mask<T> lanes) {
#if defined(__clang__)
  Vector<T> result{};
  OUTERBOUND_UNROLL for (int i = 0; i < kLanes<T>; ++i) result[i] = value[lanes[i]];
  return result;
#else
  return __builtin_shuffle(value, lanes);
#endif
}

// a[First], b[First], a[First + 1], b[First + 1], ...
template <class T, int First, std::size_t... Lane>
Vector<T> interleave(Vector<T> a, Vector<T> b, std::index_sequence<Lane...> /*lanes*/) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kLanes<T>)...);
#else
  return __builtin_shuffle(a, b, Mask<T>{(First + Lane / 2 + Lane % 2 * kLanes<T>)...});
#endif
}

// Where vector v of a slot starts, in a block that is `Vectors` wide.
template <class T, int Vectors>
std::ptrdiff_t at(std::ptrdiff_t slot, int v) {
  return (slot * Vectors + v) * kLanes<T>;
}

}  // namespace
}  // namespace outerbound
