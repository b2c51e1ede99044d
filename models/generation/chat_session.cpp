#include "lockstep/models/chat_session.hpp"

#include <algorithm>

#include "data/rows/prompts.hpp"
#include "models/generation/batch_sampler.hpp"
#include "models/generation/text_reader.hpp"
#include "models/note.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

std::vector<Token> chat_prompt(const Tokenizer& tokenizer, const std::vector<ChatMessage>& messages,
                               const CorpusOptions& format) {
  return PromptEncoder(tokenizer, format).encode_messages(messages);
}

struct ChatSession::State {
  LanguageModel& model;
  SamplingOptions options;
  PromptEncoder encoder;
  std::vector<ChatMessage> messages;
  int64_t system_messages;
  generation::CachedText remembered;
};

ChatSession::ChatSession(LanguageModel& model, const Tokenizer& tokenizer, SamplingOptions options,
                         const std::string& system, const CorpusOptions& format)
    : state_(new State{model, std::move(options), {tokenizer, format}, {}, 0, {}}) {
  SamplingOptions& own = state_->options;
  if (own.group != 1)
    fail<InputError>("a chat has one answer, but group is {}. Make it 1.", own.group);
  own.tokenizer = &tokenizer;
  for (const auto end :
       {tokenizer.end_token(), answer_end_token(state_->encoder.chats(), tokenizer)}) {
    if (end) own.end_tokens.push_back(*end);
  }
  if (!system.empty()) state_->messages.push_back({"system", system});
  state_->system_messages = std::ssize(state_->messages);
}

ChatSession::~ChatSession() = default;

Completion ChatSession::reply(const std::string& message) {
  auto& [model, options, encoder, known, system_messages, remembered] = *state_;
  std::vector<ChatMessage> messages = known;
  messages.push_back({"user", message});
  std::vector<Token> prompt = encoder.encode_messages(messages);
  const int64_t room = model.context() - std::min(options.max_new_tokens, model.context() / 4);
  while (std::ssize(prompt) > room && std::ssize(messages) > system_messages + 1) {
    messages.erase(messages.begin() + system_messages, messages.begin() + system_messages + 2);
    prompt = encoder.encode_messages(messages);
  }
  Completion answer = generation::sample_batch(model, {prompt}, options,
                                               {.is_answer = {true}, .remembered = &remembered})[0];
  if (messages.size() <= known.size()) {
    note(fmt::format("the chat has outgrown the context of {} tokens, so its oldest turns go.",
                     model.context()));
  }
  messages.push_back({"assistant", answer.text});
  known = std::move(messages);
  ++options.step;  // asking again after clear() may give another answer
  return answer;
}

const std::vector<ChatMessage>& ChatSession::messages() const { return state_->messages; }

void ChatSession::clear() {
  state_->messages.resize(state_->system_messages);
  state_->remembered = {};
}

}  // namespace lockstep
