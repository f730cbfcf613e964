// Compiled once per instruction set, with OUTERBOUND_KERNEL_TABLE naming the one exported symbol.
#include "kernels/batch_loops.h"
#include "kernels/bilinear_loops.h"
#include "kernels/gradient_loops.h"
#include "kernels/input_loops.h"
#include "kernels/interval_loops.h"
#include "kernels/polygon_loops.h"
#include "kernels/product_loops.h"
#include "kernels/slack_loops.h"
#include "kernels/sweep_loops.h"

namespace outerbound {
namespace {

template <class T, int Vectors>
constexpr BlockKernels<T> block_kernels() {
  if constexpr (Vectors > kMaxVectors) {
    return {};
  } else {
    return {
        .scatter = product<T, Vectors, kScatter>,
        .gather = product<T, Vectors, kGather>,
        .seed = seed<T, Vectors>,
        .reach_input = reach_input<T, Vectors>,
        .relax = relax<T, Vectors>,
        .relax_both_ends = relax_shared<T, Vectors, true>,
        .add_biases = add_biases<T, Vectors>,
        .concretise = concretise<T, Vectors>,
        .follow = follow<T, Vectors>,
        .minimise = minimise<T, Vectors>,
        .rectify = rectify<T, Vectors>,
        .fill = fill<T, Vectors>,
        .ascend_slopes = ascend_slopes<T, Vectors>,
        .ascend_multipliers = ascend_multipliers<T, Vectors>,
        .ascend_lines = ascend_lines<T, Vectors>,
        .scatter_products = scatter_products<T, Vectors>,
        .gather_products = gather_products<T, Vectors>,
        .ascend_tilts = ascend_tilts<T, Vectors>,
        .keep_slack = keep_slack<T, Vectors>,
    };
  }
}

template <class T, int Vectors>
constexpr BatchKernels<T> batch_kernels() {
  if constexpr (Vectors > kMaxVectors) {
    return {};
  } else {
    return {
        .scatter = product<T, Vectors, kScatter | kIntervals>,
        .gather = product<T, Vectors, kGather | kIntervals>,
        .open = open_sums<T, Vectors>,
        .close = close_sums<T, Vectors>,
        .pull_rectifier = pull_rectifier<T, Vectors>,
    };
  }
}

template <class T>
constexpr Kernels<T> all_kernels() {
  static_assert(kMaxVectors * kLanes<T> <= kMaxLanes);
  return {
      .vector_lanes = kLanes<T>,
      .max_vectors = kMaxVectors,
      .blocks = {block_kernels<T, 1>(), block_kernels<T, 2>(), block_kernels<T, 3>(), block_kernels<T, 4>()},
      .batches = {batch_kernels<T, 2>(), batch_kernels<T, 4>()},
      .rows_to_lanes = rows_to_lanes<T>,
      .interval_product = interval_product<T>,
      .interval_ends = interval_ends<T>,
      .select = select<T>,
      .clamp = clamp<T>,
      .extent_between = enclose<T, T>,
      .gradients = {sum_lanes<T>, outer_product<T>, line_adjoint<T>, interval_adjoint<T>},
  };
}

}  // namespace

extern const KernelTable OUTERBOUND_KERNEL_TABLE;
constinit const KernelTable OUTERBOUND_KERNEL_TABLE = {all_kernels<float>(), all_kernels<double>()};

}  // namespace outerbound
