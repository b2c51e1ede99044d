#include "zero/checkpoint/tensor_files.hpp"

#include <xxhash.h>

#include <cstring>

#include "runtime/fail.hpp"
#include "runtime/io/safetensors.hpp"

namespace lockstep::zero {
namespace {

// These two are part of the format.
constexpr int64_t kBlockElements = int64_t{1} << 16;
constexpr const char* kChecksums = "checksums";
static_assert(kTransferElements % kBlockElements == 0);

int64_t blocks_in(int64_t elements) { return (elements + kBlockElements - 1) / kBlockElements; }

// A whole tensor keeps its name and shape. A part of one is flat, and named by its range.
safetensors::Declaration declare(const std::string& name, DType dtype, const Shape& shape,
                                 Range range) {
  if (range.count == shape.numel()) return {name, dtype, shape};
  return {
      fmt::format("{}[{}:{}]", name, range.begin, range.begin + range.count), dtype, {range.count}};
}

uint64_t file_checksum(std::string header, const std::vector<uint64_t>& checksums) {
  for (const uint64_t& checksum : checksums) {
    header.append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  }
  return XXH3_64bits(header.data(), header.size());
}

void write_values(const Array& values, const std::function<void(const void*, int64_t)>& append,
                  std::vector<uint64_t>& checksums) {
  std::vector<char> staged;
  View view;
  if (values.device() == Device::cpu) {
    view = acquire(values);
  } else {
    staged.resize(values.bytes());
    values.download(staged.data());
  }
  const char* bytes = view ? view.data<char>() : staged.data();
  const int64_t size = element_size(values.dtype);
  for_each_piece(values.numel(), kBlockElements, [&](Range block) {
    checksums.push_back(XXH3_64bits(bytes + block.begin * size, block.count * size));
  });
  append(bytes, values.bytes());
}

}  // namespace

std::string tensor_file_name(int rank) { return fmt::format("rank-{:05}.safetensors", rank); }

WrittenFile write_tensor_file(const std::string& path, std::vector<Source> sources, int rank,
                              bool may_leave_rest) {
  std::erase_if(sources, [&](const Source& each) { return each.partition.of(rank).count == 0; });
  std::ranges::stable_sort(sources, {}, [](const Source& s) { return -element_size(s.dtype); });
  std::vector<safetensors::Declaration> declarations;
  int64_t blocks = 0;
  int64_t tensor_bytes = 0;
  for (const Source& source : sources) {
    const Range mine = source.partition.of(rank);
    declarations.push_back(declare(source.name, source.dtype, source.shape, mine));
    blocks += blocks_in(mine.count);
    tensor_bytes += mine.count * element_size(source.dtype);
  }
  // As bytes, since the table comes last and so cannot be aligned.
  const int64_t table_bytes = blocks * int64_t{sizeof(uint64_t)};
  declarations.push_back({kChecksums, DType::uint8, {blocks, sizeof(uint64_t)}});

  safetensors::Writer writer(path, declarations);
  auto rest = may_leave_rest ? Snapshot::if_memory_allows(tensor_bytes + table_bytes) : nullptr;
  if (rest) writer.leave_rest();
  const auto append = [&](const void* from, int64_t bytes) {
    rest ? rest->append(from, bytes) : writer.append(from, bytes);
  };
  std::vector<uint64_t> checksums;
  for (const Source& source : sources) {
    const Range mine = source.partition.of(rank);
    for_each_piece(mine.count, kTransferElements, [&](Range piece) {
      write_values(source.read({mine.begin + piece.begin, piece.count}), append, checksums);
    });
  }
  append(checksums.data(), table_bytes);
  return {writer.finish(), file_checksum(writer.header(), checksums), std::move(rest)};
}

SavedTensor describe(const Source& source, int ranks) {
  SavedTensor tensor{source.dtype, source.shape};
  for (int rank = 0; rank < ranks; ++rank) {
    const Range range = source.partition.of(rank);
    if (range.count > 0) tensor.pieces.push_back({rank, range});
  }
  std::ranges::sort(tensor.pieces, {}, [](const auto& piece) { return piece.range.begin; });
  return tensor;
}

class TensorReader::OpenFile {
 public:
  OpenFile(const std::string& path, uint64_t checksum) : reader_(path) {
    const safetensors::Entry& table = reader_.at(kChecksums);
    int64_t blocks = 0;
    for (const safetensors::Entry& entry : reader_.entries()) {
      first_blocks_[&entry] = blocks;
      if (&entry != &table) blocks += blocks_in(entry.shape.numel());
    }
    checksums_.resize(blocks);
    if (table.bytes != blocks * int64_t{sizeof(uint64_t)}) {
      fail<InputError>("{} has {} bytes of checksums for {} blocks.", path, table.bytes, blocks);
    }
    reader_.file().read(table.offset, checksums_.data(), table.bytes);
    std::string header(reader_.header_bytes(), '\0');
    reader_.file().read(0, header.data(), std::ssize(header));
    if (file_checksum(std::move(header), checksums_) != checksum) {
      fail<InputError>("{} does not match its checksum in the manifest.", path);
    }
  }

  const safetensors::Entry& entry(const std::string& name, const SavedTensor& tensor,
                                  Range range) const {
    const safetensors::Declaration expected = declare(name, tensor.dtype, tensor.shape, range);
    const safetensors::Entry& entry = reader_.at(expected.name);
    if (expected.name == kChecksums || entry.shape != expected.shape ||
        safetensors::type_named(entry.type) != expected.dtype) {
      fail<InputError>("{} holds '{}' as {} of shape {}, unlike the manifest.",
                       reader_.file().path(), entry.name, entry.type, entry.shape);
    }
    return entry;
  }

  void read(const safetensors::Entry& entry, Range range, char* into) const {
    const int64_t elements = entry.shape.numel();
    const int64_t size = entry.bytes / elements;
    const int64_t end = range.begin + range.count;
    std::vector<char> staged;
    for (int64_t index = range.begin / kBlockElements; index * kBlockElements < end; ++index) {
      const int64_t first = index * kBlockElements;
      const int64_t count = std::min(kBlockElements, elements - first);
      const int64_t from = std::max(first, range.begin);
      const int64_t wanted = std::min(first + count, end) - from;
      char* target = into + (from - range.begin) * size;
      if (wanted < count) staged.resize(count * size);
      char* block = wanted < count ? staged.data() : target;
      reader_.read(entry, first, count, block);
      if (XXH3_64bits(block, count * size) != checksums_[first_blocks_.at(&entry) + index]) {
        fail<InputError>("{} is damaged: elements {} to {} of '{}' do not match their checksum.",
                         reader_.file().path(), first, first + count, entry.name);
      }
      if (wanted < count) std::memcpy(target, block + (from - first) * size, wanted * size);
    }
  }

 private:
  safetensors::Reader reader_;
  std::vector<uint64_t> checksums_;
  std::map<const safetensors::Entry*, int64_t> first_blocks_;
};

TensorReader::TensorReader(std::string folder, Manifest manifest)
    : folder_(std::move(folder)), manifest_(std::move(manifest)) {}

TensorReader::~TensorReader() = default;

TensorReader::OpenFile& TensorReader::file(int64_t index) {
  // A rank may need the files of thousands of others, which is more than it may keep open.
  constexpr size_t kMaxOpenFiles = 256;
  if (!files_.contains(index)) {
    if (files_.size() == kMaxOpenFiles) files_.erase(std::prev(files_.end()));
    const auto& [name, checksum] = manifest_.files.at(index);
    files_.emplace(index, std::make_unique<OpenFile>(folder_ + "/" + name, checksum));
  }
  return *files_.at(index);
}

void TensorReader::require_pieces(const std::string& name) {
  const SavedTensor& tensor = manifest_.tensors.at(name);
  for (const auto& [index, range] : tensor.pieces) file(index).entry(name, tensor, range);
}

void TensorReader::read(const std::string& name, Range range, void* into) {
  const SavedTensor& tensor = manifest_.tensors.at(name);
  for (const auto& [index, piece] : tensor.pieces) {
    const int64_t begin = std::max(range.begin, piece.begin);
    const int64_t end = std::min(range.begin + range.count, piece.begin + piece.count);
    if (begin >= end) continue;
    const OpenFile& source = file(index);
    source.read(source.entry(name, tensor, piece), {begin - piece.begin, end - begin},
                static_cast<char*>(into) + (begin - range.begin) * element_size(tensor.dtype));
  }
}

void TensorReader::read_floats(const std::string& name, Range range, float* into) {
  read(name, range, into);
  safetensors::widen(manifest_.tensors.at(name).dtype, into, range.count);
}

void TensorReader::read(const std::string& name, int64_t begin, const Array& into) {
  const auto fill = [&](void* host) {
    if (into.dtype != DType::float32) return read(name, {begin, into.numel()}, host);
    read_floats(name, {begin, into.numel()}, static_cast<float*>(host));
  };
  if (into.device() == Device::cpu) return fill(acquire(into).address);
  std::vector<char> staged(into.bytes());
  fill(staged.data());
  into.upload(staged.data());
}

}  // namespace lockstep::zero
