#include "apps/config/yaml.hpp"

#include <yaml-cpp/emitterstyle.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <yaml-cpp/binary.h>
#include <algorithm>
#include <cctype>
#include <map>
#include <sstream>

#include "data/text/utf8.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

constexpr size_t kMaxYamlDepth = 16;
constexpr int64_t kMaxValues = 100'000;  // with aliases expanded

using Kind = YamlNode::Kind;
using YAML::anchor_t;
using YAML::Mark;

class TreeBuilder : public YAML::EventHandler {
 public:
  explicit TreeBuilder(std::string source) : source_(std::move(source)) {}

  YamlNode root() const { return root_ ? *root_ : YamlNode(); }

  void OnDocumentStart(const Mark&) override {}
  void OnDocumentEnd() override {}

  void OnNull(const Mark& mark, anchor_t anchor) override {
    open(Kind::null, mark, "", anchor);
    close();
  }
  void OnScalar(const Mark& mark, const std::string& tag, anchor_t anchor,
                const std::string& value) override {
    std::string& text = open(Kind::scalar, mark, tag, anchor).text = value;
    if (tag == "tag:yaml.org,2002:binary") {
      const std::vector<unsigned char> bytes = YAML::DecodeBase64(value);
      text.assign(bytes.begin(), bytes.end());
    }
    close();
  }
  void OnSequenceStart(const Mark& mark, const std::string& tag, anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open(Kind::list, mark, tag, anchor);
  }
  void OnMapStart(const Mark& mark, const std::string& tag, anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open(Kind::map, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

  void OnAlias(const Mark& mark, anchor_t anchor) override {
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) refuse(mark, "an alias refers to itself. Write the value out.");
    count(found->second.values, mark);
    attach(found->second.node);
  }

 private:
  struct Open {
    std::shared_ptr<YamlNode> node;
    anchor_t anchor;
    int64_t values_before;
  };
  struct Anchored {
    std::shared_ptr<const YamlNode> node;
    int64_t values;
  };

  YamlNode& open(Kind kind, const Mark& mark, const std::string& tag, anchor_t anchor) {
    if (root_ && kind != Kind::null) refuse(mark, "a second document starts. Keep only one.");
    if (open_.size() == kMaxYamlDepth) {
      refuse(mark,
             fmt::format("values are nested more than {} deep. Flatten them.", kMaxYamlDepth));
    }
    if (tag.size() > 1 && tag.starts_with('!')) {
      refuse(mark, fmt::format("the tag {} has no meaning here. Write the value out.", tag));
    }
    open_.push_back({std::make_shared<YamlNode>(YamlNode{kind, mark.line + 1}), anchor, values_});
    count(1, mark);
    return *open_.back().node;
  }

  void close() {
    const Open done = open_.back();
    open_.pop_back();
    if (done.anchor != YAML::NullAnchor) {
      anchored_[done.anchor] = {done.node, values_ - done.values_before};
    }
    attach(done.node);
  }

  void attach(const std::shared_ptr<const YamlNode>& node) {
    if (!open_.empty()) {
      open_.back().node->children.push_back(node);
    } else if (!root_) {
      root_ = node;
    }
  }

  void count(int64_t values, const Mark& mark) {
    values_ += values;
    if (values_ <= kMaxValues) return;
    refuse(mark, fmt::format("there are more than {} values, with aliases expanded. Use fewer.",
                             kMaxValues));
  }

  [[noreturn]] void refuse(const Mark& mark, const std::string& problem) const {
    fail<InputError>("{}:{}: {}", source_, mark.line + 1, problem);
  }

  std::string source_;
  std::shared_ptr<const YamlNode> root_;
  std::vector<Open> open_;
  std::map<anchor_t, Anchored> anchored_;
  int64_t values_ = 0;
};

/// What editors and copying from a page leave behind. yaml-cpp would misread it, or refuse it
/// without naming the cause.
void check_lines(const std::string& text, const std::string& source) {
  const bool is_json = text.starts_with('{');  // which may be indented with anything
  std::istringstream lines(text);
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    const size_t start = line.find_first_not_of(" \t");
    if (start == std::string::npos || line[start] == '#') continue;
    if (!is_json && line.find('\t') < start) {
      fail<InputError>("{}:{}: the line is indented with a tab. Use spaces.", source, number);
    }
    if (line.find("\u00A0") == start || line.find(":\u00A0") < line.find(" #")) {
      fail<InputError>("{}:{}: the line has a no-break space. Use plain spaces.", source, number);
    }
    if (line.starts_with("```")) {
      fail<InputError>("{}:{}: this is a Markdown code fence. Remove the line.", source, number);
    }
  }
}

}  // namespace

YamlNode parse_yaml(const std::string& text, const std::string& source) {
  check_lines(text, source);
  std::istringstream stream(text);
  TreeBuilder builder(source);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    fail<InputError>(
        "{}:{}: this is not valid YAML ({}). Check the indentation, brackets and quotes here and "
        "on the lines above.",
        source, error.mark.line + 1, error.msg);
  }
  return builder.root();
}

std::string yaml_scalar(const std::string& text) {
  const auto is_plain = [](unsigned char byte) {
    return std::isalnum(byte) != 0 || std::string_view("._/+-").find(byte) != std::string::npos;
  };
  const bool is_special = text.empty() || text == "-" || text == "null";
  if (!is_special && std::all_of(text.begin(), text.end(), is_plain)) return text;
  // A file's name may be any bytes, and YAML's text may not.
  if (utf8::repaired(text) != text)
    return "!!binary " +
           YAML::EncodeBase64(reinterpret_cast<const unsigned char*>(text.data()), text.size());
  std::string quoted = "\"";
  for (const unsigned char byte : text) {
    if (byte == '"' || byte == '\\') quoted += '\\';
    quoted += byte < ' ' ? fmt::format("\\x{:02x}", byte) : std::string(1, static_cast<char>(byte));
  }
  return quoted + '"';
}

}  // namespace lockstep::apps
