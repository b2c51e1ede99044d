#include "lockstep/autograd/ops/einsum.hpp"

#include <algorithm>
#include <map>

#include "autograd/composed/operands.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/slices.hpp"

namespace lockstep {
namespace {

/// A tensor with a label for each axis. Those under `...` are digits, counted from the right.
struct Term {
  Tensor values;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }

  Shape sizes_of(const std::string& chosen) const {
    Shape sizes;
    for (const char label : chosen) sizes.push_back(values.size(axis_of(label)));
    return sizes;
  }

  Tensor in_order(const std::string& order) const {
    Shape axes;
    for (const char label : order) axes.push_back(axis_of(label));
    return values.permute(axes);
  }

  /// Sums over the labels that `needed` lacks.
  void keep_only(const std::string& needed) {
    Shape axes;
    for (int axis = values.dim() - 1; axis >= 0; --axis) {
      if (needed.find(labels[axis]) != std::string::npos) continue;
      axes.push_back(axis);
      labels.erase(axis, 1);
    }
    if (!axes.empty()) values = values.sum(axes).to(values.dtype());
  }
};

class Einsum {
 public:
  Einsum(std::string_view equation, const std::vector<Tensor>& operands) : equation_(equation) {
    std::string text(equation);
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    const std::string inputs = text.substr(0, arrow) + ",";
    if (std::ranges::count(inputs, ',') != std::ssize(operands)) {
      reject(fmt::format("names {} operands, but got {}", std::ranges::count(inputs, ','),
                         operands.size()));
    }
    DType dtype = DType::boolean;
    for (const Tensor& operand : operands) dtype = promote(dtype, operand.dtype());
    size_t start = 0;
    for (const Tensor& operand : operands) {
      const size_t end = inputs.find(',', start);
      add_term(inputs.substr(start, end - start), operand.to(dtype));
      start = end + 1;
    }
    read_result(arrow == std::string::npos ? implied_result() : text.substr(arrow + 2));
  }

  Tensor evaluate() {
    for (Term& term : terms_) drop_broadcast_axes(term);
    Term sum = terms_[0];
    for (size_t next = 1; next < terms_.size(); ++next) {
      std::string needed = result_;
      for (size_t later = next + 1; later < terms_.size(); ++later) needed += terms_[later].labels;
      sum = contract(sum, terms_[next], needed);
    }
    sum.keep_only(result_);
    return sum.in_order(result_);
  }

 private:
  [[noreturn]] void reject(const std::string& problem) const {
    refuse("einsum", "the equation '{:.200}' {}", equation_, problem);
  }

  static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

  /// With `...` replaced by the labels of so many axes.
  std::string spelled_out(std::string subscripts, int unnamed_axes) const {
    const size_t dots = subscripts.find("...");
    if (dots != std::string::npos) subscripts.erase(dots, 3);
    if (!std::ranges::all_of(subscripts, is_letter)) {
      reject("may hold only letters, commas, one '->', and one '...' for each tensor");
    }
    for (int axis = 0; axis < unnamed_axes && dots != std::string::npos; ++axis) {
      subscripts.insert(dots, 1, static_cast<char>('0' + axis));
    }
    return subscripts;
  }

  void add_term(const std::string& subscripts, const Tensor& operand) {
    const int unnamed_axes = operand.dim() - static_cast<int>(spelled_out(subscripts, 0).size());
    Term term{operand, spelled_out(subscripts, unnamed_axes)};
    if (std::ssize(term.labels) != operand.dim()) {
      reject(fmt::format("has '{:.20}' for an operand of shape {}; give a letter for each axis",
                         subscripts, operand.shape()));
    }
    unnamed_axes_ = std::max(unnamed_axes_, unnamed_axes);
    for (int axis = 0; axis < operand.dim(); ++axis) {
      const char label = term.labels[axis];
      const int64_t own = operand.size(axis);
      int64_t& size = sizes_.emplace(label, own).first->second;
      const bool is_repeated = term.axis_of(label) < axis;
      const int64_t other = is_repeated ? operand.size(term.axis_of(label)) : size;
      if (own != other && (is_repeated || (own != 1 && other != 1))) {
        reject(fmt::format("gives '{}' the sizes {} and {}; they must agree",
                           is_letter(label) ? std::string(1, label) : "...", other, own));
      }
      if (own != 1) size = own;
      ++uses_[label];
    }
    terms_.push_back(with_diagonals(term));
  }

  static Term with_diagonals(Term term) {
    for (int axis = 0; axis < term.values.dim(); ++axis) {
      const char label = term.labels[axis];
      const int first = term.axis_of(label);
      if (first == axis) continue;
      term.labels.erase(axis, 1).erase(first, 1);
      return with_diagonals({diagonal(term.values, 0, first, axis), term.labels + label});
    }
    return term;
  }

  std::string implied_result() const {
    std::string subscripts = "...";
    for (const auto& [label, count] : uses_) {
      if (count == 1 && is_letter(label)) subscripts += label;
    }
    return subscripts;
  }

  void read_result(const std::string& subscripts) {
    result_ = spelled_out(subscripts, unnamed_axes_);
    for (const char label : result_) {
      if (uses_.contains(label) && std::ranges::count(result_, label) == 1) continue;
      reject(fmt::format("has '{}' in its result twice, or in no operand", label));
    }
  }

  void drop_broadcast_axes(Term& term) const {
    for (int axis = term.values.dim() - 1; axis >= 0; --axis) {
      if (term.values.size(axis) == sizes_.at(term.labels[axis])) continue;
      term.values = term.values.squeeze(axis);
      term.labels.erase(axis, 1);
    }
  }

  static Term contract(Term a, Term b, const std::string& needed) {
    a.keep_only(needed + b.labels);
    b.keep_only(needed + a.labels);
    std::string batch, rows, summed, columns;
    for (const char label : a.labels) {
      (!b.has(label) ? rows : needed.find(label) != std::string::npos ? batch : summed) += label;
    }
    for (const char label : b.labels) {
      if (!a.has(label)) columns += label;
    }
    const auto as_matrices = [&](const Term& term, const std::string& down,
                                 const std::string& across) {
      return term.in_order(batch + down + across)
          .reshape({term.sizes_of(batch).numel(), term.sizes_of(down).numel(),
                    term.sizes_of(across).numel()});
    };
    const Tensor left = as_matrices(a, rows, summed);
    const Tensor right = as_matrices(b, summed, columns);
    const auto integer_product = [&] {
      const Tensor spread = left.unsqueeze(3);
      return (spread * right.unsqueeze(1)).sum(2).to(left.dtype());
    };
    const Tensor product = summed.empty()              ? left * right
                           : is_floating(left.dtype()) ? bmm(left, right)
                                                       : integer_product();
    Shape shape = a.sizes_of(batch + rows);
    for (const int64_t size : b.sizes_of(columns)) shape.push_back(size);
    return {product.reshape(shape), batch + rows + columns};
  }

  std::string_view equation_;
  std::vector<Term> terms_;
  std::map<char, int64_t> sizes_;
  std::map<char, int> uses_;
  int unnamed_axes_ = 0;
  std::string result_;
};

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  return Einsum(equation, operands).evaluate();
}

Tensor addmm(const Tensor& input, const Tensor& a, const Tensor& b, double beta, double alpha) {
  for (const Tensor& x : {a, b}) require_floats("addmm", x, 2, 2, "[rows, columns]");
  const Tensor product = alpha == 1 ? matmul(a, b) : matmul(a, b) * alpha;
  if (beta == 0) return product;
  return product + (beta == 1 ? input : input * beta).expand(product.shape());
}

}  // namespace lockstep
