#include "search/proof.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>
#include <utility>

namespace outerbound {
namespace {

static_assert(std::endian::native == std::endian::little);

enum Slopes : std::uint8_t { kZero, kShared, kOwn };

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
    return std::tie(entry.neuron.layer, entry.neuron.index, entry.upper_slope, entry.lower_slope);
  };
  return a != nullptr && b != nullptr && std::ranges::equal(a->entries, b->entries, {}, key, key);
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
  for (const std::vector<int>& layer : names) has_lines_.emplace_back(layer.size());
}

std::string ProofWriter::take() { return out_.substr(0, std::exchange(size_, 0)); }

// Only later layers use a lemma, so those are chosen first. Of a dead neuron, nothing needs the lower end
// unless it has lines there.
void ProofWriter::lemmas(const DualLog& log, std::span<const Claim> later) {
  std::vector<std::vector<Group>> layers(log.ends.size());
  for (std::vector<std::uint8_t>& marks : has_lines_) std::ranges::fill(marks, 0);
  const auto mark = [&](const std::vector<Group>& groups) {
    for (const Group& group : groups) {
      if (group.lines == nullptr) continue;
      for (const SharedLines::Entry& entry : group.lines->entries)
        has_lines_[entry.neuron.layer][entry.neuron.index] = 1;
    }
  };
  mark(grouped(later));
  std::vector<Claim>& claims = claims_;
  for (int k = count_of(layers) - 1; k > 0; --k) {
    claims.clear();
    for (int end = 0; end < count_of(log.ends[k]); ++end) {
      const int j = neuron_of(end);
      if (log.ends[k][end].empty()) continue;
      if (!is_upper(end) && has_lines_[k][j] == 0 && shows_dead(log.ends[k][upper_end(j)])) continue;
      claims.push_back({lower_end(names_[k][j]) + static_cast<int>(is_upper(end)), log.ends[k][end]});
    }
    mark(layers[k] = grouped(claims));
  }
  for (const std::vector<Group>& groups : layers) {
    for (const Group& group : groups) {
      put('N');
      duals(group);
    }
  }
}

void ProofWriter::refute(std::span<const Claim> clauses) {
  for (const Group& group : grouped(clauses)) {
    put('R');
    duals(group);
  }
}

void ProofWriter::clip(std::span<const Claim> planes, std::span<const Clipping> clippings) {
  const std::vector<Group> groups = grouped(planes);
  put('C');
  put<std::uint32_t>(groups.size());
  for (const Group& group : groups) duals(group);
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
    put(!leaf.lines ? kZero : leaf.lower_slopes.empty() ? kShared : kOwn);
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
