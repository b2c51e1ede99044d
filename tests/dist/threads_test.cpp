#include <atomic>
#include <thread>

#include "dist/launch/cores.hpp"
#include "dist/launch/thread_ranks.hpp"
#include "tests/dist/contract.hpp"
#include "tests/support/catch.hpp"

namespace lockstep::testing::threads_test {

namespace {

View floats(int64_t count) { return acquire(Array::empty({count}, DType::float32, Device::cpu)); }
dist::Transport& transport() { return dist::World::current()->transport(); }

}  // namespace

TEST_CASE("thread ranks keep the transport's contract") {
  const int ranks = GENERATE(2, 3, 4, 7);
  const auto body = [&] { testing::check_transport_contract(ranks, 60); };
  CHECK_NOTHROW(run_ranks_as_threads({.ranks = ranks, .timeout_seconds = 60}, body));
  CHECK_NOTHROW(dist::run_ranks_disturbed({.ranks = ranks, .timeout_seconds = 60}, 1, body));
}

TEST_CASE("a disturbed receive lands only in its own wait") {
  uint32_t before = 0;
  uint32_t after = 0;
  dist::run_ranks_disturbed({.ranks = 2}, 1, [&] {
    const View view = floats(1);
    *view.data<uint32_t>() = 7;
    const auto transfer =
        rank() == 0 ? transport().start({{1, view}}, {}) : transport().start({}, {{0, view}});
    if (rank() == 0) transfer->wait();
    all_gather("pausing", "");
    if (rank() == 0) return;
    before = *view.data<uint32_t>();
    transfer->wait();
    after = *view.data<uint32_t>();
  });
  CHECK(before == 0xffffffff);
  CHECK(after == 7);
}

TEST_CASE("thread ranks share the caller's threads") {
  set_num_threads(6);
  std::atomic<int> threads = 0;
  run_ranks_as_threads({.ranks = 3}, [&] { threads += num_threads(); });
  CHECK(threads == 6);
  CHECK(world_size() == 1);
}

TEST_CASE("the first failure is rethrown, and wakes the ranks that wait") {
  std::atomic<int> woken = 0;
  const auto body = [&] {
    if (rank() == 2) {
      const auto dropped = transport().start({}, {{0, floats(8)}});
      throw InputError("the first cause");
    }
    try {
      if (rank() == 0) transport().start({}, {{2, floats(8)}})->wait();
      all_gather("stepping", "");
    } catch (const JobError& error) {
      woken += error.what() == std::string("rank 2 failed: the first cause");
      throw;
    }
  };
  CHECK_THROWS_AS(run_ranks_as_threads({.ranks = 3}, body), InputError);
  CHECK(woken == 2);
}

TEST_CASE("a stalled thread is named") {
  std::atomic<bool> released = false;
  const auto body = [&] {
    if (rank() == 1) return released.wait(false);
    try {
      all_gather("stepping", "");
    } catch (const JobError&) {
      released = true;
      released.notify_all();
      throw;
    }
  };
  CHECK_THROWS_WITH(run_ranks_as_threads({.ranks = 2, .timeout_seconds = 0.05}, body),
                    mentions("rank 1 stalled"));
}

TEST_CASE("ranks that meet for different purposes all say so") {
  std::atomic<int> told = 0;
  const auto body = [&] {
    try {
      all_gather(rank() == 1 ? "saving" : "stepping", "");
    } catch (const JobError& error) {
      told += std::string(error.what()).starts_with("the ranks disagree");
      throw;
    }
  };
  CHECK_THROWS_WITH(run_ranks_as_threads({.ranks = 3}, body),
                    mentions("rank 0 is stepping while rank 1 is saving"));
  CHECK(told == 3);

  const auto one_leaves = [] {
    if (rank() == 0) all_gather("saving", "");
  };
  CHECK_THROWS_WITH(run_ranks_as_threads({.ranks = 2}, one_leaves), mentions("rank 1 is ending"));
}

TEST_CASE("a send and a receive of different sizes are an error") {
  const auto body = [] {
    if (rank() == 0) transport().start({{1, floats(2)}}, {})->wait();
    if (rank() == 1) transport().start({}, {{0, floats(3)}})->wait();
  };
  CHECK_THROWS_WITH(run_ranks_as_threads({.ranks = 2}, body), mentions("sends 8 bytes"));
}

TEST_CASE("impossible job options are refused") {
  CHECK_THROWS_AS(run_ranks_as_threads({.ranks = -1}, [] {}), InputError);
  CHECK_THROWS_AS(run_ranks_as_threads({.ranks = 2, .timeout_seconds = 0}, [] {}), InputError);
}

TEST_CASE("the ranks of a host split its cores") {
  const dist::Affinity whole{"a", {0, 4, 1, 5, 2, 6, 3, 7}, 8};
  const dist::Affinity elsewhere{"b", whole.cpus, 8};
  const dist::Affinity rationed{"a", whole.cpus, 4};
  const dist::Affinity bound{"a", {0}, 1};

  const dist::CoreShare second = dist::share_of({whole, elsewhere, whole}, 2);
  CHECK(second.cpus == std::vector{2, 6, 3, 7});
  CHECK(second.threads == 4);
  CHECK(dist::share_of({whole, elsewhere, whole}, 1).threads == 8);
  CHECK(dist::share_of({whole, whole, whole}, 2).threads == 2);

  const dist::CoreShare under_quota = dist::share_of({rationed, rationed}, 0);
  CHECK(under_quota.cpus.empty());
  CHECK(under_quota.threads == 2);

  CHECK_FALSE(dist::share_of({bound, {"a", {1}, 1}}, 0).crowded);
  CHECK(dist::share_of({bound, bound}, 0).crowded);
  CHECK(dist::share_of({bound, bound}, 0).threads == 1);
}

}  // namespace lockstep::testing::threads_test
