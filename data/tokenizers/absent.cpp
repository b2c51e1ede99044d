#include "data/tokenizers/absent.hpp"

namespace lockstep {

std::shared_ptr<Tokenizer> absent_tokenizer(int64_t vocab_size) {
  return std::make_shared<AbsentTokenizer>(vocab_size, kNoTokenizer);
}

bool is_absent(const Tokenizer& tokenizer) {
  return dynamic_cast<const AbsentTokenizer*>(&tokenizer) != nullptr;
}

}  // namespace lockstep
