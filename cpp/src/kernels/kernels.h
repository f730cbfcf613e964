// The inner loops, as a table per instruction set.
//
// A block of rows is stored neuron by neuron, with one row in each SIMD lane: element (slot, lane)
// is at slot * lanes + lane. Weights are then broadcast one at a time, so skipping a dead neuron
// costs nothing and no matrix is ever packed. Only plain data crosses this header, because an inline
// function compiled for AVX-512 could be handed to baseline code by the linker.
#pragma once

#include <cstddef>
#include <cstdint>

namespace outerbound {

inline constexpr int kMaxLanes = 64;
// The sums that make up a bound move to double precision after this many neurons.
inline constexpr int kNeuronsPerPartialSum = 16;

// Inputs [begin, end) meet consecutive columns of a stencil's matrix, from `column` on.
struct Run {
  int begin, end, column;
};

// `height` consecutive outputs that read the same runs, through the matrix that starts at `column`.
struct Stencil {
  int column, first_run;
};

// A linear map as stencils: one for a dense layer, one per position for a convolution.
// Weight (row, column) of a stencil is at stencil.column * height + row * width + column, and in the
// transposed copy at (stencil.column + column) * padded_height + row.
struct Pattern {
  int height, padded_height, width, stencil_count;
  const Stencil* stencils;  // and one more, which ends the last stencil's runs
  const Run* runs;
};

// A layer's neurons that are not dead, each in a slot.
struct Live {
  const int* neuron;      // by slot, and readable for kMaxLanes more
  const int* rank;        // by neuron: how many before it are live
  bool in_place = false;  // a block holds them by neuron instead of by slot, which `reached` cannot follow
};

// The neurons on which a block of rows may be non-zero, ascending.
struct Support {
  int count;
  const int* neuron;
  const int* slot;
};

template <class T>
struct Lines {
  T lower_slope, upper_slope, lower_intercept, upper_intercept;
};

// Points that enclose a neuron's function from below, or its negative for the upper side: a line with a slope
// from `least` to `most` is rigorous if it passes under all of them.
inline constexpr int kCorners = 8;
template <class T>
struct Polygon {
  T least = 0, most = 0;
  T z[kCorners] = {}, x[kCorners] = {};
};

// |x - centre| <= radius and |x| <= magnitude. `reach` is the radius, plus what a sweep may lose in summing.
template <class T>
struct Extent {
  T centre, radius, magnitude, reach;
};

// What differs from row to row at a layer's curved neurons, each as (curved index, lane).
// A null pointer means that all rows share the domain's value.
template <class T>
struct LaneLines {
  T* lower_slope = nullptr;
  T* upper_slope = nullptr;  // with both intercepts
  T* lower_intercept = nullptr;
  T* upper_intercept = nullptr;
  // Where a row has split z to [split_lower, split_upper], it adds multiplier * (z - the end on that side),
  // which is never positive there. `stride` is the size of the multiplier's steps, and 0 without a split.
  T* multiplier = nullptr;
  T* split_lower = nullptr;
  T* split_upper = nullptr;
  T* stride = nullptr;
  // In a layer of products, as (product, lane); see bilinear_loops.h.
  T* tilts = nullptr;
};

template <class T>
struct Product {
  Pattern pattern;
  const T* weights;
  Support rows;  // of the outputs
  T* outputs;
  Live live;  // of the inputs
  T* inputs;
  std::uint64_t* reached;  // if not null, scatter sets the bit of each input slot that it adds to
};

// The first product of a block of ends, each of which is one row of the matrix or its negative.
template <class T>
struct Seeding {
  Pattern pattern;
  const T* transposed;
  int count;
  const int* ends;  // by lane, ascending: twice the neuron, plus one for the negative
  Live live;
  T* inputs;
  std::uint64_t* reached;
};

// The inputs that the same stencils read. Their weights are a matrix, with a row for each reading output.
struct InputGroup {
  int first_input, first_run;
  std::int64_t weights;
};

// A linear map, seen from its inputs.
struct InputTable {
  int height;
  const InputGroup* groups;  // and one more, which ends the last group's inputs and runs
  const int* inputs;
  const Run* runs;               // of stencils, which meet `height` rows of a group's matrix each
  const int *first_read, *read;  // by stencil, the groups that it reads
};

// By lane, sums of nu * centre and of |nu| * radius.
struct BoxTotals {
  double centres[kMaxLanes], radii[kMaxLanes];
};

// By lane, sums of lambda * bias, of nu * intercept for the row and for its negative, and of rounding errors.
struct LineTotals {
  double biases[kMaxLanes], intercepts[kMaxLanes], mirrored[kMaxLanes], errors[kMaxLanes];
};

template <class T>
struct InputStep {
  InputTable table;
  const T* weights;
  Support rows;  // not empty
  const T* outputs;
  const Extent<T>* extents;
  BoxTotals* totals;
  // Unless null, the coefficients of the inputs that are reached, and a list of those inputs.
  T* coefficients;
  int* kept;
  // Scratch, by stencil and then by group, each with one to spare, and by a group's run.
  int *begins, *listed;
  std::uint8_t* is_listed;  // zero before and after
  Run* readers;
};

// One side of a layer of products.
template <class T>
struct Factor {
  const int* neuron;         // by product
  const Extent<T>* extents;  // by neuron: the box over which the planes are drawn
  Live live;
  T* block;  // coefficients in the backward sweep, and values in the adjoint
  std::uint64_t* reached;
};

// A neuron's sums of c_x c_y and of r_x r_y.
template <class T>
struct Remainder {
  T centres, radii;
};

template <class T>
struct Products {
  int length;
  Support rows;
  const T* coefficients;
  const Remainder<T>* remainders;  // by neuron
  Factor<T> left, right;
  T* tilts;  // or null, for the planes through the centres
};

template <class T>
struct IntervalProduct {
  Pattern pattern;
  const T* transposed;
  Live live;
  const Extent<T>* inputs;
  T *centre, *radius, *magnitude, *terms;  // added to; padded by a cache line
};

template <class T>
struct IntervalEnds {
  int count;
  const T *centre, *radius, *magnitude, *terms, *bias, *bias_noise;
  T relative_noise, sum_noise, addend_noise, noise_per_term, shared_noise, noise_growth;
  T unit, sweep_gamma, bias_gamma;
  bool intersect;
  T *lower, *upper, *error;
};

// The neurons whose upper end is above `above`, and whose interval leaves [least, most] unless that is empty.
template <class T>
struct Selection {
  int count;
  const T *lower, *upper;
  T above = static_cast<T>(__builtin_nan("")), least = 1, most = 0;  // which leave nothing out
  int* neuron;                                                       // ascending
  int* rank;  // by neuron, how many before it are listed; or null
};

// The extents of the live neurons' z, clamped to [least, most], and the slots where that changes z.
template <class T>
struct Clamping {
  int live;
  const int* neuron;
  const T *lower, *upper;
  T least, most, sum_gamma;
  Extent<T>* extents;
  int* bent;
};

template <class T>
struct Clamped {
  int bent;
  T largest_z, largest_x;
};

// From columns [first, first + count) of one vector's worth of rows, to the lanes of a block.
template <class T>
struct Transposition {
  const void* const* rows;
  bool rows_are_double;
  int first, count;
  T* block;
  int lanes;
  bool averages = false;  // with what the block holds
};

// By sample of a batch, sums over a layer: of all that went into it, and of its extents' two measures.
template <class T>
struct BatchTotals {
  T size[kMaxLanes], magnitudes[kMaxLanes], radii[kMaxLanes];
};

// A batch's sums start from the bias, and from the errors that no weight carries.
template <class T>
struct Opening {
  int count;
  const T *bias, *bias_noise;
  T bias_gamma, growth;
  const T* shared_noise;  // by sample
  T* sums;
};

// From the sums of neurons [first, first + count) to the extents of x = max(z, floor), whose radii grow by
// `widening` times their magnitude. A neuron that is dead in every sample takes no slot.
template <class T>
struct Closing {
  int first, count;
  const T* sums;
  bool sums_are_ends;
  T floor, widening;
  T* ends;  // of z, by neuron; or null
  T* extents;
  int *neuron, *rank;
  BatchTotals<T>* totals;
};

// The neurons of a layer at which a sweep meets lines. `curved` gives each slot's index among the curved
// neurons, or -1.
template <class T>
struct Crossing {
  Support support;
  const Lines<T>* lines;
  const int* curved;
  LaneLines<T> lanes;
  T* nu;  // kept for the curved neurons, if not null
};

template <class T>
struct Ascent {
  Support support;
  const int* curved;
  const T *nu, *z;
  T *mean, *peak;  // of past gradients
  T rate, momentum, decay;
};

// A plane rises by `rise` across input i. `place` is 2 i if it does so towards the upper end, else 2 i + 1.
struct SlackEntry {
  int place;
  float rise;
};

// One of the two pieces of a neuron's slack: `least`, plus `scale` times an even number of entries.
template <class T>
struct SlackPiece {
  const SlackEntry* entries;
  int count;
  T scale, least;
};

template <class T>
struct Slack {
  SlackPiece<T> pieces[2];
  const T* nu;      // by lane
  const T* stride;  // likewise, or null; a lane that has split the neuron has no slack there
};

template <class T>
struct SlackStep {
  int count;
  const Slack<T>* slacks;
  Support inputs;
  const T *coefficients, *widths;
  int rounds;
  T shrink, least_demand;  // which cover rounding and underflow
  T *shares, *demands;     // as (place, lane)
  T* asked;                // as (slack, piece, lane)
  T* kept;                 // the result, as (slack, lane)
};

// Arrays of a block, and each lane's share in the loss.
template <class T>
struct SharedBlock {
  Support support;
  int lanes;
  const T *shares, *coefficients;
};

// Gradients by weights are laid out like the transposed weights. Without shares, the lanes are samples.
template <class T>
struct OuterProduct {
  Pattern pattern;
  SharedBlock<T> rows;
  Live live;
  const T* inputs;
  T* gradient;
  const T* signs = nullptr;  // if they are centres and radii: the weights, for the radii's signs
};

// The interval step in reverse. The arrays by neuron are padded by a cache line.
template <class T>
struct IntervalAdjoint {
  Pattern pattern;
  const T *weights, *transposed;
  int count;
  const int* neuron;  // the outputs that have a gradient, ascending
  const T *by_centre, *by_radius;
  Live live;
  const Extent<T>* inputs;
  T* gradient;
  T *by_input_centre, *by_input_radius;  // by neuron, or null
};

// The gradient by a curved neuron's lines has their shape.
template <class T>
struct LineAdjoint {
  SharedBlock<T> nu;  // (curved index, lane), like z
  const int* curved;
  const T* z;
  Lines<T>* gradient;  // by curved index
};

// All of these add to their results.
template <class T>
struct GradientKernels {
  // By neuron, the shared sum of the coefficients, and unless null, minus that of their sizes.
  void (*sum_lanes)(const SharedBlock<T>&, T* sums, T* negated_sizes);
  void (*outer_product)(const OuterProduct<T>&);
  void (*line_adjoint)(const LineAdjoint<T>&);
  void (*interval_adjoint)(const IntervalAdjoint<T>&);
};

// The kernels for blocks of one width.
template <class T>
struct BlockKernels {
  // inputs += W^T outputs, and outputs += W inputs.
  void (*scatter)(const Product<T>&);
  void (*gather)(const Product<T>&);
  // Like scatter, without multiplying by zeros.
  void (*seed)(const Seeding<T>&);
  // Like scatter and then concretise. It returns how many inputs it kept.
  int (*reach_input)(const InputStep<T>&);
  // Turns nu into lambda in place, and adds the intercepts; the second is for parallel lines, and both ends.
  void (*relax)(const Crossing<T>&, T* coefficients, LineTotals*);
  void (*relax_both_ends)(const Crossing<T>&, T* coefficients, LineTotals*);
  void (*add_biases)(Support, const T* bias, const T* error, const T* coefficients, LineTotals*);
  // Adds what gives each row's extremes over a box, and with `wipes` leaves the coefficients zero.
  void (*concretise)(Support, const Extent<T>*, T* coefficients, bool wipes, BoxTotals*);
  // The adjoints of relax and concretise: z becomes x on the line that each row chose; the box's minimiser.
  void (*follow)(const Crossing<T>&, T* values, T* curved_z);
  void (*minimise)(Support, const Extent<T>*, const T* coefficients, T* values);
  // Replaces z by max(z, 0) in neurons [first, last), stores the derivatives unless null, and goes on listing
  // the neurons that are not zero in every lane.
  void (*rectify)(int first, int last, T* values, T* derivatives, int* neuron, int* rank);
  // Sets each neuron's lanes to its bias, or to zero if that is null.
  void (*fill)(Support, const T* bias, T* values);
  // One step of Adamax on lower slopes in [0, 1], and on multipliers.
  void (*ascend_slopes)(const Ascent<T>&, const LaneLines<T>&);
  void (*ascend_multipliers)(const Ascent<T>&, const LaneLines<T>&);
  // Likewise on both lines of any activation, given each neuron's two polygons.
  void (*ascend_lines)(const Ascent<T>&, const LaneLines<T>&, const Polygon<T>*);
  // Both sweeps through a layer of products, and a step on its tilts.
  void (*scatter_products)(const Products<T>&, double* value);
  void (*gather_products)(const Products<T>&, T* values);
  void (*ascend_tilts)(const Ascent<T>&, const Products<T>&);
  void (*keep_slack)(const SlackStep<T>&);
};

// The kernels for batches of one width; see batch_loops.h.
template <class T>
struct BatchKernels {
  // The centres meet the weights, and the radii their sizes.
  void (*scatter)(const Product<T>&);
  void (*gather)(const Product<T>&);
  void (*open)(const Opening<T>&);
  void (*close)(const Closing<T>&);
  void (*pull_rectifier)(Support, const T* ends, T* gradients);
};

template <class T>
struct Kernels {
  int vector_lanes, max_vectors;
  BlockKernels<T> blocks[4];   // by vectors - 1
  BatchKernels<T> batches[2];  // by vectors / 2 - 1
  void (*rows_to_lanes)(const Transposition<T>&);
  void (*interval_product)(const IntervalProduct<T>&);
  // Returns the share of the intervals' widths that is due to rounding.
  double (*interval_ends)(const IntervalEnds<T>&);
  // Returns how many it listed. Its arrays are padded by a cache line.
  int (*select)(const Selection<T>&);
  Clamped<T> (*clamp)(const Clamping<T>&);
  Extent<T> (*extent_between)(T lower, T upper, T sum_gamma);
  GradientKernels<T> gradients;
};

struct KernelTable {
  Kernels<float> floats;
  Kernels<double> doubles;
};

}  // namespace outerbound
