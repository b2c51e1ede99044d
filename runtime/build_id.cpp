#include "runtime/build_id.hpp"

#include <fmt/core.h>
#include <link.h>

#include <span>
#include <string_view>

namespace lockstep {
namespace {

std::string_view find_id_note(std::string_view notes) {
  const auto padded = [](size_t bytes) { return (bytes + 3) / 4 * 4; };
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(notes.data());
    const size_t content = sizeof note + padded(note.n_namesz);
    if (content + padded(note.n_descsz) > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID) return notes.substr(content, note.n_descsz);
    notes.remove_prefix(content + padded(note.n_descsz));
  }
  return {};
}

struct Search {
  uintptr_t address;
  std::string_view id;
};

/// Stops the walk at the loaded object that holds the address.
int visit(dl_phdr_info* object, size_t, void* data) {
  Search& search = *static_cast<Search*>(data);
  bool is_own = false;
  std::string_view id;
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
    is_own |= segment.p_type == PT_LOAD && search.address - start < segment.p_memsz;
    if (segment.p_type != PT_NOTE || !id.empty()) continue;
    id = find_id_note({reinterpret_cast<const char*>(start), segment.p_memsz});
  }
  if (is_own) search.id = id;
  return is_own ? 1 : 0;
}

}  // namespace

std::string linker_build_id(const void* address) {
  constexpr size_t kBytesShown = 8;
  Search search{reinterpret_cast<uintptr_t>(address)};
  dl_iterate_phdr(visit, &search);
  std::string text;
  for (const unsigned char byte : search.id.substr(0, kBytesShown))
    text += fmt::format("{:02x}", byte);
  return text.empty() ? "unknown" : text;
}

}  // namespace lockstep
