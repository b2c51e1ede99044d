#include "data/jinja/template.hpp"

#include <algorithm>
#include <utility>

#include "data/jinja/evaluator.hpp"
#include "data/jinja/functions.hpp"
#include "data/jinja/printing.hpp"
#include "runtime/scoped_value.hpp"

namespace lockstep::jinja {
namespace {

/// The message that a value is or was made from, or -1.
int32_t message_of(const Value& value) {
  const Dict* dict = value.if_dict();
  if (dict == nullptr || dict->field("role") == nullptr) return -1;
  for (const char* key : {"role", "content"}) {
    const Value* field = dict->field(key);
    if (field == nullptr || field->if_text() == nullptr || !field->is_true()) continue;
    if (const int32_t message = field->text().spans()[0].origin.message; message >= 0)
      return message;
  }
  return -1;
}

/// 0 if there is no such statement.
int first_line_of(Statement::Kind kind, const Body& body) {
  for (const Statement& statement : body) {
    if (statement.kind == kind) return statement.line;
    for (const Body& inner : statement.bodies) {
      if (const int line = first_line_of(kind, inner)) return line;
    }
  }
  return 0;
}

int64_t steps_for(const Variables& variables) {
  constexpr int64_t kForAnyChat = 5'000'000;
  constexpr int64_t kPerByte = 16;
  int64_t steps = kForAnyChat;
  for (const auto& [name, value] : variables)
    steps += kPerByte * static_cast<int64_t>(value.weight());
  return steps;
}

/// The state of one rendering.
class Renderer {
 public:
  Renderer(const Variables& variables, std::chrono::year_month_day today)
      : evaluator_(steps_for(variables)) {
    evaluator_.scope = std::make_shared<Scope>(Scope{variables});
    evaluator_.scope->variables.merge(global_functions(namespaces_, today));
  }

  Text render(const Body& body) {
    run(body);
    return std::move(output_);
  }
  int line() const { return evaluator_.line; }

 private:
  using Kind = Statement::Kind;
  enum class Flow : uint8_t { onward, leave_loop, next_item };

  /// The message that the template is working on.
  struct Turn {
    int32_t message = -1;
    /// In a loop over something else, the first message that is assigned takes over.
    bool is_open = false;
  };

  ScopedValue<std::shared_ptr<Scope>> enter_scope(std::shared_ptr<Scope> outer) {
    return {evaluator_.scope, std::make_shared<Scope>(Scope{{}, std::move(outer)})};
  }

  Flow run(const Body& body) {
    const Nesting nesting(evaluator_.depth, kMaxDepth);
    for (const Statement& statement : body) {
      evaluator_.line = statement.line;
      evaluator_.budget.spend(1);
      if (const Flow flow = run(statement); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow run(const Statement& statement) {
    switch (statement.kind) {
      case Kind::output:
        print(value_of(statement), false);
        break;
      case Kind::generation:
        print(capture(statement.bodies[0], evaluator_.scope), true);
        break;
      case Kind::assignment:
        assign(statement);
        break;
      case Kind::macro:
        define_macro(statement);
        break;
      case Kind::branch:
        return run_branch(statement);
      case Kind::loop:
        return run_loop(statement);
      case Kind::leave_loop:
        return Flow::leave_loop;
      case Kind::next_item:
        return Flow::next_item;
    }
    return Flow::onward;
  }

  Value value_of(const Statement& statement) {
    if (!statement.bodies.empty())
      evaluator_.captured = capture(statement.bodies[0], evaluator_.scope);
    return evaluator_.value_of(statement.expressions[0]);
  }

  Value capture(const Body& body, std::shared_ptr<Scope> outer) {
    const auto scope = enter_scope(std::move(outer));
    Text before = std::exchange(output_, {});
    run(body);
    return std::exchange(output_, std::move(before));
  }

  void print(const Value& value, bool is_generated) {
    const Value text = value.if_text() != nullptr ? value : printed(value);
    evaluator_.budget.spend(text.cost() * (value.depth() > 0 ? 8 : 1));
    for (auto [begin, end, origin] : text.text().spans()) {
      if (!origin.is_data && turn_.message >= 0) origin.message = turn_.message;
      origin.is_generated |= is_generated;
      output_.append(std::string_view(text.text().bytes()).substr(begin, end - begin), origin);
    }
  }

  /// For a template that gathers its output in a variable.
  Value claimed_for_turn(const Value& value) {
    if (turn_.message < 0 || value.if_text() == nullptr) return value;
    evaluator_.budget.spend(value.cost());
    Text text;
    for (auto [begin, end, origin] : value.text().spans()) {
      if (!origin.is_data && origin.message < 0) origin.message = turn_.message;
      text.append(std::string_view(value.text().bytes()).substr(begin, end - begin), origin);
    }
    return text;
  }

  void notice(const Value& value) {
    if (const int32_t message = turn_.is_open ? message_of(value) : -1; message >= 0)
      turn_ = {message, false};
  }

  void bind(const std::vector<std::string>& names, const Value& value) {
    const Items values = names.size() == 1 ? Items{value} : value.items();
    evaluator_.budget.spend(std::ssize(values));
    if (values.size() != names.size())
      fail<Fault>("it has {} values for {} names", values.size(), names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      evaluator_.scope->variables[names[i]] = values[i];
      notice(values[i]);
    }
  }

  void assign(const Statement& statement) {
    const Value value = value_of(statement);
    if (statement.attribute.empty()) return bind(statement.names, value);
    const Value owner =
        evaluator_.value_of({.kind = Expression::Kind::variable, .name = statement.names[0]});
    if (owner.if_namespace() == nullptr) owner.reject("a namespace");
    (*owner.if_namespace())[statement.attribute] = claimed_for_turn(value);
  }

  Flow run_branch(const Statement& statement) {
    for (size_t i = 0; i < statement.bodies.size(); ++i) {
      const bool is_else = i == statement.expressions.size();
      if (is_else || evaluator_.value_of(statement.expressions[i]).is_true())
        return run(statement.bodies[i]);
    }
    return Flow::onward;
  }

  Value items_of(const Statement& loop) {
    Items items = evaluator_.value_of(loop.expressions[0]).items();
    evaluator_.budget.spend(std::ssize(items) / 2);
    if (loop.expressions.size() == 1) return items;
    const auto scope = enter_scope(evaluator_.scope);
    const ScopedValue<Turn> turn(turn_, {turn_.message, false});
    std::erase_if(items, [&](const Value& item) {
      bind(loop.names, item);
      return !evaluator_.value_of(loop.expressions[1]).is_true();
    });
    return items;
  }

  Flow run_loop(const Statement& loop) {
    const Value all = items_of(loop);
    const Items& items = all.if_list()->items;
    for (int64_t index = 0; index < std::ssize(items); ++index) {
      const auto scope = enter_scope(evaluator_.scope);
      const ScopedValue<Turn> turn(turn_, {turn_.message, true});
      evaluator_.budget.spend(2);
      bind(loop.names, items[index]);
      evaluator_.scope->variables["loop"] = loop_variable(all, index);
      if (run(loop.bodies[0]) == Flow::leave_loop) break;
    }
    return items.empty() && loop.bodies.size() > 1 ? run(loop.bodies[1]) : Flow::onward;
  }

  void define_macro(const Statement& macro) {
    // Weakly, since the scope holds the macro.
    evaluator_.scope->variables[macro.names[0]] =
        Object{[this, &macro, home = std::weak_ptr(evaluator_.scope)](const Arguments& given) {
          if (home.expired())
            fail<Fault>("the macro {} is called outside its scope", macro.names[0]);
          const auto scope = enter_scope(home.lock());
          const ScopedValue<Turn> turn(turn_, {turn_.message, turn_.message < 0});
          bind_parameters(macro, given);
          return capture(macro.bodies[0], evaluator_.scope);
        }};
  }

  void bind_parameters(const Statement& macro, const Arguments& given) {
    const size_t count = macro.expressions.size();
    evaluator_.budget.spend(static_cast<int64_t>(count * given.named.size()));
    size_t used = 0;
    for (size_t i = 0; i < count; ++i) {
      const std::string& name = macro.names[i + 1];
      const bool is_given =
          i < given.positional.size() ||
          std::ranges::any_of(given.named, [&](const auto& each) { return each.first == name; });
      used += is_given ? 1 : 0;
      bind({name}, is_given ? given.get(i, name) : evaluator_.value_of(macro.expressions[i]));
    }
    if (used < given.positional.size() + given.named.size())
      fail<Fault>("the macro {} is given an argument that it lacks", macro.names[0]);
  }

  std::deque<Variables> namespaces_;
  Evaluator evaluator_;
  Text output_;
  Turn turn_;
};

}  // namespace

Template::Template(std::string_view source, std::string name, std::string remedy)
    : name_(std::move(name)), remedy_(std::move(remedy)) {
  int line = 1;
  try {
    if (source.size() > kMaxSourceBytes) fail<Fault>("it has over {} bytes", kMaxSourceBytes);
    body_ = parse(source, line);
  } catch (const Fault& fault) {
    fail_at(line, fault.what());
  }
  generation_line_ = first_line_of(Statement::Kind::generation, body_);
}

Text Template::render(const Variables& variables, std::chrono::year_month_day today) const {
  Renderer renderer(variables, today);
  try {
    return renderer.render(body_);
  } catch (const Refusal& refusal) {
    fail<InputError>("{}, line {}: {}. Change the chat to suit it.", name_, renderer.line(),
                     refusal.what());
  } catch (const Fault& fault) {
    fail_at(renderer.line(), fault.what());
  }
}

void Template::reject(std::string_view problem) const {
  fail_at(marks_generation() ? generation_line_
                             : std::max(1, first_line_of(Statement::Kind::loop, body_)),
          problem);
}

void Template::fail_at(int line, std::string_view problem) const {
  fail<InputError>("{}, line {}: {}. {}", name_, line, problem, remedy_);
}

}  // namespace lockstep::jinja
