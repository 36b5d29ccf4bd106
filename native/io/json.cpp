#include "io/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "runtime/error.h"
#include "text/unicode.h"

namespace seqsmith {
namespace {

using Kind = Json::Kind;

constexpr int deepest = 100;
constexpr std::string_view escaped = "\"\\\b\f\n\r\t/", escapes = "\"\\bfnrt/";

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Json document() {
    if (!is_utf8(text_)) throw std::invalid_argument("it is not UTF-8");
    Json parsed = value(0);
    skip_spaces();
    require(place_ == text_.size());
    return parsed;
  }

 private:
  void require(bool condition) const {
    if (!condition) throw std::invalid_argument(sentence("it is not valid JSON at byte ", place_));
  }

  bool take(std::string_view word) {
    if (!text_.substr(place_).starts_with(word)) return false;
    place_ += word.size();
    return true;
  }

  std::string_view take_all(std::string_view members) {
    const std::size_t start = place_;
    place_ = std::min(text_.find_first_not_of(members, start), text_.size());
    return text_.substr(start, place_ - start);
  }

  void skip_spaces() { take_all(" \t\n\r"); }
  bool take_mark(std::string_view mark) { return skip_spaces(), take(mark); }

  template <class Read>
  void list(int depth, std::string_view closing, Read read) {
    if (depth >= deepest) throw std::invalid_argument("it is nested too deeply");
    if (take_mark(closing)) return;
    do read();
    while (take_mark(","));
    require(take(closing));
  }

  Json value(int depth) {
    if (take_mark("\"")) return string();
    if (take("[")) {
      Json::Array items;
      list(depth, "]", [&] { items.push_back(value(depth + 1)); });
      return items;
    }
    if (take("{")) {
      Json::Object members;
      list(depth, "}", [&] {
        require(take_mark("\""));
        std::string key = string();
        require(take_mark(":"));
        members.emplace_back(std::move(key), value(depth + 1));
      });
      return members;
    }
    if (take("null")) return {};
    if (take("true")) return true;
    if (take("false")) return false;
    if (take("NaN")) return std::nan("");
    return number();
  }

  std::string_view digits() {
    const std::string_view found = take_all("0123456789");
    require(!found.empty());
    return found;
  }

  Json number() {
    std::string mantissa = take("-") ? "-" : "";
    if (take("Infinity")) return mantissa.empty() ? HUGE_VAL : -HUGE_VAL;
    mantissa += take("0") ? "0" : digits();
    const std::string_view fraction = take(".") ? digits() : "";
    long long exponent = 0;
    if (take("e") || take("E")) {
      const bool is_negative = !take("+") && take("-");
      for (const char digit : digits()) exponent = std::min(10 * exponent + digit - '0', 1ll << 40);
      if (is_negative) exponent = -exponent;
    } else if (fraction.empty()) {
      return Json::whole(mantissa);
    }
    // With no decimal point, the host program's locale cannot change how it is read.
    mantissa.append(fraction).append("e").append(std::to_string(exponent - std::ssize(fraction)));
    return std::strtod(mantissa.c_str(), nullptr);
  }

  char32_t code_unit() {
    const std::string_view hex = text_.substr(place_, 4);
    std::uint16_t unit = 0;
    require(std::from_chars(hex.data(), hex.data() + hex.size(), unit, 16).ptr - hex.data() == 4);
    place_ += 4;
    return unit;
  }

  char32_t code_point() {
    const char32_t high = code_unit();
    const std::size_t after = place_;
    if (high >> 10 == 0xd800 >> 10 && take("\\u")) {
      if (const char32_t low = code_unit(); low >> 10 == 0xdc00 >> 10)
        return 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
    }
    place_ = after;
    return high;
  }

  char next() {
    require(place_ < text_.size() && static_cast<unsigned char>(text_[place_]) >= ' ');
    return text_[place_++];
  }

  std::string string() {
    std::string text;
    for (char byte; (byte = next()) != '"';) {
      if (byte != '\\') {
        text += byte;
      } else if (take("u")) {
        append(text, code_point());
      } else {
        const std::size_t found = escapes.find(next());
        require(found != escapes.npos);
        text += escaped[found];
      }
    }
    return text;
  }

  std::string_view text_;
  std::size_t place_ = 0;
};

struct Writer {
  bool is_canonical;
  std::string out = {};

  void code_unit(char32_t unit) {
    char escape[12];
    std::snprintf(escape, sizeof escape, "\\u%04x", unsigned(unit));
    out += escape;
  }

  void string(std::string_view text) {
    out += '"';
    for (const auto [code, start, end] : Characters{text}) {
      if (code < ' ' || code == '"' || code == '\\') {
        const std::size_t found = escaped.find(char(code));
        found == escaped.npos ? code_unit(code) : void(out += {'\\', escapes[found]});
      } else if (is_canonical ? code < 0x7f : !is_surrogate(code)) {
        append(out, code);
      } else if (code < 0x10000) {
        code_unit(code);
      } else {
        code_unit(0xd800 + ((code - 0x10000) >> 10));
        code_unit(0xdc00 + (code & 0x3ff));
      }
    }
    out += '"';
  }

  // Python's repr: the fewest digits that keep the value, with an exponent only if it is far from 1.
  void number(double value) {
    if (!std::isfinite(value)) {
      out += !is_canonical ? "null" : std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
      return;
    }
    const bool is_plain = value == 0 || (1e-4 <= std::abs(value) && std::abs(value) < 1e16);
    const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
    char buffer[32];
    const std::string_view digits(buffer, std::to_chars(buffer, std::end(buffer), value, format).ptr);
    out += digits;
    if (is_plain && digits.find('.') == digits.npos) out += ".0";
  }

  void object(const Json::Object& members) {
    std::vector<const Json::Object::value_type*> order;
    for (const auto& member : members) order.push_back(&member);
    if (is_canonical)
      std::stable_sort(order.begin(), order.end(), [](auto a, auto b) { return a->first < b->first; });
    out += '{';
    for (const auto* member : order) {
      if (member != order.front()) out += ", ";
      string(member->first);
      out += ": ";
      write(member->second);
    }
    out += '}';
  }

  Writer& write(const Json& value) {
    if (value.is(Kind::object)) {
      object(value.members());
    } else if (value.is(Kind::array)) {
      out += '[';
      for (const Json& item : value.items()) {
        if (&item != value.items().data()) out += ", ";
        write(item);
      }
      out += ']';
    } else if (value.is(Kind::text)) {
      string(value.text());
    } else if (value.is(Kind::number)) {
      number(value.number());
    } else if (value.is(Kind::boolean)) {
      out += value.number() ? "true" : "false";
    } else {
      out += value.is(Kind::whole) ? value.digits() : "null";
    }
    return *this;
  }
};

}  // namespace

Json Json::parse(std::string_view text) { return Parser(text).document(); }

Json Json::whole(std::string_view digits) {
  Json value(std::string(digits), Kind::whole);
  value.number_ = std::strtod(value.digits().c_str(), nullptr);
  if (std::abs(value.number_) < 1e15) value.content_.reset();
  return value;
}

std::string Json::digits() const {
  return is(Kind::whole) && content_ ? *static_cast<const std::string*>(content_.get())
                                     : std::to_string(is(Kind::whole) ? std::llround(number_) : 0);
}

std::string_view Json::text() const {
  if (!is(Kind::text) && !is(Kind::bytes) && !is(Kind::foreign)) return "";
  return *static_cast<const std::string*>(content_.get());
}

const Json::Array& Json::items() const {
  static const Array none;
  return is(Kind::array) ? *static_cast<const Array*>(content_.get()) : none;
}

const Json::Object& Json::members() const {
  static const Object none;
  return is(Kind::object) ? *static_cast<const Object*>(content_.get()) : none;
}

const Json* Json::find(std::string_view key) const {
  const Object& all = members();
  const auto found =
      std::find_if(all.rbegin(), all.rend(), [&](const auto& own) { return own.first == key; });
  return found == all.rend() ? nullptr : &found->second;
}

const Json& Json::operator[](std::string_view key) const {
  static const Json none;
  const Json* found = find(key);
  return found ? *found : none;
}

std::string Json::dump() const { return std::move(Writer{false}.write(*this).out); }
std::string Json::canonical() const { return std::move(Writer{true}.write(*this).out); }

std::string Json::shown() const {
  if (is(Kind::text)) return quote(text());
  if (is(Kind::foreign)) return std::string(text());
  if (is(Kind::bytes)) return "of type bytes";
  const std::string whole = canonical();
  return whole.size() > 80 ? whole.substr(0, 80) + "..." : whole;
}

}  // namespace seqsmith
