#include "models/seq2seq/lexicon.h"

#include <cmath>
#include <map>
#include <set>

#include "runtime/pause.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

constexpr Index block_entries = 32;
constexpr std::size_t longest_piece = 8;  // in bytes
constexpr double whole_weight = 10000;

using Pieces = std::vector<std::uint32_t>;

// Typographic apostrophes are plain ones.
std::string plain(std::string_view word) {
  std::string text;
  for (const Character own : Characters{word}) append(text, own.code == U'’' ? '\'' : own.code);
  return text;
}

// By way of capitals, so that all forms of i and of sigma are one.
std::string key_of(std::string_view word) {
  if (is_ascii(word)) return to_lower(word);
  std::string key;
  for (const Character own : Characters{word})
    append(key, own.code == U'’' ? '\'' : own.code == U'İ' || own.code == U'ı' ? 'I' : to_upper(own.code));
  return to_lower(key);
}

bool is_in_capitals(std::string_view word) {
  bool has_small = false;
  for (const Character own : Characters{word}) has_small |= properties(own.code).category == Category::Ll;
  return !has_small;
}

// Characters or, where spaces part short symbols such as phones, each of those with its space.
std::vector<std::string_view> pieces_of(std::string_view text, bool is_spaced) {
  std::vector<std::string_view> pieces;
  for (const std::string_view whole : split_pieces(is_spaced ? Unit::symbols : Unit::character, text)) {
    if (whole.size() <= longest_piece) {
      pieces.push_back(whole);
    } else {
      std::ranges::copy(split_pieces(Unit::character, whole), std::back_inserter(pieces));
    }
  }
  return pieces;
}

std::string encoded(const std::vector<Lexicon::Entry>& entries) {
  if (entries.empty()) return {};
  const bool are_spaced =
      2 * std::ranges::count_if(entries,
                                [](const auto& own) { return own.output.find(' ') != own.output.npos; }) >
      std::ssize(entries);
  auto for_each_field = [&](auto visit) {
    for (Index number = 0; const Lexicon::Entry& own : entries) {
      const long weight = std::max(std::lround(own.weight * whole_weight), 1L);
      const std::string head = own.word + (own.condition.empty() ? "" : "\n" + own.condition);
      const std::string body = own.output + (own.weight < 1 ? "\n" + std::to_string(weight) : "");
      visit(number, 0, pieces_of(head, false));
      visit(number++, 1, pieces_of(body, are_spaced));
    }
  };
  std::map<std::string, std::uint32_t, std::less<>> ids;
  for_each_field([&](Index, int, const auto& pieces) {
    for (const std::string_view piece : pieces) ++ids[std::string(piece)];
  });
  std::vector<std::pair<std::string, std::uint32_t>> counted(ids.begin(), ids.end());
  std::ranges::stable_sort(counted, std::greater{}, [](const auto& own) { return own.second; });
  std::string bytes;
  put_varint(bytes, counted.size());
  for (std::uint32_t id = 0; const auto& [piece, count] : counted) {
    put_varint(bytes, piece.size());
    bytes += piece;
    ids[piece] = id++;
  }
  Pieces before[2];
  for_each_field([&](Index number, int field, const auto& pieces) {
    Pieces own;
    for (const std::string_view piece : pieces) own.push_back(ids.find(piece)->second);
    if (number % block_entries == 0) before[field].clear();
    const auto shared =
        std::size_t(std::min<Index>(std::ranges::mismatch(own, before[field]).in1 - own.begin(), 15));
    put_varint(bytes, 16 * (own.size() - shared) + shared);
    for (const std::uint32_t id : std::span(own).subspan(shared)) put_varint(bytes, id);
    before[field] = std::move(own);
  });
  return bytes;
}

}  // namespace

// Reads the entries in turn, from the start of a block.
class Lexicon::Cursor {
 public:
  Cursor(const Lexicon& lexicon, std::size_t start)
      : pieces_(lexicon.pieces_), reader_{std::string_view(lexicon.bytes_).substr(start), "lexicon"} {}

  std::size_t left() const { return reader_.rest.size(); }

  void advance() {
    for (Pieces& field : fields_) {
      const std::uint32_t sizes = reader_.next(INT32_MAX);
      reader_.require(sizes % 16 <= field.size() && !pieces_.empty());
      field.resize(sizes % 16);
      for (std::uint32_t added = sizes / 16; added > 0; --added)
        field.push_back(reader_.next(pieces_.size() - 1));
    }
  }

  std::string word() const { return parts(0).first; }
  Entry entry() const {
    auto [word, condition] = parts(0);
    auto [output, weight] = parts(1);
    return {std::move(word), std::move(condition), std::move(output),
            weight.empty() ? 1
                           : std::clamp(double(std::strtol(weight.c_str(), nullptr, 10)), 1.0, whole_weight) /
                                 whole_weight};
  }

 private:
  std::pair<std::string, std::string> parts(int field) const {
    std::string text;
    for (const std::uint32_t id : fields_[field]) text += pieces_[id];
    const std::size_t end = text.find('\n');
    return {text.substr(0, end), end == text.npos ? "" : text.substr(end + 1)};
  }

  const std::vector<std::string>& pieces_;
  VarintReader reader_;
  Pieces fields_[2];
};

Lexicon::Lexicon(std::string bytes) : bytes_(std::move(bytes)) {
  if (bytes_.empty()) return;
  VarintReader reader{bytes_, "lexicon"};
  for (std::uint32_t count = reader.next(bytes_.size()); count > 0; --count)
    reader.require(is_utf8(pieces_.emplace_back(reader.take(reader.next(longest_piece)))));
  for (std::size_t left = reader.rest.size(); left;) {
    Cursor cursor(*this, blocks_.emplace_back(bytes_.size() - left));
    for (Index done = 0; done < block_entries && cursor.left(); ++done, ++size_) cursor.advance();
    left = cursor.left();
  }
}

Lexicon Lexicon::with(std::vector<Entry> later, const Alphabet& alphabet) const {
  auto reading = [&](const Entry& own) {
    return std::pair(alphabet.recased(plain(own.word)), own.condition);
  };
  // A file in capitals says nothing by its case. In any other, US and Nice are not us and nice.
  const bool tells_case = !std::ranges::all_of(later, is_in_capitals, &Entry::word);
  std::set<std::pair<std::string, std::string>> replaced, replaced_in_lower;
  std::vector<std::pair<std::string, Entry>> keyed;
  for (Entry& own : later) {
    if (!is_utf8(own.word) || !is_utf8(own.output))
      throw Error(Fault::data, sentence("the lexicon's entry for ", quote(own.word), " is not valid text"));
    if (size_) replaced.insert(reading(own));
    if (size_ && (!tells_case || own.word == to_lower(own.word))) replaced_in_lower.insert(reading(own));
    keyed.emplace_back(key_of(own.word), std::move(own));
  }
  for (Cursor cursor(*this, blocks_.empty() ? bytes_.size() : blocks_.front()); cursor.left();) {
    cursor.advance();
    Entry own = cursor.entry();
    const auto& words = own.word == to_lower(own.word) ? replaced_in_lower : replaced;
    const auto read = reading(own);
    if (!words.contains(read) && !words.contains({read.first, ""}))
      keyed.emplace_back(key_of(own.word), std::move(own));
  }
  std::ranges::stable_sort(keyed, {}, &std::pair<std::string, Entry>::first);
  std::vector<Entry> entries;
  for (auto& [key, own] : keyed) entries.push_back(std::move(own));
  return Lexicon(encoded(entries));
}

std::string Lexicon::condition_of(const Symbols& ids) {
  std::string text;
  for (const std::int32_t id : ids) text += (text.empty() ? "" : " ") + std::to_string(id);
  return text;
}

std::vector<Lexicon::Entry> Lexicon::find(std::string_view word, const Symbols& condition,
                                          const Alphabet& alphabet) const {
  if (blocks_.empty()) return {};
  const std::string key = key_of(word), typed = plain(word), read = alphabet.recased(typed),
                    wanted = condition_of(condition);
  const auto after = std::partition_point(blocks_.begin() + 1, blocks_.end(), [&](std::size_t start) {
    Cursor cursor(*this, start);
    cursor.advance();
    return key_of(cursor.word()) < key;
  });
  // The nearest spelling wins. Any word may open a sentence or be shouted, but a name is no common word.
  enum class Spelling { unfit, other_case, lower_case, same };
  auto nearness = [&](const Entry& own) {
    const std::string spelt = plain(own.word);
    const bool fits = (alphabet.recased(spelt) == read || typed != to_lower(typed)) &&
                      (own.condition.empty() || own.condition == wanted);
    if (!fits) return std::pair(false, Spelling::unfit);
    return std::pair(!own.condition.empty(), spelt == typed             ? Spelling::same
                                             : spelt == to_lower(spelt) ? Spelling::lower_case
                                                                        : Spelling::other_case);
  };
  std::vector<Entry> found;
  std::set<std::string> outputs;
  std::pair nearest(false, Spelling::other_case);
  for (Cursor cursor(*this, after[-1]); cursor.left();) {
    Pauses::offer();
    cursor.advance();
    const int order = key_of(cursor.word()).compare(key);
    if (order > 0) break;
    if (order < 0) continue;
    Entry own = cursor.entry();
    if (nearness(own) > nearest) nearest = nearness(own), found.clear(), outputs.clear();
    if (nearness(own) == nearest && outputs.insert(own.output).second) found.push_back(std::move(own));
  }
  std::ranges::stable_sort(found, std::greater{}, &Entry::weight);
  return found;
}

}  // namespace seqsmith
