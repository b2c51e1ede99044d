#include "lockstep/nn/parameter.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "autograd/tape/arrays.hpp"
#include "autograd/tape/tensor_impl.hpp"
#include "kernels/copy/copy.hpp"
#include "lockstep/autograd/grad.hpp"
#include "nn/lazy_parameter.hpp"
#include "nn/quantized_parameter.hpp"
#include "runtime/context.hpp"
#include "runtime/portable_math.hpp"
#include "runtime/scoped_value.hpp"
#include "runtime/threads/parallel.hpp"

namespace lockstep {
namespace {

// First values are always made on the host, so that every device starts from the same bits.
void fill_array(const Init& init, uint64_t key, int64_t first, const Array& destination) {
  if (destination.device() == Device::meta) return;
  if (destination.device() == Device::cpu) {
    return init.fill()(acquire(destination).data<float>(), first, destination.numel(), key);
  }
  constexpr int64_t kStagedValues = int64_t{1} << 22;
  std::vector<float> values(std::min(kStagedValues, destination.numel()));
  for (int64_t done = 0; done < destination.numel(); done += kStagedValues) {
    const int64_t count = std::min(kStagedValues, destination.numel() - done);
    init.fill()(values.data(), first + done, count, key);
    destination.flat(done, count).upload(values.data());
  }
}

class LazyValues final : public Provider {
 public:
  LazyValues(Init init, uint64_t key, int64_t count, Device device)
      : init(std::move(init)), key(key), count_(count), device_(device) {}

  std::shared_ptr<void> acquire() override {
    if (!values) {
      const ScopedValue category(Context::current().label.category, Category::parameters);
      const Array fresh = Array::empty({count_}, DType::float32, device_);
      fill_array(init, key, 0, fresh);
      values = fresh;
    }
    return {values.storage, values.storage->address()};
  }

  Init init;
  uint64_t key;
  Array values;

 private:
  int64_t count_;
  Device device_;
};

LazyValues* unused_values(const Tensor& parameter) {
  auto* lazy = dynamic_cast<LazyValues*>(array_of(parameter).storage->provider());
  return lazy != nullptr && !lazy->values ? lazy : nullptr;
}

// Element i is value i % 4 of what `convert` makes of random block i / 4.
template <class Convert>
Init random_init(Convert convert) {
  return Init([convert](float* values, int64_t first, int64_t count, uint64_t key) {
    constexpr int64_t kGrain = 1 << 14;
    parallel_for(count, kGrain, [&](int64_t begin, int64_t end) {
      for (int64_t i = first + begin; i < first + end;) {
        const std::array<float, 4> four = convert(random_block(key, i / 4));
        for (int64_t j = i % 4; j < 4 && i < first + end; ++j, ++i) values[i - first] = four[j];
      }
    });
  });
}

}  // namespace

Init Init::constant(double value) {
  return Init([value](float* values, int64_t, int64_t count, uint64_t) {
    std::fill_n(values, count, static_cast<float>(value));
  });
}

Init Init::uniform(double low, double high) {
  return random_init([=](const RandomWords& words) {
    std::array<float, 4> four{};
    for (int i = 0; i < 4; ++i) {
      four[i] = static_cast<float>(low + (high - low) * to_unit_interval(words.word[i]));
    }
    return four;
  });
}

Init Init::normal(double mean, double std) {
  return random_init([=](const RandomWords& words) {
    std::array<float, 4> four{};
    for (int i = 0; i < 4; i += 2) {  // Box and Muller's transform
      const float radius = std::sqrt(-2 * portable::log(1 - to_unit_interval(words.word[i])));
      const float angle = 2 * std::numbers::pi_v<float> * to_unit_interval(words.word[i + 1]);
      const auto [sine, cosine] = portable::sin_cos(angle);
      four[i] = static_cast<float>(mean + std * radius * cosine);
      four[i + 1] = static_cast<float>(mean + std * radius * sine);
    }
    return four;
  });
}

Tensor make_parameter(const Shape& shape, const Init& init) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail("a parameter cannot have the shape {}: sizes must not be negative", shape);
  }
  Context& context = Context::current();
  const Device device = context.default_device;
  auto values =
      std::make_shared<LazyValues>(init, context.random.next_key(), shape.numel(), device);
  Tensor parameter = wrap(
      Array::over(std::make_shared<Storage>(std::move(values), device), shape, DType::float32));
  parameter.requires_grad_();
  return parameter;
}

void initialize(const Tensor& parameter, const Init& init) {
  const uint64_t key = Context::current().random.next_key();
  if (quantized_of(parameter) != nullptr) make_unused(parameter, init);
  if (LazyValues* lazy = unused_values(parameter)) {
    lazy->init = init;
    lazy->key = key;
    return;
  }
  const Array values = Array::empty(parameter.shape(), DType::float32, parameter.device());
  fill_array(init, key, 0, values);
  const NoGrad no_grad;
  parameter.copy_(wrap(values));
}

bool is_unused(const Tensor& parameter) { return unused_values(parameter) != nullptr; }

void replace_values(const Tensor& parameter, Array values) {
  TensorImpl& impl = impl_of(parameter);
  if (impl.sink != nullptr) {
    fail("an engine holds '{}'; quantize or dequantize before making the engine, or after its end",
         impl.array.storage->name);
  }
  ++impl.array.storage->version;  // for the graphs and the views made so far
  ++impl.rewrites;
  impl.array = std::move(values);
}

void make_unused(const Tensor& parameter, const Init& values) {
  const Device device = parameter.device();
  auto lazy = std::make_shared<LazyValues>(values, 0, parameter.numel(), device);
  replace_values(parameter, Array::over(std::make_shared<Storage>(std::move(lazy), device),
                                        parameter.shape(), DType::float32));
}

Init present_values(const Tensor& parameter) {
  if (quantized_of(parameter) != nullptr) return rounded_values(parameter);
  if (const LazyValues* lazy = unused_values(parameter)) {
    return Init(
        [init = lazy->init, key = lazy->key](float* values, int64_t first, int64_t count,
                                             uint64_t) { init.fill()(values, first, count, key); });
  }
  const auto copy = std::make_shared<std::vector<float>>(parameter.to_vector<float>());
  return Init([copy](float* values, int64_t first, int64_t count, uint64_t) {
    std::copy_n(copy->begin() + first, count, values);
  });
}

void read_first_values(const Tensor& parameter, int64_t first, const Array& destination) {
  if (const LazyValues* lazy = unused_values(parameter)) {
    return fill_array(lazy->init, lazy->key, first, destination);
  }
  const NoGrad no_grad;
  const Array part = array_of(parameter.contiguous()).flat(first, destination.numel());
  kernels::launch(destination.device(), kernels::Copy{acquire(wrap(part).to(destination.device())),
                                                      acquire(destination.flat())});
}

}  // namespace lockstep
