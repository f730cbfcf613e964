#pragma once

#include <cstddef>
#include <new>
#include <vector>

namespace outerbound {

inline constexpr std::size_t kCacheLine = 64;

// Aligns to cache lines and leaves elements uninitialised, so that scratch memory which a sparse
// sample never touches is never committed.
template <class T>
struct ScratchAllocator {
  using value_type = T;
  ScratchAllocator() = default;
  template <class U>
  explicit ScratchAllocator(const ScratchAllocator<U>& /*other*/) {}
  T* allocate(std::size_t count) {
    return static_cast<T*>(::operator new (count * sizeof(T), std::align_val_t{kCacheLine}));
  }
  void deallocate(T* memory, std::size_t /*count*/) {
    ::operator delete (memory, std::align_val_t{kCacheLine});
  }
  template <class U>
  void construct(U* place) {
    ::new (static_cast<void*>(place)) U;
  }
  bool operator==(const ScratchAllocator&) const = default;
};

template <class T>
using Buffer = std::vector<T, ScratchAllocator<T>>;

// Room for `count` elements, whose values are unspecified afterwards. It never shrinks.
template <class T>
T* scratch(Buffer<T>& buffer, std::size_t count) {
  if (buffer.size() < count) {
    buffer.clear();
    buffer.resize(count + count / 4);
  }
  return buffer.data();
}

// The offset of a row in a matrix, which may pass the range of int.
constexpr std::ptrdiff_t offset(std::ptrdiff_t row, std::ptrdiff_t stride) { return row * stride; }

template <class Container>
int count_of(const Container& container) {
  return static_cast<int>(container.size());
}

}  // namespace outerbound
