#include "text/word_pieces.h"

#include <algorithm>

#include "runtime/buffer.h"
#include "runtime/pause.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

constexpr std::size_t longest_word = 100;  // in characters; a longer one is unknown
constexpr std::string_view tail_mark = "##";
constexpr char32_t dotted_capital_i = 0x130, dot_above = 0x307;

bool is_dropped(char32_t code, Category category) {
  if (code == '\t' || code == '\n' || code == '\r') return false;
  return code == replacement || (Category::Cc <= category && category <= Category::Co);
}

bool is_punctuation(char32_t code, Category category) {
  return Category::Pc <= category && category <= (code < 0x80 ? Category::So : Category::Po);
}

bool is_chinese(char32_t code) {
  constexpr std::pair<char32_t, char32_t> ranges[] = {
      {0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
      {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};
  return code >= ranges[0].first &&
         std::ranges::any_of(ranges, [&](auto range) { return range.first <= code && code <= range.second; });
}

}  // namespace

WordPieces::WordPieces(Fields stored)
    : size_(std::ssize(stored.texts("vocabulary"))),
      window_(stored.whole("window", 16, 8192)),
      lowercases_(stored.truth("lowercase")),
      strips_accents_(stored.truth("strip_accents")),
      splits_chinese_(stored.truth("split_chinese")),
      unknown_(std::int32_t(stored.whole("unknown", 0, size_ - 1))),
      start_(std::int32_t(stored.whole("start", 0, size_ - 1))),
      end_(std::int32_t(stored.whole("end", 0, size_ - 1))) {
  for (std::int32_t id = 0; const Json& entry : stored.texts("vocabulary")) {
    const std::string_view piece = entry.text();
    (piece.starts_with(tail_mark) ? tails_[piece.substr(tail_mark.size())] : heads_[piece]) = id++;
    longest_ = std::max(longest_, piece.size());
  }
  stored.finish();
}

// The longest piece first. A word with a part that no piece has is unknown as a whole.
void WordPieces::add_word(std::string_view word, std::vector<std::int32_t>& ids) const {
  const std::size_t before = ids.size();
  while (!word.empty()) {
    const StringMap& pieces = ids.size() == before ? heads_ : tails_;
    std::int32_t id = StringMap::missing;
    std::size_t size = std::min(word.size(), longest_);
    while (size && (id = pieces.find(word.substr(0, size))) == StringMap::missing) --size;
    if (!size) return ids.resize(before), ids.push_back(unknown_);
    ids.push_back(id);
    word.remove_prefix(size);
  }
}

void WordPieces::add_text(std::string_view text, std::vector<std::int32_t>& ids) const {
  std::string normalised, word;
  if (!is_ascii(text)) text = normalised = strips_accents_ ? to_nfd(text) : to_nfc(text);
  std::size_t length = 0, words = 0;
  auto end_word = [&] {
    if (++words % 1024 == 0) Pauses::offer();
    std::exchange(length, 0) > longest_word ? ids.push_back(unknown_) : add_word(word, ids);
    word.clear();
  };
  for (const Character character : Characters{text}) {
    const char32_t code = character.code;
    const Properties& own = properties(code);
    if (is_dropped(code, own.category) || (strips_accents_ && own.category == Category::Mn)) continue;
    const bool is_space = own.is(Trait::space);
    const bool is_alone = is_punctuation(code, own.category) || (splits_chinese_ && is_chinese(code));
    if (is_space || is_alone) end_word();
    if (is_space || ++length > longest_word) continue;
    if (lowercases_ && code == dotted_capital_i) {
      append(word, 'i'), append(word, dot_above);
    } else {
      append(word, lowercases_ ? char32_t(std::int32_t(code) + own.to_lower) : code);
    }
    if (is_alone) end_word();
  }
  end_word();
}

void WordPieces::add_window(std::span<const std::int32_t> ids, Windows& windows) const {
  windows.ids.push_back(start_);
  windows.ids.insert(windows.ids.end(), ids.begin(), ids.end());
  windows.ids.push_back(end_);
  windows.lengths.push_back(std::ssize(ids) + 2);
}

WordPieces::Windows WordPieces::of_texts(std::span<const std::string_view> texts) const {
  Windows windows;
  std::vector<std::int32_t> ids;
  for (std::int64_t number = 0; const std::string_view text : texts) {
    ids.clear();
    add_text(text, ids);
    std::span<const std::int32_t> rest = ids;
    for (Index left = std::max<Index>(divide_up(std::ssize(ids), window_ - 2), 1); left; --left) {
      const auto size = std::size_t(divide_up(std::ssize(rest), left));
      add_window(rest.first(size), windows);
      windows.places.push_back(number);
      rest = rest.subspan(size);
    }
    ++number;
  }
  return windows;
}

WordPieces::Windows WordPieces::of_tokens(const Tokens& tokens) const {
  Windows windows;
  std::vector<std::int32_t> ids;
  std::vector<Index> firsts;
  tokens.for_each_text([&](std::size_t, std::size_t, std::span<const Token> sentence) {
    ids.clear();
    firsts.clear();
    for (const Token& token : sentence) {
      const Index first = firsts.emplace_back(std::ssize(ids));
      add_text(token.text, ids);
      ids.resize(std::size_t(std::clamp(std::ssize(ids), first + 1, first + most_in_token)), unknown_);
    }
    const Index size = std::ssize(ids), room = window_ - 2, margin = size > room ? room / 8 : 0;
    auto next = firsts.begin();
    for (Index core = 0, step = room - 2 * margin; core < size; core += step) {
      const Index start = std::max<Index>(core - margin, 0), end = std::min(core + step + margin, size);
      for (; next != firsts.end() && *next < core + step; ++next)
        windows.places.push_back(std::ssize(windows.ids) + 1 + *next - start);
      add_window({ids.begin() + start, ids.begin() + end}, windows);
    }
  });
  return windows;
}

}  // namespace seqsmith
