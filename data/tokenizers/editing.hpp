// Changed copies of a BPE or byte tokenizer, whose saved files hold the change. Others are refused.
#pragma once

#include "lockstep/data/tokenizer.hpp"

namespace lockstep {

struct NewToken {
  std::string name;
  bool is_special = false;
};

/// A name that is a token already keeps its number, and the others follow the last.
std::shared_ptr<Tokenizer> with_tokens(const Tokenizer& tokenizer,
                                       const std::vector<NewToken>& tokens);

/// `for_tools` is the template for chats with tools, if that differs.
std::shared_ptr<Tokenizer> with_chat_template(const Tokenizer& tokenizer, const std::string& source,
                                              const std::string& for_tools = "");

/// Without a class, transformers would choose one by the family of the model beside the files.
std::shared_ptr<Tokenizer> with_class_named(const std::shared_ptr<Tokenizer>& tokenizer);

/// Whether transformers gives this tokenizer's ids for the folder into which it was saved.
bool loads_alike(const Tokenizer& tokenizer, const std::string& folder);

}  // namespace lockstep
