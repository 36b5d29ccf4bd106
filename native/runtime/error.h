// The errors that a user can mend, and the wording of messages.
#pragma once

#include <concepts>
#include <stdexcept>
#include <string>
#include <string_view>

namespace seqsmith {

enum class Fault { data, setting, model, newer_format };

class Error : public std::runtime_error {
 public:
  Error(Fault kind, const std::string& message, std::string_view name = {})
      : std::runtime_error(message), fault(kind), setting(name) {}

  Fault fault;
  std::string setting;  // the one at fault, if there is one
};

// A setting's name in a message. Each language spells it its own way, as in --max-length, and drops the
// marks.
inline constexpr char flag_mark = '\x01';
inline std::string flag(std::string_view name) { return flag_mark + std::string(name) + flag_mark; }

inline void add_part(std::string& text, std::string_view part) { text += part; }

void add_part(std::string& text, std::integral auto number) {
  std::string digits = std::to_string(number);
  for (int place = int(digits.size()) - 3; place > int(digits[0] == '-'); place -= 3)
    digits.insert(std::size_t(place), ",");
  text += digits;
}

// The parts in a row. Numbers get commas between their thousands.
std::string sentence(const auto&... parts) {
  std::string text;
  (add_part(text, parts), ...);
  return text;
}

std::string counted(std::integral auto count, std::string_view noun) {
  return sentence(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace seqsmith
