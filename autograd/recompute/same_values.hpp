// How a second run finds out that it has other values than the first.
#pragma once

#include <optional>
#include <string_view>

#include "runtime/memory/array.hpp"

namespace lockstep {

/// It reads them only where the two are not the very same elements, as after a cache has grown.
bool have_same_values(const Array& a, const Array& b);

/// Whether `op` takes only a part of its input, and is not misled by a table that has grown.
bool reads_same_part(std::string_view op, const Array& before, const Array& now);

/// Of a few elements from all over the array. Nothing on a GPU, for which it would have to wait.
std::optional<uint64_t> hash_of_sample(const Array& array);

}  // namespace lockstep
