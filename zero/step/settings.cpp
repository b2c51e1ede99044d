#include "zero/step/settings.hpp"

#include <cmath>
#include <numeric>

#include "runtime/fail.hpp"

namespace lockstep::zero {

Recipe resolve(Recipe recipe) {
  if (recipe.micro_batch == 0) recipe.micro_batch = recipe.global_batch;
  if (recipe.global_batch < 1 || recipe.micro_batch < 1 || recipe.presum < 1) {
    fail<InputError>("the global batch ({}), the micro-batch ({}) and presum ({}) must be positive",
                     recipe.global_batch, recipe.micro_batch, recipe.presum);
  }
  if (recipe.global_batch % recipe.micro_batch != 0) {
    fail<InputError>("the micro-batch of {} does not divide the global batch of {}; change either",
                     recipe.micro_batch, recipe.global_batch);
  }
  if (!(recipe.clip >= 0)) {
    fail<InputError>("clip is {}; give a positive norm, or 0 for no clipping", recipe.clip);
  }
  if (!is_floating(recipe.precision) || !is_floating(recipe.reduce_dtype)) {
    fail<InputError>("precision ({}) and reduce_dtype ({}) must each be fp32, bf16 or fp16",
                     recipe.precision, recipe.reduce_dtype);
  }
  if (recipe.precision == DType::float16 && !recipe.loss_scale) recipe.loss_scale.emplace();
  if (const auto& scale = recipe.loss_scale) {
    if (!(scale->minimum > 0 && scale->initial >= scale->minimum) ||
        !std::isfinite(static_cast<float>(scale->initial)) || scale->growth_interval < 0) {
      fail<InputError>(
          "the loss scale needs 0 < minimum ({}) <= initial ({}), and a growth "
          "interval ({}) that is not negative",
          scale->minimum, scale->initial, scale->growth_interval);
    }
    if (scale->hysteresis < 1) {
      fail<InputError>("the loss scale's hysteresis is {}; use 1 or more", scale->hysteresis);
    }
  }
  return recipe;
}

int team_size(const Recipe& recipe, const Layout& layout, int ranks, int ranks_per_host) {
  const int64_t count = micro_batch_count(recipe);
  const int64_t shareable = std::gcd(recipe.presum, count);
  if (layout.presum_ranks > 0) {
    int size = std::min(layout.presum_ranks, ranks);
    while (shareable % size != 0 || ranks % size != 0) --size;
    return size;
  }
  const bool has_idle_ranks = (count + recipe.presum - 1) / recipe.presum < ranks;
  if (ranks_per_host == 0 || (ranks_per_host == ranks && !has_idle_ranks)) return 1;
  return static_cast<int>(std::gcd<int64_t>(shareable, ranks_per_host));
}

void check(const Layout& layout) {
  if (layout.shard_group < Layout::kHost || layout.presum_ranks < 0) {
    fail<InputError>("shard_group ({}) and presum_ranks ({}) count ranks; give 0 or more",
                     layout.shard_group, layout.presum_ranks);
  }
  if (layout.stage < 0 || layout.stage > 3) {
    fail<InputError>("there is no ZeRO stage {}; choose 0, 1, 2 or 3", layout.stage);
  }
  if (layout.offload_params != Offload::none && layout.stage < 3) {
    fail<InputError>(
        "offloading parameters needs stage 3, not stage {}; raise the stage, or "
        "offload only the optimizer",
        layout.stage);
  }
}

}  // namespace lockstep::zero
