// JSON values: a model's header, a caller's inputs and settings, and every result.
//
// The dialect is Python's, in which headers are written: it has NaN, Infinity, whole numbers of any size and
// lone surrogates.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace seqsmith {

// Immutable, so a copy shares its content. Asking for the wrong kind gives null, 0 or something empty.
class Json {
 public:
  // Parsing never gives the last two: raw bytes, and the description of a value that JSON has no form for.
  enum class Kind : std::uint8_t { null, boolean, whole, number, text, array, object, bytes, foreign };
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;

  Json() = default;
  template <std::integral T>
  Json(T value) : kind_(std::same_as<T, bool> ? Kind::boolean : Kind::whole), number_(double(value)) {}
  Json(double value) : kind_(Kind::number), number_(value) {}
  Json(std::string text, Kind kind = Kind::text) : Json(kind, std::move(text)) {}
  Json(std::string_view text) : Json(std::string(text)) {}
  Json(const char* text) : Json(std::string(text)) {}
  Json(Array items) : Json(Kind::array, std::move(items)) {}
  Json(Object members) : Json(Kind::object, std::move(members)) {}

  static Json whole(std::string_view digits);
  static Json array_of(const auto& range) { return Array(std::begin(range), std::end(range)); }
  // Throws std::invalid_argument, also for nesting over 100 deep.
  static Json parse(std::string_view text);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_null() const { return is(Kind::null); }
  bool is_number() const { return is(Kind::whole) || is(Kind::number); }

  double number() const { return number_; }
  std::string digits() const;  // of a whole number, exactly
  // Also of bytes and of a description. A NUL follows it.
  std::string_view text() const;
  const Array& items() const;
  const Object& members() const;
  const Json* find(std::string_view key) const;
  const Json& operator[](std::string_view key) const;

  // As Python's json.dumps(value, ensure_ascii=False), but with null for a number that is not finite.
  std::string dump() const;
  // As json.dumps(value, sort_keys=True), over which a header's checksum runs.
  std::string canonical() const;
  // For messages.
  std::string shown() const;

 private:
  template <class T>
  Json(Kind kind, T content) : kind_(kind), content_(std::make_shared<const T>(std::move(content))) {}

  Kind kind_ = Kind::null;
  double number_ = 0;
  std::shared_ptr<const void> content_;  // also the digits of a number that a double may not hold
};

}  // namespace seqsmith
