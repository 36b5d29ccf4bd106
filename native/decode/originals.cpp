#include "decode/originals.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "runtime/pause.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

bool continues_character(char byte) { return (std::uint8_t(byte) & 0xC0) == 0x80; }

// Larsson and Sadakane's doubling: suffixes that agree in their first `depth` bytes form a group, which is
// then sorted by the groups of the suffixes `depth` further on. Repetitive text costs only more rounds.
std::vector<std::uint32_t> sort_suffixes(std::string_view text, const std::uint32_t* starts) {
  using Group = std::pair<std::uint32_t, std::uint32_t>;
  std::vector<std::uint32_t> suffixes(text.size()), ranks(text.size()), filled(starts, starts + 256);
  for (std::uint32_t i = 0; i < text.size(); ++i) {
    suffixes[filled[std::uint8_t(text[i])]++] = i;
    ranks[i] = starts[std::uint8_t(text[i])] + 1;  // 0 is for the end of the text
  }
  std::vector<Group> groups, smaller;
  for (int byte = 0; byte < 256; ++byte) groups.emplace_back(starts[byte], starts[byte + 1]);
  std::vector<std::uint64_t> keyed;
  for (std::size_t depth = 1; !groups.empty(); depth *= 2, groups = std::move(smaller), smaller = {}) {
    for (const auto& [begin, end] : groups) {
      if (end - begin > 64 || begin % 1024 == 0) Pauses::offer();
      keyed.clear();
      for (std::uint32_t i = begin; i < end; ++i) {
        const std::size_t further = suffixes[i] + depth;
        keyed.push_back(std::uint64_t(further < text.size() ? ranks[further] : 0) << 32 | suffixes[i]);
      }
      std::sort(keyed.begin(), keyed.end());
      for (std::uint32_t i = begin, first = begin; i < end; ++i) {
        suffixes[i] = std::uint32_t(keyed[i - begin]);
        ranks[suffixes[i]] = first + 1;
        if (i + 1 < end && keyed[i + 1 - begin] >> 32 == keyed[i - begin] >> 32) continue;
        if (i > first) smaller.emplace_back(first, i + 1);
        first = i + 1;
      }
    }
  }
  return suffixes;
}

}  // namespace

Originals::Originals(std::string text) : text_(std::move(text)) {
  if (text_.size() >= UINT32_MAX) throw std::length_error("the corpus is too large");
  for (const char byte : text_) ++starts_[std::uint8_t(byte) + 1];
  std::partial_sum(std::begin(starts_), std::end(starts_), starts_);
  suffixes_ = sort_suffixes(text_, starts_);
}

bool Originals::extend(Match& match, char byte) const {
  const int wanted = std::uint8_t(byte);
  std::uint32_t begin = starts_[wanted], end = starts_[wanted + 1];
  if (match.bytes) {
    auto next_byte = [&](std::size_t start) {
      return start + match.bytes < text_.size() ? int(std::uint8_t(text_[start + match.bytes])) : -1;
    };
    const std::uint32_t* all = suffixes_.data();
    begin = std::uint32_t(std::partition_point(all + match.begin, all + match.end,
                                               [&](std::size_t start) { return next_byte(start) < wanted; }) -
                          all);
    end = std::uint32_t(std::partition_point(all + begin, all + match.end,
                                             [&](std::size_t start) { return next_byte(start) == wanted; }) -
                        all);
  }
  if (begin == end) return false;
  const bool is_whole = !continues_character(text_[suffixes_[begin] + match.bytes + 1]);
  match = {begin, end, match.bytes + 1, match.characters + is_whole};
  return true;
}

std::size_t Originals::extend(Match& match, std::string_view text) const {
  while (!text.empty() && extend(match, text.front())) text.remove_prefix(1);
  return text.size();
}

bool Originals::is_item(Match match, std::size_t bytes) const {
  if (bytes <= 1 || bytes > match.bytes) return false;  // a blank line is no item
  if (bytes < match.bytes) return has_item({&text_[suffixes_[match.begin] + 1], bytes - 1});
  return extend(match, '\n');
}

bool Originals::has_item(std::string_view item) const {
  Match match = everywhere();
  return extend(match, '\n') && !extend(match, item) && is_item(match, match.bytes);
}

void Originals::follow(Spans& spans, std::string_view text) const {
  for (const char byte : text) {
    if (!continues_character(byte)) spans.push_back(everywhere());
    std::size_t kept = 0;
    for (Match match : spans) {
      if (extend(match, byte)) spans[kept++] = match;
    }
    spans.resize(kept);
  }
}

bool Originals::would_copy(const Spans& spans, std::string_view text, std::size_t limit) const {
  auto outgrows = [&](Match match, std::string_view rest) {
    extend(match, rest);
    return match.characters > limit;
  };
  for (const Match& match : spans) {
    if (match.characters + text.size() <= limit) break;
    if (outgrows(match, text)) return true;
  }
  for (; text.size() > limit; text.remove_prefix(1)) {
    if (!continues_character(text.front()) && outgrows(everywhere(), text)) return true;
  }
  return false;
}

Index Originals::count_copied(std::string_view text, std::size_t limit) const {
  Spans spans;
  Index copied = 0, uncounted = 0;
  for (const char& byte : text) {
    uncounted += !continues_character(byte);
    follow(spans, {&byte, 1});
    if (spans.empty() || spans.front().characters <= limit) continue;
    copied += std::min(uncounted, Index(limit) + 1);
    uncounted = 0;
    spans.erase(spans.begin());
  }
  return copied;
}

std::string with_trimmed_items(std::string text) {
  std::string trimmed;
  for (std::size_t start = 0, end; (end = text.find('\n', start)) != text.npos; start = end + 1) {
    const std::string_view item = strip_end(std::string_view(text).substr(start, end - start));
    if (!item.empty() && item.size() < end - start) trimmed.append(item).append("\n");
  }
  return std::move(text.append(trimmed));
}

}  // namespace seqsmith
