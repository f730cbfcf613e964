// The open domains of one strategy, shared by its threads. A Node has `bound`, `priority` and bytes().
#pragma once

#include <algorithm>
#include <mutex>
#include <thread>
#include <vector>

#include "base/parallel.h"
#include "search/hunt.h"

namespace outerbound {

template <class Node>
class Frontier {
 public:
  explicit Frontier(double byte_budget = kInfinity) : budget_(byte_budget) {}

  // Past the memory budget, domains go on a stack, whose size only grows with the depth.
  void push(Node node) {
    const bool fits = bytes_ < budget_;
    bytes_ += node.bytes();
    (fits ? heap_ : stack_).push_back(std::move(node));
    if (fits) std::ranges::push_heap(heap_, std::greater(), &Node::priority);
  }

  // Appends up to `most` domains, lowest priority first.
  void pop(int most, std::vector<Node>& nodes) {
    while (most-- > 0 && !empty()) {
      if (stack_.empty()) std::ranges::pop_heap(heap_, std::greater(), &Node::priority);
      std::vector<Node>& from = stack_.empty() ? heap_ : stack_;
      bytes_ -= from.back().bytes();
      nodes.push_back(std::move(from.back()));
      from.pop_back();
    }
  }

  // For a domain that can be neither closed nor split.
  void abandon(double bound) {
    const std::lock_guard guard(lock_);
    abandoned_ = std::min(abandoned_, std::min(bound, 0.0));
  }

  bool empty() const { return heap_.empty() && stack_.empty(); }
  bool has_abandoned() const { return abandoned_ < kGoal; }
  int size() const { return count_of(heap_) + count_of(stack_); }

  // The least bound of any domain, which is kGoal once all are closed.
  double bound() const {
    double least = abandoned_;
    for (const std::vector<Node>* nodes : {&heap_, &stack_}) {
      for (const Node& node : *nodes) least = std::min({least, node.bound, 0.0});
    }
    return least;
  }

  // Every thread calls expand(thread, taken, opened) on up to `batch` domains at a time, until none is
  // left or time is up.
  template <class Expand>
  void explore(Hunt& hunt, Deadline until, int batch, Expand expand) {
    int busy = 0;
    const int threads = hunt.limits.threads;
    parallel_for(threads, threads, hunt.control, [&](std::int64_t /*task*/, int thread) {
      std::vector<Node> taken;
      std::vector<Node> opened;
      while (!hunt.over() && !until.passed()) {
        hunt.control.check();
        std::unique_lock guard(lock_);
        if (empty() && busy == 0) return;
        taken.clear();
        pop(batch, taken);
        busy += taken.empty() ? 0 : 1;
        guard.unlock();
        if (taken.empty()) {
          std::this_thread::yield();
          continue;
        }
        opened.clear();
        expand(thread, taken, opened);
        guard.lock();
        for (Node& node : opened) push(std::move(node));
        --busy;
      }
    });
  }

 private:
  std::mutex lock_;
  std::vector<Node> heap_, stack_;
  double budget_, bytes_ = 0;
  double abandoned_ = kGoal;
};

}  // namespace outerbound
