// Every constant that steers the search. They change how soon an answer comes, and never which one.
#pragma once

#include <array>

#include "attack/pgd.h"
#include "bounds/engine.h"

namespace outerbound {

// How much work goes into one domain of neuron splits.
struct BranchingOptions {
  int root_steps;  // of gradient ascent
  int steps;
  int candidates;  // for the next split, of which each is tried
};

namespace tuning {

// Time is dealt out in slices, in seconds, that double: short ones find easy answers early, and long ones
// waste little on switching.
inline constexpr double kFirstSlice = 0.05;
inline constexpr double kLongestSlice = 4;
// A shorter slice says too little about progress to act on.
inline constexpr double kPatience = 0.3;
// A slice that closes less than this share of the gap between the bound and its goal has stalled.
inline constexpr double kLeastProgress = 0.1;

// Up to so many free inputs, halving them nearly always wins. Neurons are then split only when that is
// slow, and for a small share of each slice's first second.
inline constexpr int kFewInputs = 10;
inline constexpr double kNeuronShareOfFewInputs = 0.25;
// Beyond so many, halving one input changes too little.
inline constexpr int kSomeInputs = 40;
// Halves are many and alike, so their slopes get few steps.
inline constexpr Method kPerHalf{.output_steps = 4};
// A box is clipped where a plane passes the goal by this share of the gap. That costs next to nothing, and
// proves a margin of that size for what was clipped off.
inline constexpr double kClippingMargin = 1e-3;

// Optimising the root's neurons ends at this share of the time left, so that the splits still get some.
inline constexpr double kShareOfRootNeurons = 0.4;

// A second round of sharing out slack takes a third of the domains of one; further rounds only cost time.
inline constexpr int kSlackRounds = 2;
inline constexpr Method kRoot{.neuron_steps = 10, .output_steps = 40, .slack_rounds = kSlackRounds};
// Where slack closes less than this share of the domains' gaps, so many blocks go without it.
inline constexpr double kLeastSlack = 0.03;
inline constexpr int kBlocksWithoutSlack = 15;

inline constexpr BranchingOptions kNeuronSplits{.root_steps = 40, .steps = 10, .candidates = 6};
// Many shallow searches gain more from extra domains than from care over each.
inline constexpr BranchingOptions kTightening{.root_steps = 15, .steps = 3, .candidates = 1};

// Phases are searched in networks of at most so many weights, whose LP has at most so many entries per ReLU.
inline constexpr double kMostPhaseWeights = 1e6;
inline constexpr int kEntriesPerPhase = 24;
// The margin that such a search proves. It is tiny, since its propagation is the sharper for that.
inline constexpr double kPhaseMargin = 1e-6;
// A bound is propagated if it takes this share off its interval, and this share of the interval at the root.
inline constexpr double kLeastNarrowing = 0.05;
inline constexpr double kLeastStep = 1e-4;
// A phase, or an input, counts as known if only this share of its interval is in doubt. The problem is
// combinatorial if the phases leave no more than the second share of the inputs unknown.
inline constexpr double kSliver = 0.02;
inline constexpr double kMostLooseInputs = 0.1;
// Recent conflicts count for more in choosing a phase, and restarts let that take effect.
inline constexpr double kActivityGrowth = 1.05;
inline constexpr double kConflictsPerRestart = 100;

// The first attack is about as dear as crown on a network of so many neurons, and comes first in a larger.
inline constexpr int kFirstAttackSteps = 30;
inline constexpr double kNeuronsOfDearRoot = 2000;
// Over few inputs, random starts and a few steps find most counterexamples.
inline constexpr int kShortAttackSteps = 5;
// Later runs are longer. The longest, which find hidden counterexamples, join in where no proof is near.
inline constexpr int kAttackSteps = 100;
inline constexpr int kLongAttackSteps = 1000;
// Long steps reach corners, short ones narrow valleys, and adaptive ones the exact bottom.
struct AttackVariant {
  StepRule rule;
  double rate;
};
inline constexpr std::array<AttackVariant, 5> kAttackVariants{{{StepRule::kAnnealed, 0.5},
                                                               {StepRule::kAnnealed, 0.2},
                                                               {StepRule::kAdaptive, 1},
                                                               {StepRule::kAnnealed, 0.6},
                                                               {StepRule::kAnnealed, 0.1}}};
// The attacks' share of a slice. Most counterexamples fall early, so it shrinks once slices are long.
inline constexpr double kEarlyAttackShare = 0.15;
inline constexpr double kLateAttackShare = 0.03;
inline constexpr double kLongSlice = 1;
// Where no proof can come, the attacks get most of the time.
inline constexpr double kAttackShareWithoutProof = 3;
// Lines say little about jumps. If a network has them, and its gap is so many times the best value found,
// attacks go first for this share of the time left, or for at most so many seconds.
inline constexpr double kFarFromProof = 4;
inline constexpr double kAttackShareOfJumps = 0.8;
inline constexpr double kLongestAttack = 60;
// With many inputs, every other block starts near the best point: at most this far towards a random one.
inline constexpr double kRefiningReach = 0.3;
// The weakest domains' minimisers are good starts, but neighbouring blocks have much the same ones.
inline constexpr int kBlocksPerMinimiserAttack = 32;
inline constexpr int kMinimiserAttackSteps = 20;

// Tightening restarts the neuron splits. Each round spends more domains on a neuron than the last.
inline constexpr double kFirstDomainsPerNeuron = 25;
inline constexpr double kDomainsPerNeuronGrowth = 8;
// The first round is a gamble, so it must fit into the time left and gets a small share of that. A later
// one follows a success, and is worth starting even if only a third of it fits.
struct TighteningRound {
  double most_wanted, most_given;  // as multiples of the time left
};
inline constexpr TighteningRound kFirstRound{1, 0.25};
inline constexpr TighteningRound kLaterRound{3, 0.7};
// A search with less than this share of the root's gap left is left to finish.
inline constexpr double kNearlyDone = 0.1;
// A round has paid if it gains this share of what the splits before it did.
inline constexpr double kWorthwhileGain = 0.3;
// Later layers will have fewer curved neurons by their turn, so they count for less in sharing out time.
inline constexpr double kLaterLayerWeight = 0.2;

// float32 is given up when this share of the root's looseness is rounding.
inline constexpr double kMostRoundingShare = 0.5;
// A gap of less than so many rounding terms is rounding.
inline constexpr double kRoundingTerms = 4;
// What the enclosures of smooth functions may add to a sweep's own rounding term.
inline constexpr double kLineRounding = 1e-11;
// After so many refused candidates, only better ones are worth a replay.
inline constexpr int kFreeRefusals = 32;

}  // namespace tuning
}  // namespace outerbound
