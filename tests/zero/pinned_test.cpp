// The bits of a spread of recipes, and the messages that their steps take, are those on record.
#include <atomic>
#include <thread>

#include "dist/transports/thread_transport.hpp"
#include "dist/world.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/fail.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/pinned_recipes.hpp"
#include "tests/support/skip.hpp"

namespace lockstep::testing::pinned_test {

struct Counts {
  std::atomic<int64_t> exchanges = 0;
  std::atomic<int64_t> transfers = 0;
  std::atomic<int64_t> sends = 0;
  std::atomic<int64_t> bytes = 0;
};

class Counting final : public dist::Transport {
 public:
  Counting(std::unique_ptr<Transport> inner, Counts& counts)
      : inner_(std::move(inner)), counts_(counts) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  std::vector<std::string> all_gather(const std::string& mine) override {
    if (rank() == 0) ++counts_.exchanges;
    return inner_->all_gather(mine);
  }
  std::unique_ptr<dist::Transfer> start(std::vector<dist::Message> sends,
                                        std::vector<dist::Message> receives) override {
    ++counts_.transfers;
    counts_.sends += std::ssize(sends);
    for (const dist::Message& send : sends) {
      counts_.bytes += send.bytes.numel() * element_size(send.bytes.dtype);
    }
    return inner_->start(std::move(sends), std::move(receives));
  }

 private:
  std::unique_ptr<Transport> inner_;
  Counts& counts_;
};

/// Returns rank 0's weights hash.
std::string train_counted(const PinnedRecipe& recipe, int ranks, int stage, Counts& counts) {
  dist::ThreadHub hub(ranks, 120, false);
  std::vector<std::string> hashes(ranks);
  const auto run_rank = [&](int rank) {
    try {
      set_num_threads(1);
      dist::World::enter(std::make_unique<Counting>(hub.connect(rank), counts));
      hashes[rank] = train_pinned(recipe, {.stage = stage});
      dist::World::leave(false);
    } catch (...) {
      hub.fail_job(rank, std::current_exception());
      dist::World::leave(true);
    }
  };
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(run_rank, rank);
  threads.clear();
  if (hub.first_failure()) std::rethrow_exception(hub.first_failure());
  return hashes[0];
}

std::string hash_on_one_rank(const PinnedRecipe& recipe) {
  const auto train = [&](const Layout& layout, Observed& seen) {
    seen.add(train_pinned(recipe, layout));
  };
  return run_in({}, train).texts[0];
}

TEST_CASE("each instruction set gives its pinned weights") {
  const std::vector<std::string> targets = kernels::vector_targets();
  auto target = targets.begin();
  for_each_vector_target([&] {
    std::string lines;
    for (const PinnedRecipe& recipe : pinned_recipes()) {
      lines += fmt::format("{} {}\n", hash_on_one_rank(recipe), recipe.name);
    }
    if (!check_pinned(*target, lines)) note_skip("nothing is pinned for " + *target);
    ++target;
  });
}

TEST_CASE("each stage takes its pinned messages") {
  std::string lines = "recipe ranks stage exchanges transfers sends bytes\n";
  for (const PinnedRecipe& recipe : pinned_recipes()) {
    const std::string expected = hash_on_one_rank(recipe);
    for (const auto& [ranks, stage] : {std::pair{2, 0}, {3, 1}, {4, 3}}) {
      Counts counts;
      CHECK(train_counted(recipe, ranks, stage, counts) == expected);
      lines +=
          fmt::format("{} {} {} {} {} {} {}\n", recipe.name, ranks, stage, counts.exchanges.load(),
                      counts.transfers.load(), counts.sends.load(), counts.bytes.load());
    }
  }
  REQUIRE(check_pinned("messages", lines));
}

}  // namespace lockstep::testing::pinned_test
