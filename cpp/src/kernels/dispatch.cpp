#include "kernels/dispatch.h"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cstdlib>

#include "base/error.h"

namespace outerbound {

extern const KernelTable kernels_baseline;
extern const KernelTable kernels_avx2;
extern const KernelTable kernels_avx512;

namespace {

struct InstructionSet {
  std::string name;
  const KernelTable* table;
};

std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> found;
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    found.push_back({"avx512", &kernels_avx512});
  }
  if (avx2) found.push_back({"avx2", &kernels_avx2});
  found.push_back({"sse2", &kernels_baseline});
#elif defined(__aarch64__)
  found.push_back({"neon", &kernels_baseline});
#else
  found.push_back({"generic", &kernels_baseline});
#endif
  return found;
}

const std::vector<InstructionSet>& available() {
  static const std::vector<InstructionSet> sets = detect();
  return sets;
}

const InstructionSet* find(const std::string& asked) {
  std::string name;
  for (const unsigned char letter : asked) {
    if (letter != '-') name += static_cast<char>(std::tolower(letter));
  }
  std::string choices;
  for (const InstructionSet& set : available()) {
    if (set.name == name) return &set;
    choices += (choices.empty() ? "" : ", ") + set.name;
  }
  throw InputError("OUTERBOUND_ISA is '" + asked + "', but this CPU offers " + choices);
}

std::atomic<const InstructionSet*>& current() {
  static std::atomic<const InstructionSet*> set = [] {
    const char* asked =
        std::getenv("OUTERBOUND_ISA");  // NOLINT(concurrency-mt-unsafe): nothing here sets any
    return asked == nullptr || *asked == '\0' ? available().data() : find(asked);
  }();
  return set;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names(available().size());
  std::ranges::transform(available(), names.begin(), &InstructionSet::name);
  return names;
}

std::string instruction_set() { return current().load()->name; }

void use_instruction_set(const std::string& name) { current() = find(name); }

const KernelTable& kernel_table() { return *current().load()->table; }

}  // namespace outerbound
