#pragma once

#include "lockstep/runtime/dtype.hpp"

namespace lockstep::kernels {

/// Where attention applies its scale. It costs least on the queries, but queries in bf16 must stay
/// as they are for VDPBF16PS.
struct ScoreScale {
  float of_queries;
  float of_products;

  ScoreScale(float scale, DType dtype)
      : of_queries(dtype == DType::bfloat16 ? 1 : scale),
        of_products(dtype == DType::bfloat16 ? scale : 1) {}
};

}  // namespace lockstep::kernels
