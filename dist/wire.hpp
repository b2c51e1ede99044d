// Plain values packed into the small messages that ranks of one build exchange.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lockstep/dist/job.hpp"

namespace lockstep::dist {

class Writer {
 public:
  template <class T>
  requires std::is_trivially_copyable_v<T> Writer& put(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }
  Writer& put(const std::string& text) {
    put(static_cast<uint32_t>(text.size()));
    bytes_ += text;
    return *this;
  }
  template <class T>
  Writer& put(const std::vector<T>& values) {
    put(static_cast<uint32_t>(values.size()));
    for (const T& value : values) put(value);
    return *this;
  }
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  T get() {
    T value;
    read(value);
    return value;
  }
  bool done() const { return rest_.empty(); }

 private:
  template <class T>
  requires std::is_trivially_copyable_v<T>
  void read(T& value) { std::memcpy(&value, take(sizeof value).data(), sizeof value); }
  void read(std::string& text) { text = take(get<uint32_t>()); }
  template <class T>
  void read(std::vector<T>& values) {
    auto count = get<uint32_t>();
    if constexpr (std::is_trivially_copyable_v<T>) {
      const std::string_view bytes = take(count * sizeof(T));
      values.resize(count);
      if (count > 0) std::memcpy(values.data(), bytes.data(), bytes.size());
    } else {
      for (; count > 0; --count) values.push_back(get<T>());
    }
  }
  std::string_view take(size_t count) {
    if (count > rest_.size()) {
      throw JobError("a message from another rank is cut short; run the same build on all ranks");
    }
    const std::string_view front = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return front;
  }

  std::string_view rest_;
};

}  // namespace lockstep::dist
