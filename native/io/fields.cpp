#include "io/fields.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <set>

#include "text/unicode.h"

namespace seqsmith {
namespace {

using Kind = Json::Kind;

std::string plain(double bound) {
  return bound == std::floor(bound) ? std::to_string(std::llround(bound)) : Json(bound).dump();
}

Error malformed(const std::string& cause) {
  return {Fault::model, "its header is incomplete or malformed (" + cause + ")"};
}

}  // namespace

Fields::Fields(Json object, Fault fault) : object_(std::move(object)), fault_(fault) {
  if (!object_.is(Kind::object) && !object_.is_null())
    throw Error(fault, "the settings must be a JSON object, not " + object_.shown());
}

const Json& Fields::any(std::string_view name) {
  if (object_.members().size()) known_.push_back(name);
  return object_[name];
}

void Fields::refuse(std::string_view name, std::string_view wanted) const {
  const std::string rule = sentence(" must be ", wanted, ", not ", object_[name].shown());
  if (fault_ == Fault::setting) throw Error(fault_, flag(name) + rule, name);
  throw malformed(quote(name) + (object_.find(name) ? rule : " is missing"));
}

void Fields::finish() const {
  for (const auto& [name, value] : object_.members()) {
    if (std::find(known_.begin(), known_.end(), name) != known_.end()) continue;
    if (fault_ == Fault::model) throw malformed(quote(name) + " has no place there");
    std::string listing;
    for (const std::string_view own : std::set(known_.begin(), known_.end()))
      listing += sentence(listing.empty() ? "; it has " : ", ", own);
    throw Error(fault_, "this call has no setting " + quote(name) + listing);
  }
}

double Fields::number(std::string_view name, double least, double most, std::optional<double> usual) {
  const Json& value = any(name);
  if (value.is_null() && usual) return *usual;
  if (!value.is_number() || !std::isfinite(value.number())) refuse(name, "a finite number");
  if (value.number() < least) refuse(name, "at least " + plain(least));
  if (value.number() > most) refuse(name, "at most " + plain(most));
  return value.number();
}

double Fields::share(std::string_view name, double usual) {
  const double value = number(name, 0, 1, usual);
  if (value == 0) refuse(name, "above 0");
  return value;
}

Index Fields::count(std::string_view name, Index least, std::optional<Index> usual) {
  const Json& value = any(name);
  if (value.is_null() && usual) return *usual;
  if (!value.is(Kind::whole)) refuse(name, "a whole number");
  constexpr auto endless = double(std::numeric_limits<Index>::max() / 2 + 1);
  return Index(std::min(number(name, double(least), HUGE_VAL), endless));
}

Index Fields::whole(std::string_view name, Index least, Index most, std::optional<Index> usual) {
  const Index value = count(name, least, usual);
  if (has(name)) number(name, double(least), double(most));
  return value;
}

std::optional<std::uint64_t> Fields::seed(std::string_view name) {
  if (!has(name)) return {};
  const std::string digits = object_[name].digits();
  std::uint64_t value = 0;
  if (!object_[name].is(Kind::whole) ||
      std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc())
    refuse(name, "a whole number from 0 to 2^64 - 1");
  return value;
}

bool Fields::truth(std::string_view name, std::optional<bool> usual) {
  const Json& value = any(name);
  if (value.is_null() && usual) return *usual;
  if (!value.is(Kind::boolean)) refuse(name, "true or false");
  return value.number() != 0;
}

int Fields::choice(std::string_view name, std::initializer_list<std::string_view> choices,
                   std::optional<int> usual) {
  const Json& value = any(name);
  if (value.is_null() && usual) return *usual;
  const auto found = std::find(choices.begin(), choices.end(), value.text());
  if (value.is(Kind::text) && found != choices.end()) return int(found - choices.begin());
  std::string wanted;
  for (const std::string_view own : choices) wanted += sentence(wanted.empty() ? "one of " : ", ", own);
  refuse(name, wanted);
}

const Json::Array& Fields::texts(std::string_view name) {
  if (!are_texts(any(name))) refuse(name, "a list of strings");
  return object_[name].items();
}

std::vector<float> Fields::numbers(std::string_view name, Index size) {
  std::vector<float> values;
  for (const Json& item : any(name).items()) {
    if (item.is_number() && std::abs(item.number()) <= 1e6) values.push_back(float(item.number()));
  }
  if (has(name) && (std::ssize(values) != size || values.size() != object_[name].items().size()))
    refuse(name, sentence("a list of ", counted(size, "number"), " within a million of 0"));
  return values;
}

Fields Fields::object(std::string_view name) {
  if (!any(name).is(Kind::object)) refuse(name, "an object");
  return {object_[name], fault_};
}

bool are_texts(const Json& value) {
  auto is_text = [](const Json& item) { return item.is(Kind::text); };
  return value.is(Kind::array) && std::all_of(value.items().begin(), value.items().end(), is_text);
}

}  // namespace seqsmith
