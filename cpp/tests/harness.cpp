#include "harness.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <stdexcept>

namespace testing {
namespace {

struct Test {
  const char *file, *name;
  void (*body)();
};

std::vector<Test>& tests() {
  static std::vector<Test> all;
  return all;
}

std::string current_context;
std::atomic<std::size_t> allocation_count = 0;

void* allocate(std::size_t size, std::size_t alignment) {
  allocation_count.fetch_add(1, std::memory_order_relaxed);
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(alignment, alignof(std::max_align_t)), size) != 0)
    throw std::bad_alloc();
  // Fresh pages are zero, which would hide a read of memory that was never written.
  std::memset(memory, 0x7f, size);
  return memory;
}

}  // namespace

bool enlist(const char* file, const char* name, void (*body)()) {
  tests().push_back({file, name, body});
  return true;
}

void fail(const char* file, int line, const char* condition) {
  throw std::runtime_error(std::string(file) + ":" + std::to_string(line) + ": " + condition);
}

void set_context(std::string context) { current_context = std::move(context); }

std::size_t allocations() { return allocation_count; }

}  // namespace testing

void* operator new(std::size_t size) { return testing::allocate(size, 1); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return testing::allocate(size, static_cast<std::size_t>(alignment));
}
// The sorts ask for their buffers this way, and a sanitizer's own version would not match free().
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  testing::allocation_count.fetch_add(1, std::memory_order_relaxed);
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}

int main(int count, char** arguments) {
  const char* const wanted = count > 1 ? arguments[1] : "";
  int passed = 0;
  int failed = 0;
  for (const auto& [file, name, body] : testing::tests()) {
    if (std::strstr(file, wanted) == nullptr && std::strstr(name, wanted) == nullptr) continue;
    try {
      testing::current_context.clear();
      body();
      ++passed;
    } catch (const std::exception& error) {
      std::printf("FAILED %s [%s]\n  %s\n", name, testing::current_context.c_str(), error.what());
      ++failed;
    }
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return passed > 0 && failed == 0 ? 0 : 1;
}
