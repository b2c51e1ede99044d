#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/eigen.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::interop_test {
namespace {

TEST_CASE("a tensor shares the caller's memory, and a graph keeps its owner") {
  auto values = std::make_shared<std::vector<float>>(std::vector<float>{1, 2, 3, 4});
  const std::weak_ptr<void> watched = values;
  Tensor x = from_blob(values->data(), {2}, {.strides = Shape{2}, .owner = values});
  x.mul_(10);
  CHECK(*values == std::vector<float>{10, 2, 30, 4});
  CHECK((x + 1).sum().item() == 42);
  CHECK(values->front() == 10);

  const Tensor w = ones({2}).requires_grad_();
  const Tensor y = (w * x).sum();
  x = {};
  values.reset();
  CHECK(!watched.expired());
  y.backward();
  check_close(w.grad(), {10, 30});
  CHECK(watched.expired());
}

TEST_CASE("from_blob refuses what it cannot describe") {
  float values[4] = {};
  CHECK_THROWS_WITH(from_blob(values, {2, 2}, {.strides = Shape{1}}), mentions("each axis"));
  CHECK_THROWS_WITH(from_blob(values, {2}, {.strides = Shape{-1}}), mentions("negative"));
  CHECK_THROWS_WITH(from_blob(nullptr, {2}), mentions("null"));
  CHECK_THROWS_WITH(from_blob(reinterpret_cast<char*>(values) + 1, {2}), mentions("multiple of 4"));
  CHECK(from_blob(nullptr, {0, 3}).shape() == Shape{0, 3});
}

TEST_CASE("Eigen's matrices, blocks and vectors become tensors without a copy") {
  Eigen::MatrixXf matrix(2, 3);
  matrix << 1, 2, 3, 4, 5, 6;
  const Tensor x = from_eigen(matrix);
  CHECK(View(x).address == matrix.data());
  CHECK(matmul(x, x.t()).to_vector() == std::vector<float>{14, 32, 32, 77});
  CHECK(from_eigen(matrix.row(1)).to_vector() == std::vector<float>{4, 5, 6});
  from_eigen(matrix.block(0, 1, 2, 2)).mul_(-1);
  CHECK(matrix(1, 0) == 4);
  CHECK(matrix(1, 2) == -6);

  const float* data = matrix.data();
  const Tensor owner = from_eigen(std::move(matrix));
  matrix = Eigen::MatrixXf::Zero(2, 3);
  CHECK(View(owner).address == data);
  CHECK(owner.to_vector() == std::vector<float>{1, -2, -3, 4, -5, -6});
}

TEST_CASE("tensors of any strides become Eigen maps without a copy") {
  const Tensor x = random_tensor({4, 6}, 1);
  const Tensor part = x.t().slice(0, 1, 6, 2);
  const auto map = as_eigen(part);
  CHECK(map.data() == View(part).address);
  check_close(from_eigen(Eigen::MatrixXf(map.lazyProduct(map.transpose()))),
              matmul(part, part.t()));
  CHECK(as_eigen(x[1]).rows() == 6);
  CHECK(as_eigen(x.sum())(0, 0) == x.sum().item());
  CHECK(as_eigen(zeros({0, 3})).cols() == 3);
  CHECK(static_cast<float>(as_eigen<Eigen::bfloat16>(full({2}, 1.5, DType::bfloat16))(1, 0)) ==
        1.5F);
  CHECK_THROWS_WITH(as_eigen(x.view({2, 2, 6})), mentions("[2, 2, 6]"));
  CHECK_THROWS_WITH(as_eigen<int64_t>(x), mentions("int64") && mentions("fp32"));
  CHECK_THROWS_WITH(as_eigen(x[0].expand({2, 6})), mentions("expanded"));
}

TEST_CASE("a write from outside is guarded like any change in place") {
  const Tensor w = ones({2}).requires_grad_();
  const Tensor y = square(w).sum();
  const auto twice = [](auto& map) { map *= 2; };
  CHECK_THROWS_WITH(write_as_eigen(w, twice), mentions("NoGrad"));
  {
    const NoGrad no_grad;
    write_as_eigen(w, twice);
  }
  check_close(w, {2, 2});
  CHECK_THROWS_WITH(y.backward(), mentions("changed"));
}

TEST_CASE("a sharded or offloaded parameter can be read and written through Eigen") {
  check_numbers(everywhere([](const Layout& layout, Observed& seen) {
                  Bag model;
                  const Tensor w = model.add("w", std::vector<float>(5000, 2));
                  Engine engine(model, SGD({.lr = 1}), {}, layout);
                  {
                    const NoGrad no_grad;
                    write_as_eigen(w, [](auto& map) { map(4999, 0) = 7; });
                  }
                  for ([[maybe_unused]] MicroBatch micro : engine.micro_batches()) {
                    w.sum().backward();
                  }
                  engine.step();
                  seen.add(as_eigen(w).sum());
                }),
                {5005});
}

}  // namespace
}  // namespace lockstep::testing::interop_test
