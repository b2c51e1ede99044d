#include "data/corpus/in_order.hpp"

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace lockstep {
namespace {

class OrderedJobs {
 public:
  explicit OrderedJobs(const std::function<Job()>& next) : next_(next) {}

  void work(int thread) {
    while (true) {
      int64_t number = -1;
      Commit commit;
      try {
        const Job job = take(number);
        if (!job) return;
        commit = job(thread);
      } catch (...) {
        commit = [error = std::current_exception()] { std::rethrow_exception(error); };
      }
      if (!commit_in_turn(number, commit)) return;
    }
  }

  std::exception_ptr failure;

 private:
  Job take(int64_t& number) {
    const std::scoped_lock lock(taking_);
    if (has_ended_) return {};
    number = taken_++;
    has_ended_ = true;  // and so it stays if this throws
    Job job = next_();
    has_ended_ = !job;
    return job;
  }

  bool commit_in_turn(int64_t number, const Commit& commit) {
    std::unique_lock lock(committing_);
    turn_.wait(lock, [&] { return committed_ == number || failure; });
    try {
      if (!failure) commit();
    } catch (...) {
      failure = std::current_exception();
    }
    ++committed_;
    turn_.notify_all();
    return !failure;
  }

  const std::function<Job()>& next_;
  std::mutex taking_;
  int64_t taken_ = 0;
  bool has_ended_ = false;
  std::mutex committing_;
  std::condition_variable turn_;
  int64_t committed_ = 0;
};

}  // namespace

void run_in_order(int threads, const std::function<Job()>& next) {
  OrderedJobs jobs(next);
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread)
    others.emplace_back([&, thread] { jobs.work(thread); });
  jobs.work(0);
  others.clear();
  if (jobs.failure) std::rethrow_exception(jobs.failure);
}

}  // namespace lockstep
