#include "apps/text/example_encoder.hpp"

#include <fmt/ranges.h>

#include <utility>

#include "data/jinja/printing.hpp"
#include "data/rows/fields.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

constexpr const char* kChatColumns[] = {"system",    "system_prompt", "tools",
                                        "functions", "documents",     "chat_template_kwargs"};

CorpusOptions with_usual_columns(CorpusOptions options) {
  std::erase_if(options.columns,
                [](const auto& each) { return each.first != "role" && each.first != "content"; });
  return options;
}

}  // namespace

class ExampleEncoder::View final : public DataRow {
 public:
  View(ExampleEncoder& encoder, const RawRow& raw, const jinja::Value& object)
      : encoder_(encoder), raw_(raw), object_(object), fields_(object, encoder.options_.columns) {}

  std::string json() override {
    is_read_whole_ = true;
    return as_json(object_).bytes();
  }
  bool has(const std::string& column) const override { return fields_.peek({column}).is_defined(); }
  bool has_messages(const std::string& column) const override {
    const jinja::Value value = fields_.peek({column});
    return value.if_text() != nullptr ? is_json_of_messages(value.text().bytes())
                                      : value.if_list() != nullptr;
  }
  std::string text(const std::string& column) override {
    const jinja::Value value = take(column);
    return (value.if_text() != nullptr ? value.text() : as_json(value)).bytes();
  }

  Document tokens(const std::string& column) override {
    const Tokenizer& tokenizer = encoder_.tokenizer_;
    const std::string words = text(column);
    const std::vector<Token> own =
        tokenizer.encode_parts({{words, encoder_.options_.special_tokens}});
    found_.note_text(tokenizer, words, raw_.place);
    Document document;
    if (const auto start = tokenizer.start_token(); start && (own.empty() || own[0] != start))
      document.append({&*start, 1}, false);
    document.append(own, false);
    return document;
  }

  Document prompt() override {
    take("prompt");
    for (const char* column : kChatColumns) fields_.take({column});
    const Prompt prompt = without_place([&] { return encoder_.prompts_.encode(raw_); });
    remarks_.merge(std::exchange(encoder_.prompts_.remarks, {}));
    found_.has_chats |= prompt.is_chat;
    Document document;
    document.append(prompt.tokens, false);
    return document;
  }

  Document answer(const std::string& column) override {
    jinja::Value completion = take(column);
    jinja::Value prompt;
    if (!has("prompt") && completion.if_list() != nullptr && completion.items().size() > 1) {
      // A whole chat, whose last message is the answer.
      jinja::Items messages = completion.items();
      completion = jinja::Items{messages.back()};
      messages.pop_back();
      prompt = std::move(messages);
    } else {
      prompt = take("prompt");
    }
    jinja::Entries entries{{jinja::text_value("prompt"), prompt},
                           {jinja::text_value("completion"), completion}};
    for (const char* extra : kChatColumns) {
      if (const jinja::Value value = fields_.take({extra}); value.is_defined())
        entries.emplace_back(jinja::text_value(extra), value);
    }
    const RawRow pair{as_json(std::move(entries)).bytes(), raw_.place};
    return without_place([&] { return encoder_.answers_.encode(pair, found_); });
  }

  int64_t context() const override { return encoder_.context_; }
  void warn(const std::string& problem) override { remarks_.insert("warning: " + problem); }

  /// Each remark counts once for the row.
  Findings findings() && {
    for (const auto& [name, value] : is_read_whole_ ? jinja::Entries() : fields_.rest()) {
      if (const auto remark = remark_on_unread(name, value)) remarks_.insert(*remark);
    }
    for (auto& [remark, rows] : found_.rows_by_remark) rows = 1;
    for (const std::string& remark : remarks_) found_.rows_by_remark[remark] = 1;
    for (const auto& [usual, own] : encoder_.options_.columns) {
      if (fields_.is_renamed(usual)) found_.renamed.insert(usual);
    }
    return std::move(found_);
  }

 private:
  jinja::Value take(const std::string& column) {
    if (has(column)) return fields_.take({column});
    const auto own = encoder_.options_.columns.find(column);
    if (const jinja::Value* value =
            object_.if_dict()->field(own == encoder_.options_.columns.end() ? column : own->second);
        value != nullptr && value->is_none()) {
      fail<InputError>("the row's {} is null. Fill it in, or remove the row.", column);
    }
    std::vector<std::string> names;
    for (const jinja::Value& name : object_.items()) names.push_back(name.text().bytes());
    fail<InputError>(
        "the row has no {0}. It has the columns {{{1:.200}}}. Name yours, as in "
        "data.columns.{0}=NAME.",
        column, fmt::format("{:?}", fmt::join(names, ", ")));
  }

  /// The caller adds the place to every error.
  template <class Encode>
  auto without_place(const Encode& encode) const -> decltype(encode()) {
    try {
      return encode();
    } catch (const InputError& error) {
      const std::string message = error.what();
      const std::string place = raw_.place + ": ";
      throw InputError(message.starts_with(place) ? message.substr(place.size()) : message);
    }
  }

  ExampleEncoder& encoder_;
  const RawRow& raw_;
  const jinja::Value& object_;
  Fields fields_;
  Findings found_;
  std::set<std::string> remarks_;
  bool is_read_whole_ = false;
};

ExampleEncoder::ExampleEncoder(const Tokenizer& tokenizer, const CorpusOptions& options,
                               int64_t context)
    : tokenizer_(tokenizer),
      options_(options),
      answer_options_(with_usual_columns(options)),
      answers_(tokenizer, answer_options_),
      prompts_(tokenizer, options),
      context_(context) {}

Example ExampleEncoder::encode(const RawRow& raw, const std::function<Example(DataRow&)>& read,
                               Findings& findings) {
  const jinja::Value object = parse_value(raw.json, raw.place);
  try {
    if (object.if_dict() == nullptr)
      fail<InputError>("the row must be an object, with a name for each column.");
    View row(*this, raw, object);
    Example example = read(row);
    for (const Document& document : example.documents) findings.note_tokens(document.tokens);
    findings.add(std::move(row).findings());
    return example;
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", raw.place, error.what());
  }
}

std::unique_ptr<RowReader> open_rows(const std::string& file, ColumnNames columns,
                                     const std::string& main_column) {
  // A header is known by making a form, and one column alone makes that of a text.
  const std::string own = columns.contains(main_column) ? columns.at(main_column) : main_column;
  columns["text"] = own;
  return row_format_of(file)->open(file, columns);
}

}  // namespace lockstep::apps
