#include "search/box_log.h"

#include <algorithm>
#include <utility>

namespace outerbound {

std::string take_steps(BoxProof& root) {
  std::string steps;
  for (std::vector<BoxProof*> waiting{&root}; !waiting.empty();) {
    BoxProof& box = *waiting.back();
    waiting.pop_back();
    steps += std::exchange(box.steps, {});
    for (int half = count_of(box.halves) - 1; half >= 0; --half) waiting.push_back(&box.halves[half]);
  }
  return steps;
}

void BoxLog::begin(BoxProof* proof) {
  if (!duals_) return;
  proof_ = proof;
  duals_->clear();
  closed_.clear();
  clippings_.clear();
  plane_rows_.clear();
}

void BoxLog::close_by_row(int clause, int row) {
  if (duals_) closed_.emplace_back(clause, search_.closing_dual(*duals_, clause, row));
}

DualPoint* BoxLog::close_by_dual(int clause) {
  return duals_ ? &closed_.emplace_back(clause, DualPoint{}).second : nullptr;
}

void BoxLog::clip(int clause, std::span<const int> rows, std::span<const double> shares, bool closes) {
  if (!duals_) return;
  if (clippings_.empty() || clippings_.back().clause != clause) clippings_.push_back({clause});
  Clipping& clipping = clippings_.back();
  clipping.closes = closes;
  ++clipping.mixes;
  for (const int row : search_.problem.clauses[clause]) {
    const auto found = std::ranges::find(rows, row);
    clipping.weights.push_back(found != rows.end() ? shares[found - rows.begin()] : 0);
    if (clipping.weights.back() > 0 && std::ranges::count(plane_rows_, row) == 0) plane_rows_.push_back(row);
  }
}

void BoxLog::write_bounds() {
  writer_.lemmas(*duals_);
  std::vector<Claim> claims;
  claims.reserve(closed_.size() + plane_rows_.size());
  for (const auto& [clause, dual] : closed_) claims.push_back({clause, {&dual, 1}});
  writer_.refute(claims);
  claims.clear();
  for (const int row : plane_rows_) claims.push_back({row, {&duals_->planes[row], 1}});
  if (!clippings_.empty()) writer_.clip(claims, clippings_);
}

void BoxLog::keep_steps() {
  proof_->steps = writer_.take();
  search_.spend(128.0 + count_of(proof_->steps));
}

void BoxLog::end() {
  if (!duals_) return;
  write_bounds();
  writer_.end();
  keep_steps();
}

std::array<BoxProof*, 2> BoxLog::split(int input, double value) {
  if (!duals_) return {};
  write_bounds();
  writer_.split(input, value);
  keep_steps();
  proof_->halves.resize(2);
  return {&proof_->halves.front(), &proof_->halves.back()};
}

}  // namespace outerbound
