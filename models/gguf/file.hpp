// The GGUF container, version 3: metadata, a list of tensors, and then their aligned bytes.
#pragma once

#include <span>

#include "lockstep/models/gguf.hpp"

namespace lockstep::gguf {

class Metadata {
 public:
  void count(const std::string& key, int64_t value);  // as u32
  void number(const std::string& key, double value);  // as f32
  void flag(const std::string& key, bool value);
  void text(const std::string& key, const std::string& value);
  void texts(const std::string& key, const std::vector<std::string>& values);
  void integers(const std::string& key, const std::vector<int32_t>& values);
  void numbers(const std::string& key, const std::vector<float>& values);

  int64_t size() const { return size_; }
  const std::string& bytes() const { return bytes_; }

 private:
  void begin(const std::string& key, uint32_t type);

  int64_t size_ = 0;
  std::string bytes_;
};

/// Takes a tensor's next whole rows.
using RowSink = std::function<void(std::span<const float> rows)>;

struct TensorToWrite {
  std::string name;
  Shape shape;  // outermost axis first
  bool stays_fp32 = false;
  std::function<void(const RowSink&)> produce;
};

/// In q8_0, a matrix whose rows are no multiple of 32 takes fp16.
void write_file(const std::string& path, Metadata metadata,
                const std::vector<TensorToWrite>& tensors, GgufType type);

}  // namespace lockstep::gguf
