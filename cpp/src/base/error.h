#pragma once

#include <stdexcept>

namespace outerbound {

// A graph or argument that cannot be used. The message names the cause.
struct InputError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

inline void require(bool condition, const char* message) {
  if (!condition) throw InputError(message);
}

}  // namespace outerbound
