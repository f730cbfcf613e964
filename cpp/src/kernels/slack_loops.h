// How much of the upper lines' slack each row is sure to keep; bounds/slacks.h has the argument.
#pragma once

#include "kernels/simd.h"

namespace outerbound {
namespace {

// How far a piece rises by the time the inputs are at the row's minimiser, counting each by its share.
template <class T, int Vectors>
void rise_of(const SlackPiece<T>& piece, const T* shares, Vector<T> (&rise)[Vectors]) {
  Vector<T> even[Vectors] = {};
  Vector<T> odd[Vectors] = {};
  for (int k = 0; k < piece.count; k += 2) {
    const SlackEntry first = piece.entries[k];
    const SlackEntry second = piece.entries[k + 1];
    OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
      even[v] += static_cast<T>(first.rise) * load(shares + at<T, Vectors>(first.place, v));
      odd[v] += static_cast<T>(second.rise) * load(shares + at<T, Vectors>(second.place, v));
    }
  }
  OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) rise[v] = (even[v] + odd[v]) * piece.scale;
}

// The nu of a lane whose row took the upper line, negated, and else zero.
template <class T, int Vectors>
bool weights_of(const Slack<T>& slack, Vector<T> (&weights)[Vectors]) {
  unsigned any = 0;
  OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
    weights[v] = larger(-load(slack.nu + v * kLanes<T>), Vector<T>{});
    if (slack.stride != nullptr) weights[v] = load(slack.stride + v * kLanes<T>) == 0 ? weights[v] : 0;
    any |= bits_of(weights[v] > 0);
  }
  return any != 0;
}

// The lesser piece decides, so the other asks for only as much as keeps it level.
template <class T, int Vectors>
void add_demands(const SlackStep<T>& p, const Slack<T>& slack, T* asked) {
  Vector<T> weights[Vectors];
  if (!weights_of(slack, weights)) return;
  Vector<T> rises[2][Vectors];
  for (int side = 0; side < 2; ++side) rise_of(slack.pieces[side], p.shares, rises[side]);
  for (int side = 0; side < 2; ++side) {
    const SlackPiece<T> piece = slack.pieces[side];
    Vector<T> demand[Vectors];
    OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Vector<T> level =
          smaller(slack.pieces[0].least + rises[0][v], slack.pieces[1].least + rises[1][v]);
      const Vector<T> part = smaller((level - piece.least) / (rises[side][v] + kTinyOf<T>), splat<T>(1));
      demand[v] = ((level > 0) & (part > 0)) ? weights[v] * part : 0;
      store(asked + at<T, Vectors>(side, v), demand[v]);
      demand[v] *= piece.scale;
    }
    for (int k = 0; k < piece.count; ++k) {
      const SlackEntry entry = piece.entries[k];
      OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
        T* const to = p.demands + at<T, Vectors>(entry.place, v);
        store(to, load(to) + static_cast<T>(entry.rise) * demand[v]);
      }
    }
  }
}

// An input can meet a piece's demand only if the row's minimiser lies at the other end than the piece's.
// `share` gets the input's supply and its demand.
template <class T, int Vectors, class Share>
void set_shares(const SlackStep<T>& p, Share share) {
  for (int k = 0; k < p.inputs.count; ++k) {
    const int i = p.inputs.neuron[k];
    OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Vector<T> nu = load(p.coefficients + at<T, Vectors>(p.inputs.slot[k], v));
      const std::ptrdiff_t rising = at<T, Vectors>(2 * i, v);
      const std::ptrdiff_t falling = at<T, Vectors>(2 * i + 1, v);
      const Vector<T> demand = nu < 0 ? load(p.demands + rising) : load(p.demands + falling);
      const Vector<T> own = share(absolute<T>(nu) * p.widths[i], demand);
      store(p.shares + rising, nu < 0 ? own : 0);
      store(p.shares + falling, nu > 0 ? own : 0);
      store(p.demands + rising, Vector<T>{});
      store(p.demands + falling, Vector<T>{});
    }
  }
}

template <class T, int Vectors>
void keep_slack(const SlackStep<T>& given) {
  const SlackStep<T> p = given;
  set_shares<T, Vectors>(p, [](Vector<T> /*supply*/, Vector<T> /*demand*/) { return splat<T>(1); });
  for (int round = 0; round < p.rounds; ++round) {
    for (int n = 0; n < p.count; ++n)
      add_demands<T, Vectors>(p, p.slacks[n], p.asked + at<T, Vectors>(2 * n, 0));
    // Tiny shares are dropped, so that no rise underflows, and so are those that are NaN.
    set_shares<T, Vectors>(p, [&](Vector<T> supply, Vector<T> demand) {
      const Vector<T> finite = smaller(splat<T>(sizeof(T) == 4 ? __FLT_MAX__ : __DBL_MAX__), supply);
      const Vector<T> share = finite * p.shrink / (demand + p.least_demand);
      return share > static_cast<T>(0x1p-20) ? smaller(share, splat<T>(1)) : 0;
    });
  }
  for (int n = 0; n < p.count; ++n) {
    const Slack<T>& slack = p.slacks[n];
    Vector<T> weights[Vectors];
    Vector<T> kept[2][Vectors] = {};
    for (int side = 0, sides = weights_of(slack, weights) ? 2 : 0; side < sides; ++side) {
      rise_of(slack.pieces[side], p.shares, kept[side]);
      OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Vector<T> asked = load(p.asked + at<T, Vectors>(2 * n + side, v));
        kept[side][v] = weights[v] * slack.pieces[side].least + asked * kept[side][v] * p.shrink;
      }
    }
    OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
      // A piece that overflowed may in truth be the lesser.
      const auto counts = (kept[0][v] > 0) & (kept[1][v] > 0) &
                          (larger(kept[0][v], kept[1][v]) < static_cast<T>(__builtin_inf()));
      store(p.kept + at<T, Vectors>(n, v), counts ? smaller(kept[0][v], kept[1][v]) : 0);
    }
  }
  set_shares<T, Vectors>(p, [](Vector<T> /*supply*/, Vector<T> /*demand*/) { return Vector<T>{}; });
}

}  // namespace
}  // namespace outerbound
