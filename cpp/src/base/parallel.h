// The only door to OpenMP. It never calls the global setters, which other libraries share.
#pragma once

#include <cstdint>
#include <functional>

#include "base/control.h"

namespace outerbound {

// OMP_NUM_THREADS, else the least of affinity, cgroup quota and SLURM_CPUS_PER_TASK.
int default_threads();

using Task = std::function<void(std::int64_t index, int thread)>;

// Runs task(index, thread) for every index below `count`, with thread < threads, under
// DefaultFloats. The first exception stops the other threads and is thrown again here.
void run_tasks(std::int64_t count, int threads, Control& control, const Task& task);

// The same for any callable, which is passed by reference so that nothing is allocated.
template <class Function>
void parallel_for(std::int64_t count, int threads, Control& control, const Function& task) {
  run_tasks(count, threads, control, std::cref(task));
}

}  // namespace outerbound
