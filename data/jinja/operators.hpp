// Operators, subscripts and attributes.
#pragma once

#include "data/jinja/value.hpp"

namespace lockstep::jinja {

/// One of + - * / // % ** ~ == != < <= > >= in
Value operate(std::string_view sign, const Value& left, const Value& right, Budget& budget);

/// subject.name: a method if there is one, and otherwise an item.
Value attribute_of(const Value& subject, const std::string& name);
/// subject[key]: an item if there is one, and otherwise a method.
Value item_of(const Value& subject, const Value& key);
/// subject[start:stop:step]. Each may be none.
Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step);

}  // namespace lockstep::jinja
