// The fused kernels, through their ops, against their definitions in double precision.
#include <Eigen/Core>
#include <span>

#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/embedding.hpp"
#include "lockstep/autograd/ops/linear_cross_entropy.hpp"
#include "lockstep/autograd/ops/normalization.hpp"
#include "lockstep/autograd/ops/rotary.hpp"
#include "lockstep/autograd/ops/swiglu.hpp"
#include "runtime/context.hpp"
#include "runtime/memory/allocator.hpp"
#include "tests/kernels/doubles.hpp"

namespace lockstep::transformer_test {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// One row for each run of the last axis.
Matrix matrix_of(const Tensor& x) {
  return Matrix::Map(testing::doubles_of(x).data(), x.numel() / x.size(-1), x.size(-1));
}

void check_against_reference(const std::function<Tensor()>& op, const std::vector<Tensor>& inputs,
                             const Tensor& seed, const std::vector<Matrix>& matrices) {
  const DType dtype = inputs[0].dtype();
  const double tolerance = dtype == DType::float32 ? 4e-6 : dtype == DType::float16 ? 2e-3 : 1.6e-2;
  std::vector<testing::Doubles> expected;
  for (const Matrix& m : matrices) expected.emplace_back(m.data(), m.data() + m.size());
  testing::for_each_vector_target(
      [&] { testing::check_results(op, inputs, seed, expected, tolerance); });
}

constexpr DType kTypes[] = {DType::float32, DType::bfloat16, DType::float16};

struct Inputs {
  std::mt19937 random{7};

  /// An element that a kernel fails to write then shows as NaN.
  Inputs() { current_allocator(Device::cpu)->set_poisoning(true); }
  Tensor normal(const Shape& shape, DType dtype) {
    std::normal_distribution<float> distribution;
    std::vector<float> values(shape.numel());
    for (float& value : values) value = distribution(random);
    return tensor(values, shape).to(dtype);
  }
  std::vector<int64_t> below(int64_t limit, int64_t count) {
    std::vector<int64_t> values(count);
    for (int64_t& value : values) value = random() % limit;
    return values;
  }
};

Matrix zeros_shaped(const Matrix& model) { return Matrix::Zero(model.rows(), model.cols()); }

/// Plain loops over memory: Eigen's own product is very slow in an unoptimised test.
Matrix product(const Matrix& a, const Matrix& b) {
  const int64_t m = a.rows(), n = b.cols(), depth = a.cols();
  Matrix c = Matrix::Zero(m, n);
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t k = 0; k < depth; ++k) {
      const double factor = a(i, k);
      const double* from = &b(k, 0);
      double* to = &c(i, 0);
      for (int64_t j = 0; j < n; ++j) to[j] += factor * from[j];
    }
  }
  return c;
}

Matrix softmax_rows(Matrix scores) {
  for (int64_t r = 0; r < scores.rows(); ++r) {
    const std::span row(&scores(r, 0), scores.cols());
    const double top = *std::max_element(row.begin(), row.end());
    double sum = 0;
    for (double& score : row) sum += score = std::exp(score - top);
    for (double& score : row) score /= sum;
  }
  return scores;
}

struct AttentionCase {
  int64_t batch, heads, kv_heads, queries, keys, width;
  bool causal = true;
  int64_t document_length = 0;  // 0: one document
  double dropout = 0;

  int64_t offset() const { return causal ? keys - queries : 0; }
  int64_t start(int64_t b, int64_t query) const {
    const int64_t position = query + offset();
    return document_length > 0 ? position - position % (document_length + b) : 0;
  }
};

std::vector<Matrix> attention_reference(const AttentionCase& c, const std::vector<Tensor>& inputs,
                                        const Tensor& seed, RandomDraw draw) {
  const Matrix qs = matrix_of(inputs[0]), ks = matrix_of(inputs[1]), vs = matrix_of(inputs[2]);
  const Matrix grads = matrix_of(seed);
  std::vector<Matrix> result = {qs, qs, zeros_shaped(ks), zeros_shaped(ks)};
  const double scale = 1 / std::sqrt(c.width);
  for (int64_t head = 0; head < c.batch * c.heads; ++head) {
    const int64_t b = head / c.heads, q0 = head * c.queries;
    const int64_t k0 = head / (c.heads / c.kv_heads) * c.keys;
    const Matrix q = qs.middleRows(q0, c.queries) * scale, g = grads.middleRows(q0, c.queries);
    const Matrix k = ks.middleRows(k0, c.keys), v = vs.middleRows(k0, c.keys);
    Matrix scores = product(q, k.transpose());
    Matrix kept = scores;
    for (int64_t i = 0; i < c.queries; ++i) {
      const uint64_t row = mix(mix(mix(draw.key, draw.first_sample + b), head % c.heads), i);
      for (int64_t j = 0; j < c.keys; ++j) {
        if (j < c.start(b, i) || (c.causal && j > i + c.offset())) scores(i, j) = -INFINITY;
        const bool dropped = c.dropout > 0 && to_unit_interval(random_word(row, j)) < c.dropout;
        kept(i, j) = dropped ? 0 : 1 / (1 - c.dropout);
      }
    }
    const Matrix p = softmax_rows(scores);
    kept = kept.cwiseProduct(p);
    Matrix grad_scores = kept.cwiseProduct(product(g, v.transpose()));
    for (int64_t i = 0; i < c.queries; ++i)
      grad_scores.row(i) -= grad_scores.row(i).sum() * p.row(i);
    result[0].middleRows(q0, c.queries) = product(kept, v);
    result[1].middleRows(q0, c.queries) = product(grad_scores, k) * scale;
    result[2].middleRows(k0, c.keys) += product(grad_scores.transpose(), q);
    result[3].middleRows(k0, c.keys) += product(kept.transpose(), g);
  }
  return result;
}

TEST_CASE_METHOD(Inputs, "attention") {
  std::vector<AttentionCase> cases = {{1, 1, 1, 1, 1, 1},
                                      {2, 3, 3, 37, 37, 19},
                                      {1, 2, 2, 64, 64, 32},
                                      {2, 4, 2, 5, 70, 40},
                                      {1, 2, 1, 45, 67, 7, false},
                                      {2, 2, 1, 75, 75, 8, true, 23, 0.25},
                                      {1, 1, 1, 301, 301, 6},
                                      {1, 2, 1, 33, 530, 3, true, 130, 0.5},
                                      {1, 1, 1, 300, 300, 2, true, 256}};
  // Random offsets and documents put the edges of the mask anywhere in a tile.
  for (int i = 0; i < 30; ++i) {
    const std::vector<int64_t> draws = below(90, 4);
    const int64_t queries = 2 + draws[0];
    cases.push_back({1, 1, 1, queries, queries + draws[1], 2 + draws[2] % 4, true,
                     i % 2 * (draws[3] + 9), i % 3 * 0.1});
  }
  for (const AttentionCase& c : cases) {
    for (const DType dtype : kTypes) {
      if (dtype != DType::float32 && c.queries * c.keys > 4096) continue;
      CAPTURE(c.queries, c.keys, c.width, c.document_length);
      const std::vector<Tensor> inputs = {
          normal({c.batch, c.queries, c.heads, c.width}, dtype).transpose(1, 2).detach(),
          normal({c.batch, c.kv_heads, c.keys, c.width}, dtype),
          normal({c.batch, c.kv_heads, c.width, c.keys}, dtype).transpose(2, 3).detach()};
      const Tensor seed = normal(inputs[0].shape(), dtype);
      AttentionOptions options{.dropout_p = c.dropout,
                               .is_causal = c.causal,
                               .enable_gqa = true,
                               .query_offset = c.offset()};
      if (c.document_length > 0) {
        std::vector<int64_t> starts(c.batch * c.queries);
        for (int64_t i = 0; i < starts.size(); ++i)
          starts[i] = c.start(i / c.queries, i % c.queries);
        options.document_starts = index_tensor(starts, Shape{c.batch, c.queries});
      }
      const RandomState state{.key = 5, .first_sample = 11, .samples = c.batch};
      const auto attend = [&] {
        Context::current().random = state;
        return scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], options);
      };
      check_against_reference(
          attend, inputs, seed,
          attention_reference(c, inputs, seed, RandomState(state).next_draw({c.batch})));
    }
  }
}

std::vector<Matrix> norm_reference(const Matrix& x, const Matrix& weight, const Matrix& bias,
                                   const Matrix& grad, bool centered) {
  std::vector<Matrix> result = {x, x, zeros_shaped(weight), zeros_shaped(weight)};
  for (int64_t r = 0; r < x.rows(); ++r) {
    const auto center = [&](const Matrix& row) -> Matrix {
      return row.array() - (centered ? row.mean() : 0);
    };
    const Matrix deviation = center(x.row(r)), g = grad.row(r);
    const double scale = 1 / std::sqrt(deviation.squaredNorm() / x.cols() + 1e-3);
    const Matrix normal = deviation * scale, weighted = g.cwiseProduct(weight);
    result[0].row(r) = normal.cwiseProduct(weight) + bias;
    result[1].row(r) = (center(weighted) - normal * weighted.cwiseProduct(normal).mean()) * scale;
    result[2] += g.cwiseProduct(normal);
    result[3] += g;
  }
  if (!centered) result.pop_back();
  return result;
}

TEST_CASE_METHOD(Inputs, "layer and RMS norms") {
  for (const Shape& shape : {Shape{3, 5}, Shape{7, 64}, Shape{131, 83}}) {
    for (const DType dtype : kTypes) {
      CAPTURE(to_string(shape));
      const Shape row{shape[1]};
      const Tensor x = normal(shape, dtype), seed = normal(shape, dtype);
      const Tensor weight = normal(row, dtype), bias = normal(row, dtype);
      const Matrix w = matrix_of(weight);
      check_against_reference(
          [&] { return layer_norm(x, row, weight, bias, 1e-3); }, {x, weight, bias}, seed,
          norm_reference(matrix_of(x), w, matrix_of(bias), matrix_of(seed), true));
      check_against_reference(
          [&] { return rms_norm(x, row, weight, 1e-3); }, {x, weight}, seed,
          norm_reference(matrix_of(x), w, zeros_shaped(w), matrix_of(seed), false));
    }
  }
}

TEST_CASE_METHOD(Inputs, "embedding") {
  for (const DType dtype : kTypes) {
    const std::vector<int64_t> ids = below(11, 90);
    const Tensor table = normal({13, 149}, dtype), seed = normal({9, 10, 149}, dtype);
    const Matrix rows = matrix_of(table), grad = matrix_of(seed);
    std::vector<Matrix> expected = {grad, zeros_shaped(rows)};
    for (int64_t i = 0; i < grad.rows(); ++i) {
      expected[0].row(i) = rows.row(ids[i]);
      expected[1].row(ids[i]) += grad.row(i);
    }
    check_against_reference(
        [&] {
          return embedding(index_tensor(ids, Shape{9, 10}), table);
        },
        {table}, seed, expected);
  }
}

TEST_CASE_METHOD(Inputs, "the output layer with cross-entropy") {
  // Rows, classes and width. The last takes two chunks, of unequal size.
  for (const Shape& n : {Shape{1, 3, 2}, Shape{150, 65, 19}, Shape{35, 33001, 1}}) {
    for (const DType dtype : kTypes) {
      if (n[1] > 1000 && dtype == DType::bfloat16) continue;
      CAPTURE(to_string(n));
      const Tensor hidden = normal({n[0], n[2]}, dtype), weight = normal({n[1], n[2]}, dtype);
      std::vector<int64_t> targets = below(n[1], n[0]);
      for (int64_t r = 1; r < n[0]; r += 3) targets[r] = -100;
      const double share = 1.0 / (n[0] - std::count(targets.begin(), targets.end(), -100));
      const Matrix h = matrix_of(hidden), w = matrix_of(weight);
      Matrix grad = softmax_rows(product(h, w.transpose()));
      Matrix loss = Matrix::Zero(1, 1);
      for (int64_t r = 0; r < n[0]; ++r) {
        if (targets[r] < 0) {
          grad.row(r).setZero();
        } else {
          loss(0, 0) -= std::log(grad(r, targets[r])) * share;
          grad(r, targets[r]) -= 1;
        }
      }
      check_against_reference(
          [&] { return linear_cross_entropy(hidden, weight, index_tensor(targets)); },
          {hidden, weight}, full({}, 3),
          {loss, product(grad, w) * (3 * share),
           product(h.transpose(), grad).transpose() * (3 * share)});
    }
  }
}

TEST_CASE_METHOD(Inputs, "rotary positions, up to a million") {
  constexpr int64_t kHeads = 3, kTime = 21, kHalf = 19;
  std::vector<float> frequencies(kHalf);
  for (int i = 0; i < kHalf; ++i) frequencies[i] = std::pow(1e4, -1.0 * i / kHalf);
  const std::vector<int64_t> positions = below(1'000'000, 2 * kTime);
  const auto turned = [&](const Tensor& x, double direction) {
    Matrix rows = matrix_of(x);
    for (int64_t r = 0; r < rows.rows(); ++r) {
      const auto position = static_cast<float>(positions[r / (kHeads * kTime) * kTime + r % kTime]);
      for (int i = 0; i < kHalf; ++i) {
        const auto pair = std::complex(rows(r, i), rows(r, kHalf + i)) *
                          std::polar(1.0, direction * (position * frequencies[i]));
        rows(r, i) = pair.real();
        rows(r, kHalf + i) = pair.imag();
      }
    }
    return rows;
  };
  for (const DType dtype : kTypes) {
    const Tensor x = normal({2, kHeads, kTime, 2 * kHalf}, dtype), seed = normal(x.shape(), dtype);
    const Tensor each = index_tensor(positions, Shape{2, kTime});
    check_against_reference([&] { return rotary_embedding(x, tensor(frequencies), each); }, {x},
                            seed, {turned(x, 1), turned(seed, -1)});
  }
}

TEST_CASE_METHOD(Inputs, "SwiGLU") {
  for (const DType dtype : kTypes) {
    const Shape shape{67, 151};
    const Tensor gate = normal(shape, dtype), up = normal(shape, dtype),
                 seed = normal(shape, dtype);
    const Matrix x = matrix_of(gate), u = matrix_of(up), g = matrix_of(seed);
    std::vector<Matrix> expected(3, x);
    for (int64_t i = 0; i < x.size(); ++i) {
      const double s = 1 / (1 + std::exp(-x(i)));
      expected[0](i) = x(i) * s * u(i);
      expected[1](i) = g(i) * u(i) * (s + x(i) * s * (1 - s));
      expected[2](i) = g(i) * x(i) * s;
    }
    check_against_reference([&] { return swiglu(gate, up); }, {gate, up}, seed, expected);
  }
}

}  // namespace
}  // namespace lockstep::transformer_test
