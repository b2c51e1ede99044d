#pragma once

#include "data/rows/row_forms.hpp"

namespace lockstep {

/// Gathers a row's messages in the form that templates expect, from those of ShareGPT and others.
class MessageList {
 public:
  MessageList(const CorpusOptions& options, Row& row) : options_(options), row_(row) {}

  void add(const char* role, const std::string& content, bool may_be_trained = true);
  void add_all(const jinja::Value& list, bool may_be_trained = true);
  /// Puts it first, unless the messages bring their own.
  void add_system(const std::string& content);

  /// `extras` are the row's tools, documents and arguments for the template.
  Conversation finish(jinja::Entries extras) &&;

 private:
  void add_message(const jinja::Value& given, bool may_be_trained);

  const CorpusOptions& options_;
  Row& row_;
  jinja::Items messages_;
  std::vector<bool> is_trained_;
};

}  // namespace lockstep
