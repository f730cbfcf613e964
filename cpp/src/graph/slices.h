// Products in slices that write to different memory. Every sum keeps its order, so the slices change nothing.
#pragma once

#include <vector>

#include "kernels/kernels.h"

namespace outerbound {

// The entries of a linear map whose input, or whose column counted through all stencils, is in [first, last).
class Slice {
 public:
  enum class By : bool { kInput, kColumn };

  Slice(const Pattern& whole, By by, int first, int last);
  Pattern pattern() const;

 private:
  Pattern whole_;
  std::vector<Stencil> stencils_;
  std::vector<Run> runs_;
};

// These run a kernel on the threads at hand; see base/helpers.h.
template <class T>
void gather_in_slices(void (*gather)(const Product<T>&), const Product<T>& whole);
template <class T>
void scatter_in_slices(void (*scatter)(const Product<T>&), const Product<T>& whole, int inputs);

}  // namespace outerbound
