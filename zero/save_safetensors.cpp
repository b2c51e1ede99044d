#include <algorithm>
#include <cstdio>
#include <optional>

#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/zero/state.hpp"
#include "runtime/io/safetensors.hpp"
#include "zero/checkpoint/together.hpp"

namespace lockstep {
namespace {

struct TensorToSave {
  safetensors::Declaration declaration;
  std::function<Tensor()> values;  // it may need all ranks
};

/// A file that takes its name only once it is whole.
class PartialFile {
 public:
  PartialFile(const std::string& path, const std::vector<TensorToSave>& tensors)
      : path_(path), partial_(path + ".partial") {
    std::vector<safetensors::Declaration> declarations;
    for (const TensorToSave& tensor : tensors) declarations.push_back(tensor.declaration);
    writer_.emplace(partial_, declarations, std::map<std::string, std::string>{{"format", "pt"}});
  }
  ~PartialFile() { std::remove(partial_.c_str()); }
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;

  void append(const Tensor& values, DType dtype) {
    if (values.numel() == 0) return;
    const View stored = acquire(values.to(dtype).to(Device::cpu).contiguous());
    writer_->append(stored.address, stored.numel() * element_size(dtype));
  }

  void finish() {
    writer_->finish().sync();
    rename_path(partial_, path_);
  }

 private:
  std::string path_;
  std::string partial_;
  std::optional<safetensors::Writer> writer_;
};

void sort_widest_first(std::vector<TensorToSave>& tensors) {
  std::ranges::stable_sort(tensors, std::greater(), [](const TensorToSave& tensor) {
    return element_size(tensor.declaration.dtype);
  });
}

void write_on_first_rank(const std::string& path, const std::function<void()>& work) {
  zero::on_first_rank("saving " + path, [&] {
    work();
    return "";
  });
}

}  // namespace

void save_safetensors(const ModuleBase& model, const std::string& path, DType dtype) {
  if (!is_floating(dtype)) {
    fail<InputError>("weights cannot be stored as {}; use fp32, bf16 or fp16", dtype);
  }
  const NoGrad no_grad;
  std::vector<TensorToSave> tensors;
  for (const NamedTensor& each : model.named_parameters()) {
    tensors.push_back({{each.name, dtype, each.tensor.shape()},
                       [parameter = each.tensor] { return master_weights(parameter); }});
  }
  for (const NamedTensor& each : model.named_buffers()) {
    tensors.push_back({{each.name, each.tensor.dtype(), each.tensor.shape()},
                       [buffer = each.tensor] { return buffer; }});
  }
  sort_widest_first(tensors);
  std::optional<PartialFile> file;
  write_on_first_rank(path, [&] { file.emplace(path, tensors); });
  for (const TensorToSave& tensor : tensors) {
    const Tensor values = tensor.values();
    write_on_first_rank(path, [&] { file->append(values, tensor.declaration.dtype); });
  }
  write_on_first_rank(path, [&] { file->finish(); });
}

void save_safetensors(const StateDict& tensors, const std::string& path) {
  write_on_first_rank(path, [&] {
    const NoGrad no_grad;
    std::vector<TensorToSave> sorted;
    for (const auto& [name, tensor] : tensors) {
      if (!tensor.defined()) fail<InputError>("cannot save '{}': the tensor is undefined", name);
      sorted.push_back(
          {{name, tensor.dtype(), tensor.shape()}, [values = tensor] { return values; }});
    }
    sort_widest_first(sorted);
    PartialFile file(path, sorted);
    for (const TensorToSave& tensor : sorted)
      file.append(tensor.values(), tensor.declaration.dtype);
    file.finish();
  });
}

}  // namespace lockstep
