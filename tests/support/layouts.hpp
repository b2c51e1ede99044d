// Running one recipe under many layouts, on ranks that are threads.
#pragma once

#include <string>

#include "lockstep/zero/engine.hpp"

namespace lockstep::testing {

/// What a rank saw. Catch's checks are not for threads, so ranks report and the test checks.
struct Observed {
  std::vector<double> numbers;
  std::vector<std::string> texts;

  void add(double number) { numbers.push_back(number); }
  void add(const std::string& text) { texts.push_back(text); }
  void add(const Tensor& tensor);
  /// The message of the Error that `call` throws, or "no error".
  void add_error_of(const std::function<void()>& call);
};

struct Setting {
  int ranks = 1;
  int threads = 1;
  Layout layout;
  /// Communication is delayed at random and freed memory is poisoned, unless this is 0.
  uint64_t disturbance = 0;

  std::string describe() const;
};

using RankBody = std::function<void(const Layout& layout, Observed& outcome)>;

/// Checks that all ranks saw the same bits, and returns them.
Observed run_in(const Setting& setting, const RankBody& body);

/// Checks that stages 0 to 3, with and without offload and recompute, on each count of ranks, all
/// give the same bits, and returns them. Without `has_blocks`, nothing is recomputed.
Observed everywhere(const RankBody& body, const std::vector<int>& rank_counts = {1, 2, 3},
                    bool has_blocks = true);

/// A random setting for a model with `blocks` blocks.
Setting draw_setting(uint64_t seed, int blocks);

void check_same(const Observed& actual, const Observed& expected);
void check_numbers(const Observed& outcome, const std::vector<double>& expected,
                   double tolerance = 1e-6);

/// One block that holds parameters with the given first values, for cases worked out on paper.
/// Calling it with a function runs that function inside the block, where it can be recomputed.
class Bag : public Module<Bag> {
 public:
  using Function = std::function<Tensor(const Tensor&)>;

  Bag();
  Tensor add(const std::string& name, const std::vector<float>& values,
             const std::optional<Shape>& shape = {});
  Tensor forward(const Function& function, const Tensor& x = {});

 private:
  struct Block;
  std::shared_ptr<Block> block_;
};

}  // namespace lockstep::testing
