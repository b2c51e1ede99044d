#pragma once

#include <string>

namespace lockstep::apps {

/// For a key of transformers, TRL, PEFT, Axolotl, LLaMA-Factory or nanoGPT: a space and a sentence
/// on what to write here, or else nothing. Unless `is_exact`, the key may be mistyped too.
std::string advice_on_foreign_key(const std::string& name, bool is_exact);

}  // namespace lockstep::apps
