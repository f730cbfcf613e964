// Shared with the Python extension, which lends its networks to the C API in capsules.
#pragma once

#include <memory>

#include "graph/graph.h"

struct ob_network {
  std::shared_ptr<const outerbound::Graph> graph;
};
