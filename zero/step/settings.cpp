#include "zero/step/settings.hpp"

#include <cmath>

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

void check(const Layout& layout) {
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
