// The steps of a proof, in the format of docs/proofs.md.
#pragma once

#include <memory>
#include <string>

#include "bounds/dual_points.h"

namespace outerbound {

// By layer and neuron, the number under which a proof knows a ReLU. Other layers have none.
using NeuronNames = std::vector<std::vector<int>>;

// One domain of neuron splits, with the best dual point of its own.
struct SplitTree {
  DualPoint dual;
  Neuron split{};
  std::array<std::unique_ptr<SplitTree>, 2> halves;  // inactive and active

  // Takes the dual points of the largest domains whose bound is at least `level`.
  Leaves take_leaves(double level);
};

// About what it takes in memory, which is more than in a file.
double bytes_of(const DualPoint& dual);

// An end, a clause or a row, with the leaves that bound it.
struct Claim {
  int target;
  std::span<const DualPoint> leaves;
};

// How the planes under one clause's rows shrank the box.
struct Clipping {
  int clause = 0;
  bool closes = false;
  int mixes = 0;
  std::vector<double> weights;  // as (mix, row of the clause)
};

class ProofWriter {
 public:
  explicit ProofWriter(const NeuronNames& names);

  // `later` are the claims that will rest on these lemmas, where their lines may be older, and `lines` those
  // of any others.
  void lemmas(const DualLog& log, std::span<const Claim> later = {}, const SharedLines* lines = nullptr);
  void refute(std::span<const Claim> clauses);
  void clip(std::span<const Claim> planes, std::span<const Clipping> clippings);
  void split(int input, double value);
  void end();
  // The steps since the last call.
  std::string take();

 private:
  struct Group {
    const SharedLines* lines;
    std::vector<Claim> claims;
  };

  static std::vector<Group> grouped(std::span<const Claim> claims);
  void mark_uses(const SharedLines* lines, bool with_slack);
  void mark_uses(std::span<const Group> groups);
  void blocks(std::span<const Group> groups);
  void duals(const Group& group);
  std::uint32_t name(Neuron neuron) const { return names_[neuron.layer][neuron.index]; }
  char* room(std::size_t bytes);
  template <class Number>
  void put(Number number);
  template <class Number, class Fill>
  void array(Fill fill);

  const NeuronNames& names_;
  std::string out_;
  std::size_t size_ = 0;                         // of the part of it that is written
  std::vector<std::vector<std::uint8_t>> uses_;  // by layer and neuron
  std::vector<Claim> claims_;
};

}  // namespace outerbound
