#include "text/conditions.h"

#include <algorithm>

#include "text/normalisation.h"

namespace seqsmith {
namespace {

constexpr Index most_columns = 16, choices_named = 12;

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0, end; start <= text.size(); start = end + 1) {
    end = std::min(text.find(separator, start), text.size());
    parts.push_back(strip(text.substr(start, end - start)));
  }
  return parts;
}

}  // namespace

Conditions::Conditions(const Json& stored) {
  bool is_sound = stored.is_null() || !stored.items().empty();
  for (const Json& entry : stored.items()) {
    const Json::Array& parts = entry.items();
    is_sound &= parts.size() == 2 && parts[0].is(Json::Kind::whole) && parts[1].is(Json::Kind::text) &&
                0 <= parts[0].number() && parts[0].number() < most_columns;
    if (!is_sound) break;
    const auto& [column, symbol] = symbols_.emplace_back(Index(parts[0].number()), parts[1].text());
    ids_[sentence(column, "\t", symbol)] = std::int32_t(size() - 1);
    columns_ = std::max(columns_, column + 1);
  }
  if (!is_sound) throw Error(Fault::model, "its conditions are malformed");
}

Json Conditions::to_json() const {
  std::vector<Json::Array> columns(static_cast<std::size_t>(columns_));
  for (const auto& [column, symbol] : symbols_) columns[std::size_t(column)].push_back(symbol);
  return Json::array_of(columns);
}

std::string Conditions::choices(std::optional<Index> column) const {
  std::string text;
  Index count = 0;
  for (const auto& [own, symbol] : symbols_) {
    if (own == column.value_or(own) && count++ < choices_named)
      text += (text.empty() ? "" : ", ") + quote(symbol);
  }
  return count > choices_named ? sentence(text, " and ", count - choices_named, " more") : text;
}

Symbols Conditions::named_in(std::string_view condition) const {
  const std::string normal = normalise(condition);
  std::vector<std::string_view> cells = split(normal, '\t');
  while (std::ssize(cells) > columns_ && cells.back().empty()) cells.pop_back();
  // A row of the training data has its target first.
  if (std::ssize(cells) == columns_ + 1 && ids_.find(sentence("0\t", cells[0])) < 0)
    cells.erase(cells.begin());
  if (std::ssize(cells) > columns_)
    throw Error(Fault::data,
                sentence("it has ", counted(cells.size(), "cell"), " after its source, and the model takes ",
                         counted(columns_, "condition"), ". Part its symbols by ;"));
  Symbols ids;
  for (Index cell = 0; cell < std::ssize(cells); ++cell) {
    for (const std::string_view symbol : split(cells[std::size_t(cell)], ';')) {
      if (symbol.empty()) continue;
      const std::size_t before = ids.size();
      for (Index column = cell; column < (cells.size() > 1 ? cell + 1 : columns_); ++column) {
        if (const std::int32_t id = ids_.find(sentence(column, "\t", symbol)); id >= 0) ids.push_back(id);
      }
      if (ids.size() == before)
        throw Error(Fault::data,
                    sentence("the model has never seen the condition ", quote(symbol), "; it knows ",
                             choices(cells.size() > 1 ? std::optional(cell) : std::nullopt)));
      if (ids.size() > before + 1)
        throw Error(Fault::data,
                    sentence(quote(symbol),
                             " is a value of several conditions; give a cell for each, with tabs between"));
    }
  }
  return ids;
}

Symbols Conditions::encode(std::string_view condition, std::string_view overriding) const {
  Symbols ids = named_in(overriding);
  auto column_of = [&](std::int32_t id) { return symbols_[std::size_t(id)].first; };
  const Symbols set = ids;
  for (const std::int32_t id : named_in(condition)) {
    if (!std::ranges::count(set, column_of(id), column_of)) ids.push_back(id);
  }
  for (Index column = 0; column < columns_; ++column) {
    if (std::ranges::count(ids, column, column_of)) continue;
    auto is_own = [&](const auto& symbol) { return symbol.first == column; };
    const bool is_constant = std::ranges::count_if(symbols_, is_own) == 1;
    const auto only = std::int32_t(std::ranges::find_if(symbols_, is_own) - symbols_.begin());
    if (ids.emplace_back(is_constant ? only : ids_.find(sentence(column, "\t"))) < 0)
      throw Error(Fault::data, sentence("the model needs a condition, among ", choices(column),
                                        ". Give it after a tab, or with ", flag("condition")));
  }
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

}  // namespace seqsmith
