// Where there are more threads than tasks, the spare ones help with the tasks' inner loops.
#pragma once

#include "base/parallel.h"

namespace outerbound {

// Like run_tasks, but a task may run on any thread, so it keeps its state by its index.
void run_with_helpers(std::int64_t count, int threads, Control& control,
                      const std::function<void(std::int64_t index)>& task);

// The threads that the calling task can count on, with its own. Outside run_with_helpers it is 1.
int threads_at_hand();

// Runs part(index), which must not throw, for every index below `count`.
void share_out(int count, const std::function<void(int index)>& part);

}  // namespace outerbound
