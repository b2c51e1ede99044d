#include "tests/apps/objective_runs.hpp"
#include "tests/support/devices.hpp"

namespace lockstep::testing::objectives_test {
namespace {

TEST_CASE_METHOD(ObjectiveRuns,
                 "each objective on cuda agrees with the CPU, and keeps its bits when sharded") {
  enable_cuda();
  const std::string objective = GENERATE(kDpo, kDistill, kClassify, kGrpo);
  CAPTURE(objective);
  const std::string keys = objective + "steps=2 batch.global=2 batch.micro=1 ";
  train("cpu", keys);
  const std::string hash = train("cuda", keys + "device=cuda").weights_hash;
  for (const char* key : {"loss", "grad_norm"}) {
    CHECK(metrics("cuda")[1].at(key).get<double>() ==
          Approx(metrics("cpu")[1].at(key).get<double>()).epsilon(1e-3).margin(1e-5));
  }
  CHECK(train("sharded", keys + "device=cuda zero.stage=3 zero.offload_params=cpu recompute=blocks")
            .weights_hash == hash);
}

}  // namespace
}  // namespace lockstep::testing::objectives_test
