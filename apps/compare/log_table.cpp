#include "apps/compare/log_table.hpp"

#include <algorithm>
#include <cctype>

#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

constexpr size_t kMaxColumns = 10'000;

struct KnownName {
  std::string_view name;
  Role role;
};

// By precedence, with letters alone and without "train" or "training" in front. "value" is what
// TensorBoard calls the one scalar of a download.
constexpr KnownName kKnownNames[] = {
    {"globalstep", Role::step},
    {"trainerglobalstep", Role::step},
    {"step", Role::step},
    {"steps", Role::step},
    {"currentsteps", Role::step},
    {"iteration", Role::step},
    {"iterations", Role::step},
    {"iter", Role::step},
    {"iternum", Role::step},
    {"it", Role::step},
    {"loss", Role::loss},
    {"lossstep", Role::loss},
    {"losstrain", Role::loss},
    {"lmloss", Role::loss},
    {"losses", Role::loss},
    {"value", Role::loss},
    {"gradnorm", Role::grad_norm},
    {"gradientnorm", Role::grad_norm},
    {"lr", Role::lr},
    {"learningrate", Role::lr},
    {"tokenspers", Role::tokens_per_s},
    {"tokenspersecond", Role::tokens_per_s},
};

std::string letters_of(const std::string& name) {
  std::string letters;
  for (const unsigned char byte : name) {
    if (std::isalpha(byte) != 0) letters += static_cast<char>(std::tolower(byte));
  }
  return letters;
}

/// Such as "my-run - train/loss", but not the extremes, scale or validation loss beside it. The
/// run's name, which Weights & Biases puts before the dash, may hold any word.
bool may_be_training_loss(const std::string& name) {
  if (name.ends_with("__MIN") || name.ends_with("__MAX")) return false;
  const size_t dash = name.rfind(" - ");
  const std::string letters = letters_of(dash == std::string::npos ? name : name.substr(dash));
  const auto has = [&](const char* word) { return letters.find(word) != std::string::npos; };
  return has("loss") && std::ranges::none_of(
                            std::initializer_list<const char*>{"valloss", "validloss", "validation",
                                                               "lossval", "eval", "testloss",
                                                               "lossmin", "lossmax", "lossscale"},
                            has);
}

}  // namespace

std::optional<ColumnMeaning> meaning_of(const std::string& name, const std::string& loss_column) {
  if (!loss_column.empty() && name == loss_column) return {{Role::loss, 0}};
  const std::string letters = letters_of(name);
  std::string_view stem = letters;
  if (stem.starts_with("training")) {
    stem.remove_prefix(std::size("training") - 1);
  } else if (stem.starts_with("train") && !stem.starts_with("trainer")) {
    stem.remove_prefix(std::size("train") - 1);
  }
  int precedence = 0;
  for (const auto& [known, role] : kKnownNames) {
    precedence += 2;
    if (stem != known || (role == Role::loss && !loss_column.empty())) continue;
    return {{role, precedence + (stem == letters ? 0 : 1)}};
  }
  if (loss_column.empty() && may_be_training_loss(name)) return {{Role::loss, precedence}};
  return {};
}

void LogTable::set(const std::string& column, std::string cell) {
  const auto [place, is_new] = columns.try_emplace(column);
  if (is_new) place->second.meaning = meaning_of(column, loss_column);
  if (columns.size() > kMaxColumns) {
    fail<InputError>("{} has more than {} columns. Keep the step and the loss.", file, kMaxColumns);
  }
  if (!place->second.meaning || cell.empty()) return;
  auto& cells = place->second.cells;
  cells.emplace_hint(cells.end(), places.size() - 1, std::move(cell));
}

void LogTable::reject(size_t row, const std::string& problem) const {
  fail<InputError>("{}{}{}: {}", file, places_are_lines ? ":" : ", entry ", places[row], problem);
}

std::string_view trim(std::string_view text) {
  for (size_t size = 0; size != text.size();) {
    size = text.size();
    for (const std::string_view space : {" ", "\t", "\n", "\xC2\xA0", "\xE2\x80\x8B"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

}  // namespace lockstep::apps
