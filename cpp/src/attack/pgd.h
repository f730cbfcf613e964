// Projected gradient ascent, for every attack. Each SIMD lane of the evaluator works on one sample,
// and takes the next when that is finished. Lanes never mix, so results depend on no grouping.
//
// The network runs in plain float32. A caller that reports a point must replay it.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "attack/objective.h"
#include "base/control.h"
#include "bounds/region.h"
#include "graph/graph.h"

namespace outerbound {

// Turns latents (point, latent) into inputs (point, input), and returns its transposed derivative there,
// which turns gradients by the input into gradients by the latent. Threads call it at the same time.
using Pullback = std::function<void(const float* by_input, float* by_latent)>;
using LatentMap =
    std::function<Pullback(std::span<const std::int64_t> samples, const float* latents, float* inputs)>;

enum class StepRule : std::uint8_t {
  kAdaptive,  // shortens the step after each one that fails, and so ends on a summit within few steps
  kAnnealed,  // shortens it on a schedule, with momentum, and so crosses kinks and plateaus
};

struct AttackOptions {
  int steps = 10;            // of each run. One step from the centre is FGSM
  int restarts = 0;          // further runs, from random points
  bool random_start = true;  // of the first run, which otherwise starts at the centre
  bool stop_at_goal = false;
  // Runs crown first, to skip what it rules out, rank the guards and start a run at its minimiser.
  bool guided = false;
  std::uint64_t seed = 0;
  int threads = 1;
  double seconds = kInfinity;  // after which every sample keeps its best point so far
  double bytes = 2e9;          // for the threads' blocks of points, though one block always runs
  StepRule rule = StepRule::kAdaptive;
  double rate = 1;      // of a run's first step, where 1 leads from the centre to the boundary
  bool chords = false;  // whether steps through a box also follow those of attack/chords.h
};

struct AttackJob {
  const std::int64_t* indices = nullptr;  // seed each sample; null for 0, 1, 2, ...
  LatentMap map;                          // empty if the regions hold the network's inputs
  // Each sample's best point. It lies in the region exactly, and is a float32 if the region's numbers are.
  double* points = nullptr;
  double* merits = nullptr;  // optional; minus infinity where no point was tried
  // If not 0, so many samples share the first region, and each starts from its entry of `points`.
  int starts = 0;
  // Optional. Sees each point that is its sample's best so far, and returns whether to end the whole attack.
  std::function<bool(std::int64_t sample, std::span<const double> point, double merit)> watch;
};

void attack_all(const Graph& graph, const Weights<float>& weights, const Regions& regions,
                const Objective& objective, const AttackOptions& options, Control& control,
                const AttackJob& job);

}  // namespace outerbound
