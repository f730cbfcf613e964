// TEST(name) { CHECK(condition); }. The program runs the tests whose file or name contains its argument.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace testing {

bool enlist(const char* file, const char* name, void (*body)());
[[noreturn]] void fail(const char* file, int line, const char* condition);
// Printed with a failure, such as the seed and the instruction set.
void set_context(std::string context);
// Calls of operator new so far, in the whole process.
std::size_t allocations();

// SplitMix64, so that a seed means the same with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  double uniform(double low, double high) {
    return low + (high - low) * (static_cast<double>(next() >> 11) * 0x1p-53);
  }
  // Both ends included.
  int integer(int low, int high) { return low + static_cast<int>(next() % (high - low + 1)); }
  bool chance(double probability) { return uniform(0, 1) < probability; }
  std::vector<double> uniforms(std::ptrdiff_t count, double low, double high) {
    std::vector<double> values(count);
    for (double& value : values) value = uniform(low, high);
    return values;
  }

 private:
  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  std::uint64_t state_;
};

}  // namespace testing

#define TEST(name)                                                                      \
  void name();                                                                          \
  [[maybe_unused]] const bool name##_enlisted = testing::enlist(__FILE__, #name, name); \
  void name()

#define CHECK(...) ((__VA_ARGS__) ? void() : testing::fail(__FILE__, __LINE__, #__VA_ARGS__))
