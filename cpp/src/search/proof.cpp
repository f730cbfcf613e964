#include "search/proof.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>
#include <utility>

namespace outerbound {
namespace {

static_assert(std::endian::native == std::endian::little);

enum Mode : std::uint8_t { kZero, kShared, kOwn, kWithSlack = 4 };
enum Use : std::uint8_t { kHasLines = 1, kHasSlack = 2 };

void collect(SplitTree& tree, double level, std::vector<DualPoint::Phase>& path, Leaves& leaves) {
  if (tree.dual.bound >= level) {
    tree.dual.path = path;
    leaves.push_back(std::move(tree.dual));
    return;
  }
  for (const bool active : {false, true}) {
    path.push_back({tree.split, active});
    if (const auto& half = tree.halves[static_cast<int>(active)]) collect(*half, level, path, leaves);
    path.pop_back();
  }
}

const SharedLines* lines_of(std::span<const DualPoint> leaves) {
  for (const DualPoint& leaf : leaves) {
    if (leaf.lines) return leaf.lines.get();
  }
  return nullptr;
}

bool are_equal(const SharedLines* a, const SharedLines* b) {
  const auto key = [](const SharedLines::Entry& entry) {
    return std::tie(entry.neuron.layer, entry.neuron.index, entry.upper_slope, entry.lower_slope,
                    entry.has_slack);
  };
  return a != nullptr && b != nullptr && std::ranges::equal(a->entries, b->entries, {}, key, key);
}

bool counts_slack(std::span<const Claim> claims) {
  return std::ranges::any_of(
      claims, [](const Claim& claim) { return std::ranges::any_of(claim.leaves, &DualPoint::counts_slack); });
}

bool shows_dead(const Leaves& upper) {
  return !upper.empty() && std::ranges::all_of(upper, [](const DualPoint& leaf) { return leaf.bound >= 0; });
}

}  // namespace

Leaves SplitTree::take_leaves(double level) {
  Leaves leaves;
  std::vector<DualPoint::Phase> path;
  collect(*this, level, path, leaves);
  return leaves;
}

double bytes_of(const DualPoint& dual) {
  return 256.0 + count_of(dual.lower_slopes) + 16.0 * count_of(dual.multipliers) +
         8.0 * count_of(dual.weights) + 12.0 * count_of(dual.path);
}

ProofWriter::ProofWriter(const NeuronNames& names) : names_(names) {
  for (const std::vector<int>& layer : names) uses_.emplace_back(layer.size());
}

std::string ProofWriter::take() { return out_.substr(0, std::exchange(size_, 0)); }

void ProofWriter::mark_uses(const SharedLines* lines, bool with_slack) {
  if (lines == nullptr) return;
  for (const SharedLines::Entry& entry : lines->entries)
    uses_[entry.neuron.layer][entry.neuron.index] |=
        kHasLines | (with_slack && entry.has_slack ? kHasSlack : 0);
}

void ProofWriter::mark_uses(std::span<const Group> groups) {
  for (const Group& group : groups) mark_uses(group.lines, counts_slack(group.claims));
}

// Only later layers use a lemma, so those are chosen first. Of a dead neuron, nothing needs the lower end
// unless it has lines there.
void ProofWriter::lemmas(const DualLog& log, std::span<const Claim> later, const SharedLines* lines) {
  std::vector<std::vector<Group>> ends(log.ends.size());
  std::vector<std::vector<Group>> planes(log.ends.size());
  for (std::vector<std::uint8_t>& uses : uses_) std::ranges::fill(uses, 0);
  mark_uses(grouped(later));
  mark_uses(lines, true);
  for (int k = count_of(ends) - 1; k > 0; --k) {
    const auto target = [&](int end) {
      return 2 * names_[k][neuron_of(end)] + static_cast<int>(is_upper(end));
    };
    claims_.clear();
    for (int end = 0; end < count_of(log.ends[k]); ++end) {
      const int j = neuron_of(end);
      if (log.ends[k][end].empty()) continue;
      if (!is_upper(end) && uses_[k][j] == 0 && shows_dead(log.ends[k][upper_end(j)])) continue;
      claims_.push_back({target(end), log.ends[k][end]});
    }
    mark_uses(ends[k] = grouped(claims_));
    claims_.clear();
    for (int end = 0; end < count_of(log.end_planes[k]); ++end) {
      if ((uses_[k][neuron_of(end)] & kHasSlack) != 0)
        claims_.push_back({target(end), {&log.end_planes[k][end], 1}});
    }
    mark_uses(planes[k] = grouped(claims_));
  }
  for (int k = 1; k < count_of(ends); ++k) {
    for (const Group& group : ends[k]) {
      put('N');
      duals(group);
    }
    if (planes[k].empty()) continue;
    put('P');
    blocks(planes[k]);
  }
}

void ProofWriter::blocks(std::span<const Group> groups) {
  put<std::uint32_t>(groups.size());
  for (const Group& group : groups) duals(group);
}

void ProofWriter::refute(std::span<const Claim> clauses) {
  for (const Group& group : grouped(clauses)) {
    put('R');
    duals(group);
  }
}

void ProofWriter::clip(std::span<const Claim> planes, std::span<const Clipping> clippings) {
  put('C');
  blocks(grouped(planes));
  const auto each = [&](auto action) { return [&, action] { std::ranges::for_each(clippings, action); }; };
  array<std::uint32_t>(each([&](const Clipping& one) { put<std::uint32_t>(one.clause); }));
  array<std::uint8_t>(each([&](const Clipping& one) { put<std::uint8_t>(one.closes ? 1 : 0); }));
  array<std::uint32_t>(each([&](const Clipping& one) { put<std::uint32_t>(one.mixes); }));
  array<double>(each([&](const Clipping& one) {
    for (const double weight : one.weights) put(weight);
  }));
}

void ProofWriter::split(int input, double value) {
  put('S');
  put<std::uint32_t>(input);
  array<double>([&] { put(value); });
}

void ProofWriter::end() { put('E'); }

// A record has one set of lines. The blocks of a dense layer have equal ones.
std::vector<ProofWriter::Group> ProofWriter::grouped(std::span<const Claim> claims) {
  std::vector<Group> groups;
  std::vector<std::pair<const SharedLines*, std::size_t>> places;
  for (const Claim& claim : claims) {
    const SharedLines* const lines = lines_of(claim.leaves);
    auto place = std::find_if(places.rbegin(), places.rend(), [&](auto seen) { return seen.first == lines; });
    if (place == places.rend()) {
      const auto same =
          std::ranges::find_if(groups, [&](const Group& g) { return are_equal(g.lines, lines); });
      places.emplace_back(lines, same - groups.begin());
      if (same == groups.end())
        groups.emplace_back(Group{lines}).claims.reserve(std::min<std::size_t>(claims.size(), 128));
      place = places.rbegin();
    }
    groups[place->second].claims.push_back(claim);
  }
  return groups;
}

void ProofWriter::duals(const Group& group) {
  using Entry = SharedLines::Entry;
  const auto each_line = [&](auto action) {
    return [&, action] {
      if (group.lines != nullptr) std::ranges::for_each(group.lines->entries, action);
    };
  };
  const auto each_leaf = [&](auto action) {
    return [&, action] {
      for (const Claim& claim : group.claims) std::ranges::for_each(claim.leaves, action);
    };
  };
  // Lengths that are all zero are left out.
  const auto lengths = [&](auto list) {
    bool any = false;
    each_leaf([&](const DualPoint& leaf) { any |= !(leaf.*list).empty(); })();
    if (!any) return put<std::uint32_t>(0);
    array<std::uint32_t>(each_leaf([&](const DualPoint& leaf) { put<std::uint32_t>((leaf.*list).size()); }));
  };
  array<std::uint32_t>(each_line([&](const Entry& entry) { put(name(entry.neuron)); }));
  array<std::uint16_t>(each_line([&](const Entry& entry) { put(entry.upper_slope); }));
  array<std::uint8_t>(each_line([&](const Entry& entry) { put(entry.lower_slope); }));
  array<std::uint32_t>([&] {
    for (const Claim& claim : group.claims) put<std::uint32_t>(claim.target);
  });
  array<std::uint8_t>(each_leaf([&](const DualPoint& leaf) {
    const Mode slopes = leaf.lower_slopes.empty() ? kShared : kOwn;
    put<std::uint8_t>((leaf.lines ? slopes : kZero) | (leaf.counts_slack ? kWithSlack : 0));
  }));
  array<std::uint8_t>(each_leaf(
      [&](const DualPoint& leaf) { std::ranges::copy(leaf.lower_slopes, room(leaf.lower_slopes.size())); }));
  lengths(&DualPoint::path);
  array<std::uint32_t>(each_leaf([&](const DualPoint& leaf) {
    for (const auto [neuron, active] : leaf.path) put(2 * name(neuron) + (active ? 1 : 0));
  }));
  lengths(&DualPoint::multipliers);
  array<std::uint32_t>(each_leaf([&](const DualPoint& leaf) {
    for (const DualPoint::Multiplier& multiplier : leaf.multipliers) put(name(multiplier.neuron));
  }));
  array<double>(each_leaf([&](const DualPoint& leaf) {
    for (const DualPoint::Multiplier& multiplier : leaf.multipliers) put(multiplier.value);
  }));
  array<double>(each_leaf([&](const DualPoint& leaf) {
    for (const double weight : leaf.weights) put(weight);
  }));
  const bool with_slack = counts_slack(group.claims);
  array<std::uint8_t>(each_line([&](const Entry& entry) {
    if (with_slack) put<std::uint8_t>(entry.has_slack ? 1 : 0);
  }));
}

char* ProofWriter::room(std::size_t bytes) {
  if (out_.size() < size_ + bytes) out_.resize(2 * (size_ + bytes));
  return &out_[std::exchange(size_, size_ + bytes)];
}

template <class Number>
void ProofWriter::put(Number number) {
  std::memcpy(room(sizeof(number)), &number, sizeof(number));
}

// A count, and then the numbers that `fill` puts.
template <class Number, class Fill>
void ProofWriter::array(Fill fill) {
  put<std::uint32_t>(0);
  const std::size_t start = size_;
  fill();
  const auto count = static_cast<std::uint32_t>((size_ - start) / sizeof(Number));
  std::memcpy(&out_[start - sizeof(count)], &count, sizeof(count));
}

}  // namespace outerbound
