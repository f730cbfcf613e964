// Chooses the kernels at run time: the widest that this CPU has, unless OUTERBOUND_ISA names others.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "kernels/kernels.h"

namespace outerbound {

// Those that this CPU can run, widest first.
std::vector<std::string> instruction_sets();
std::string instruction_set();
// For tests. Work in progress keeps the kernels that it began with.
void use_instruction_set(const std::string& name);

const KernelTable& kernel_table();

template <class T>
const Kernels<T>& kernels() {
  if constexpr (std::is_same_v<T, float>) {
    return kernel_table().floats;
  } else {
    return kernel_table().doubles;
  }
}

}  // namespace outerbound
