#include "tests/support/layouts.hpp"

#include <bit>
#include <cmath>
#include <filesystem>

#include "dist/launch/thread_ranks.hpp"
#include "runtime/fail.hpp"
#include "runtime/philox.hpp"
#include "tests/support/catch.hpp"

namespace lockstep::testing {

void Observed::add(const Tensor& tensor) {
  for (double value : tensor.to_vector<double>()) add(value);
}

void Observed::add_error_of(const std::function<void()>& call) {
  try {
    call();
    add("no error");
  } catch (const Error& error) {
    add(error.what());
  }
}

std::string Setting::describe() const {
  return fmt::format(
      "{} ranks, {} threads, stage {}, offload of optimizer {}, parameters {} and gradients {}, "
      "recompute {}, shard group {}, presum ranks {}, disturbance {}",
      ranks, threads, layout.stage, static_cast<int>(layout.offload_optimizer),
      static_cast<int>(layout.offload_params), static_cast<int>(layout.offload_gradients),
      layout.recompute.blocks, layout.shard_group, layout.presum_ranks, disturbance);
}

Observed run_in(const Setting& setting, const RankBody& body) {
  INFO(setting.describe());
  Layout layout = setting.layout;
  layout.offload_dir = std::filesystem::temp_directory_path();
  std::vector<Observed> outcomes(setting.ranks);
  const auto rank_body = [&] {
    set_num_threads(setting.threads);
    set_default_device(layout.device);
    body(layout, outcomes[rank()]);
  };
  const JobOptions options{.ranks = setting.ranks, .timeout_seconds = 120};
  if (setting.disturbance == 0) {
    REQUIRE_NOTHROW(run_ranks_as_threads(options, rank_body));
  } else {
    REQUIRE_NOTHROW(dist::run_ranks_disturbed(options, setting.disturbance, rank_body));
  }
  for (const Observed& outcome : outcomes) check_same(outcome, outcomes[0]);
  return outcomes[0];
}

Observed everywhere(const RankBody& body, const std::vector<int>& rank_counts, bool has_blocks) {
  Observed expected = run_in({}, body);
  for (int ranks : rank_counts) {
    for (int stage = 0; stage <= 3; ++stage) {
      for (Offload offload : {Offload::none, Offload::cpu, Offload::disk}) {
        for (int64_t blocks = 0; blocks >= (has_blocks ? Recompute::kAllBlocks : 0); --blocks) {
          const Setting setting{ranks,
                                1,
                                {.stage = stage,
                                 .offload_optimizer = offload,
                                 .offload_params = stage == 3 ? offload : Offload::none,
                                 .offload_gradients = offload,
                                 .recompute = {blocks}}};
          INFO(setting.describe());
          check_same(run_in(setting, body), expected);
        }
      }
    }
  }
  return expected;
}

Setting draw_setting(uint64_t seed, int blocks) {
  uint64_t draws = 0;
  const auto below = [&](int count) { return static_cast<int>(mix(seed, draws++) % count); };
  constexpr int kRankCounts[] = {1, 2, 3, 4, 7};
  Setting setting{kRankCounts[seed % 5], 1 + below(3)};
  Layout& layout = setting.layout;
  layout.stage = static_cast<int>(seed / 5 % 4);
  layout.offload_optimizer = static_cast<Offload>(below(3));
  layout.offload_gradients = static_cast<Offload>(below(3));
  if (layout.stage == 3) layout.offload_params = static_cast<Offload>(below(3));
  layout.recompute.blocks = below(blocks + 1);
  if (below(2) == 1) setting.disturbance = seed + 1;
  if (setting.ranks == 4 && layout.stage == 3) layout.shard_group = 2 * below(2);
  layout.presum_ranks = below(3);
  return setting;
}

void check_same(const Observed& actual, const Observed& expected) {
  REQUIRE(actual.texts == expected.texts);
  REQUIRE(actual.numbers.size() == expected.numbers.size());
  for (size_t i = 0; i < actual.numbers.size(); ++i) {
    const double a = actual.numbers[i];
    const double b = expected.numbers[i];
    if (std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b)) continue;
    if (std::isnan(a) && std::isnan(b)) continue;
    FAIL(fmt::format("number {} is {}, not {}", i, a, b));
  }
}

void check_numbers(const Observed& outcome, const std::vector<double>& expected, double tolerance) {
  REQUIRE(outcome.numbers.size() == expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    INFO("number " << i);
    CHECK(outcome.numbers[i] == Approx(expected[i]).epsilon(tolerance).margin(tolerance));
  }
}

struct Bag::Block : Module<Block> {
  using ModuleBase::register_parameter;
  Tensor forward(const Function& function, const Tensor& x) { return function(x); }
};

Bag::Bag() : block_(std::make_shared<Block>()) { register_block("block", block_); }

Tensor Bag::add(const std::string& name, const std::vector<float>& values,
                const std::optional<Shape>& shape) {
  return block_->register_parameter(name, shape ? tensor(values, *shape) : tensor(values));
}

Tensor Bag::forward(const Function& function, const Tensor& x) { return (*block_)(function, x); }

}  // namespace lockstep::testing
