// Tightens the curved neurons' bounds layer by layer, each end by a short search of its own. That is
// what a MILP solver would do for them, with every result a rigorous sweep.
#pragma once

#include "bounds/engine.h"
#include "search/state.h"

namespace outerbound {

template <class T>
void tighten_by_branching(SearchState& state, Engine<T>& engine, double seconds, DualLog* log = nullptr);

}  // namespace outerbound
