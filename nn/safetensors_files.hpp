#pragma once

#include <memory>

#include "lockstep/autograd/tensor.hpp"
#include "runtime/io/safetensors.hpp"

namespace lockstep {

/// One tensor of an open file.
struct TensorInFile {
  std::shared_ptr<const safetensors::Reader> reader;
  const safetensors::Entry* entry = nullptr;

  /// Throws InputError for a type that Lockstep lacks.
  DType dtype() const;
  /// To the CPU.
  Tensor read() const;
};

/// `path` is a file or a folder. Of a folder it takes model.safetensors, or else the files
/// model-I-of-N.safetensors, or else all of that ending.
std::map<std::string, TensorInFile> open_safetensors(const std::string& path);

}  // namespace lockstep
