#pragma once

#include "data/corpus/encoding.hpp"

namespace lockstep::apps {

/// With a bar on standard error for work that takes a while. `cache` is as the key data.cache.
Encoding make_encoding(const CorpusOptions& corpus, const std::string& cache = "auto");

}  // namespace lockstep::apps
