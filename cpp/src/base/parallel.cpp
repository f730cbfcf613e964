#include "base/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "base/cgroup.h"
#include "base/helpers.h"
#include "base/rounding.h"

namespace outerbound {
namespace {

// libgomp's workers do not survive a fork, and a child that waits for them hangs.
std::atomic<bool> forked = false;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

thread_local int at_hand = 1;

int positive_variable(const char* name) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets any
  return text == nullptr ? 0 : static_cast<int>(std::clamp(std::strtol(text, nullptr, 10), 0L, 4096L));
}

// The caller keeps polling while it waits, or one long task would make it deaf to Ctrl-C.
void await(const std::atomic<std::int64_t>& unfinished, Control& control) {
  const Deadline spin(0.002);
  while (unfinished.load(std::memory_order_acquire) > 0) {
    control.check();
    if (spin.passed()) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace

int default_threads() {
  if (const int asked = positive_variable("OMP_NUM_THREADS")) return asked;
  static const double quota = cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup");
  int threads = static_cast<int>(std::min<double>(omp_get_num_procs(), quota));
  if (const int granted = positive_variable("SLURM_CPUS_PER_TASK")) threads = std::min(threads, granted);
  return threads;
}

void run_tasks(std::int64_t count, int threads, Control& control, const Task& task) {
  const int team = forked ? 1 : static_cast<int>(std::min<std::int64_t>(threads, count));
  if (team <= 1) {
    const DefaultFloats floats;
    for (std::int64_t index = 0; index < count; ++index) {
      control.check();
      task(index, 0);
    }
    return;
  }
  std::atomic<std::int64_t> next = 0;
  std::atomic<std::int64_t> unfinished = count;
  std::exception_ptr failure;
  std::mutex failure_lock;
#pragma omp parallel num_threads(team)
  try {
    const DefaultFloats floats;
    const int thread = omp_get_thread_num();
    for (std::int64_t index = next++; index < count; index = next++) {
      control.check();
      task(index, thread);
      --unfinished;
    }
    if (thread == 0) await(unfinished, control);
  } catch (const Interrupted&) {
    control.stop();
  } catch (...) {
    const std::lock_guard lock(failure_lock);
    if (!failure) failure = std::current_exception();
    control.stop();
  }
  if (failure) std::rethrow_exception(failure);
  if (unfinished > 0) throw Interrupted();
}

// Threads without a task wait at the end of the parallel region, where OpenMP hands them the parts.
void run_with_helpers(std::int64_t count, int threads, Control& control,
                      const std::function<void(std::int64_t index)>& task) {
  struct Crew {
    explicit Crew(int size) { at_hand = size; }
    ~Crew() { at_hand = 1; }
  };
  const int size = count > 0 && count < threads ? static_cast<int>(threads / count) : 1;
  parallel_for(count * size, threads, control, [&](std::int64_t index, int /*thread*/) {
    const Crew crew(size);
    if (index < count) task(index);
  });
}

int threads_at_hand() { return at_hand; }

void share_out(int count, const std::function<void(int index)>& part) {
  for (int index = 0; index < count; ++index) {
#pragma omp task shared(part)
    {
      const DefaultFloats floats;
      part(index);
    }
  }
#pragma omp taskwait
}

}  // namespace outerbound
