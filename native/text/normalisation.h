// The forms in which models see text.
#pragma once

#include "text/unicode.h"

namespace seqsmith {

std::string to_nfc(std::string_view text);
std::string to_nfd(std::string_view text);
// Full lower-casing, with the final sigma and without any language's own rules.
std::string to_lower(std::string_view text);

// The form under which a token is looked up.
inline std::string folded(std::string_view token) { return to_lower(to_nfc(token)); }

std::string without_byte_order_marks(std::string_view text);
// A view of the same text, for results with offsets.
inline std::string_view after_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}
// In NFC, with CRLF turned to LF and byte order marks dropped.
std::string normalise(std::string_view text);
// Normalised, with no white space or padding at its ends and no line break inside.
std::string one_line(std::string_view text);

std::string_view strip_start(std::string_view text);
std::string_view strip_end(std::string_view text);
inline std::string_view strip(std::string_view text) { return strip_end(strip_start(text)); }
inline bool is_blank(std::string_view text) { return strip_start(text).empty(); }

}  // namespace seqsmith
