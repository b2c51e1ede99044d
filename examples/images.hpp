// Ten classes of 32 x 32 colour images: CIFAR-10, or stripes that are made on the spot.
#pragma once

#include <fstream>
#include <iterator>
#include <lockstep/lockstep.hpp>
#include <numbers>

namespace example {

using namespace lockstep;

class Images {
 public:
  static constexpr int64_t kClasses = 10;

  struct Batch {
    Tensor pixels;  // [samples, 3, 32, 32]
    Tensor labels;
  };

  /// Reads CIFAR-10's binary `files` in `folder`. Without a folder, the images are stripes.
  Images(const std::string& folder, const std::vector<std::string>& files) {
    if (folder.empty()) return;
    for (const std::string& name : files) {
      const std::string path = folder + "/" + name;
      std::ifstream file(path, std::ios::binary);
      const std::string bytes(std::istreambuf_iterator<char>(file), {});
      if (bytes.empty() || bytes.size() % kRecordBytes != 0) {
        throw InputError(path + " is missing or cut short; --data takes cifar-10-batches-bin");
      }
      records_ += bytes;
    }
  }

  int64_t size() const { return records_.empty() ? 480 : std::ssize(records_) / kRecordBytes; }

  Batch load(const MicroBatch& micro) const {
    if (records_.empty()) return stripes(micro.size);
    std::string bytes;
    for (const int64_t index : shuffled_indices(micro, size())) {
      bytes += records_.substr(index * kRecordBytes, kRecordBytes);
    }
    const Tensor records = from_memory(bytes.data(), {micro.size, kRecordBytes}, DType::uint8);
    return {(records.slice(1, 1) / 64.0 - 2).reshape({-1, 3, 32, 32}),
            records.select(1, 0).to(DType::int64)};
  }

 private:
  static constexpr int64_t kRecordBytes = 1 + 3 * 32 * 32;  // the label, then the three planes

  /// The class is the stripes' direction, so no single pixel tells it.
  static Batch stripes(int64_t count) {
    const Tensor labels = randint(0, kClasses, {count});
    const Tensor angle = (labels * (std::numbers::pi / kClasses)).view({-1, 1, 1, 1});
    const Tensor rows = arange(32).view({32, 1});
    const Tensor down = rows * sin(angle);
    const Tensor along = arange(32) * cos(angle) + down;
    const Tensor phase = rand({count, 1, 1, 1}) * (2 * std::numbers::pi);
    const Tensor noise = randn({count, 3, 32, 32});
    return {sin(0.5 * along + phase) + noise, labels};
  }

  std::string records_;
};

}  // namespace example
