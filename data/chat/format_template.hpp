// Writing Jinja, so that other programs prompt a model as it was trained.
#pragma once

#include "data/jinja/value.hpp"
#include "lockstep/data/chat.hpp"

namespace lockstep {

/// A template that prints what plain_messages() and encode_chat() make of a chat.
std::string template_of(const ChatFormat& format);

/// To go before a template: it sets the variables that the caller leaves undefined.
std::string template_defaults(const jinja::Variables& variables);

}  // namespace lockstep
