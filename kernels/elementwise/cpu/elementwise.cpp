#include <algorithm>

#include "kernels/elementwise/cpu/formulas.hpp"
#include "kernels/simd/elements.hpp"
#include "runtime/threads/parallel.hpp"

namespace lockstep::kernels::cpu {
namespace {

/// Gives a formula one operand, block by block. Equal elements are written out only once.
template <class T>
class Feed {
 public:
  void open(const Elementwise::Operand& operand, int64_t longest) {
    const View& view = operand.view;
    if (!view) {
      const T number = sizeof(T) == sizeof(float) ? T(operand.real) : T(operand.whole);
      read_run(&number, kOwnType<T>, 0, longest, buffer_);
      return;
    }
    elements_ = Elements(view);
    varies_ = !elements_.is_uniform();
    if (!varies_) elements_.load(0, longest, buffer_);
  }

  int64_t best_count(int64_t begin, int64_t count) const {
    return varies_ ? elements_.best_count(begin, count) : count;
  }

  const T* block(int64_t begin, int64_t count) {
    return varies_ ? elements_.load(begin, count, buffer_) : buffer_;
  }

 private:
  alignas(64) T buffer_[kElementBlock];
  Elements elements_;
  bool varies_ = false;
};

template <class T>
void run(const Elementwise& kernel, BlockFunction<T> function) {
  const Elements out(kernel.out);
  const int64_t grain = kernel.formula > Formula::divide ? kElementGrain / 2 : kElementGrain;
  parallel_for(kernel.out.numel(), grain, [&](int64_t begin, int64_t end) {
    Feed<T> feeds[3];
    for (int i = 0; i < kernel.operand_count; ++i) {
      feeds[i].open(kernel.operands[i], std::min(kElementBlock, end - begin));
    }
    alignas(64) T buffer[kElementBlock];
    for (int64_t count = 0; begin < end; begin += count) {
      count = out.best_count(begin, std::min(kElementBlock, end - begin));
      for (const Feed<T>& feed : feeds) count = feed.best_count(begin, count);
      T* results = out.destination(begin, count, buffer);
      function(feeds[0].block(begin, count), feeds[1].block(begin, count),
               feeds[2].block(begin, count), results, count);
      out.store(begin, count, results);
    }
  });
}

void elementwise(const Elementwise& kernel, Stream&) {
  if (kernel.in_integers) return run(kernel, integer_function(kernel.formula));
  run(kernel, float_function(kernel.formula));
}

const Register<Elementwise> registered_elementwise(Device::cpu, elementwise);

}  // namespace
}  // namespace lockstep::kernels::cpu
