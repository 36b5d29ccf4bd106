#include "models/tagger/tokenizer.h"

#include <algorithm>
#include <cmath>

#include "runtime/pause.h"
#include "text/normalisation.h"

namespace seqsmith {

namespace {

constexpr std::size_t most_pieces = 8;  // of a known word
constexpr std::int32_t unknown = INT32_MAX;
// In nats, for a script without spaces. A known word costs the logarithm of its rank.
constexpr double known_cost = 1, unknown_cost = 2, character_cost = 8;
constexpr std::size_t longest_unknown = 4;
constexpr std::size_t most_link_atoms = 200;

const Properties& first_of(std::string_view text) { return properties(character_at(text, 0).code); }
const Properties& last_of(std::string_view text) {
  return properties(character_before(text, text.size()).code);
}
bool is_unspaced(const Token& atom) {
  return first_of(atom.text).is(Trait::unspaced) && first_of(atom.text).is(Trait::word);
}
bool is_mark(const Token& atom) { return !first_of(atom.text).is(Trait::word); }
bool is_spaced_word(const Token& atom) { return !is_mark(atom) && !is_unspaced(atom); }
bool is_apostrophe(std::string_view mark) { return mark == "'" || mark == "’"; }
bool is_invisible(const Token& atom) { return first_of(atom.text).category == Category::Cf; }

std::string_view across(const Token& first, const Token& last) {
  return {first.text.data(), last.text.data() + last.text.size()};
}

bool is_capitalised(const Token& token) {
  const Category category = first_of(token.text).category;
  return category == Category::Lu || category == Category::Lt;
}

bool is_among(std::string_view token, std::initializer_list<std::string_view> marks) {
  return std::ranges::any_of(marks, [&](std::string_view mark) { return token.ends_with(mark); });
}

bool closes(const Token& token) {
  const Category category = first_of(token.text).category;
  return category == Category::Pe || category == Category::Pf || token.text == "\"" || token.text == "'";
}

// Underscores are part of words, but those around one mark emphasis.
void add_unwrapped(std::string_view word, std::vector<Token>& tokens) {
  const std::size_t start = word.find_first_not_of('_'), end = word.find_last_not_of('_') + 1;
  if (start == word.npos || word[0] == '@' || word[0] == '#') return tokens.push_back({word});
  for (const auto part : {word.substr(0, start), word.substr(start, end - start), word.substr(end)}) {
    if (!part.empty()) tokens.push_back({part});
  }
}

// Whether the line break before this token parts headers, items or names, which were not wrapped.
bool begins_entry(std::span<const Token> tokens, std::size_t place) {
  auto is_first = [&](std::size_t own) {
    if (own == 0 || own == tokens.size()) return true;
    const std::string_view before = tokens[own - 1].text;
    return std::string_view(before.data() + before.size(), tokens[own].text.data()).find('\n') != before.npos;
  };
  if (!is_first(place)) return false;
  const std::string_view first = tokens[place].text;
  if (first == "*" || first == "•") return true;
  if (is_capitalised(tokens[place]) && place + 1 < tokens.size() && tokens[place + 1].text == ":")
    return true;
  auto is_name = [&](std::size_t start, std::size_t size) {
    return start + size <= tokens.size() && is_first(start) && is_first(start + size) &&
           std::ranges::all_of(tokens.subspan(start, size), is_capitalised);
  };
  return (is_name(place, 2) || is_name(place, 3)) &&
         ((place >= 2 && is_name(place - 2, 2)) || (place >= 3 && is_name(place - 3, 3)));
}

// The atoms of a link that begins with the first, or 0.
std::size_t link_atoms(std::span<const Token> atoms) {
  auto ends_it = [](const Token& atom) {
    return is_mark(atom)
               ? !is_ascii(atom.text) || is_among(atom.text, {"\"", "<", ">", "(", ")", "[", "]", ",", "'"})
               : is_unspaced(atom);
  };
  auto size = std::size_t(std::ranges::find_if(atoms, ends_it) - atoms.begin());
  while (size && is_mark(atoms[size - 1]) && atoms[size - 1].text != "/") --size;
  return size > 2 && is_link(across(atoms[0], atoms[size - 1])) ? size : 0;
}

}  // namespace

char neighbour_class(std::string_view word, bool is_before) {
  if ((is_before ? last_of(word) : first_of(word)).category == Category::Nd) return '0';
  return count_clusters(word) == 1 ? '1' : 'a';
}

bool is_link(std::string_view text) {
  const std::size_t at = text.find('@'), scheme = text.find("://");
  auto is_name = [](char letter) {
    return std::string_view(" :;/!?*").find(letter) == std::string_view::npos;
  };
  return (0 < scheme && scheme <= 5) || text.starts_with("www.") ||
         (0 < at && at < text.size() && text.find('.', at) < text.size() - 1 &&
          std::ranges::all_of(text, is_name));
}

WordTokenizer::WordTokenizer(const Json& header, const Features& features) : features_(features) {
  Fields stored(header, Fault::model);
  at_spaces_ = stored.truth("at_spaces", false);
  keeps_links_ = stored.truth("links", true);
  if (stored.has("joins")) {
    for (const Json& join : stored.texts("joins")) joins_[join.text()] = 0;
  } else {
    for (const std::string_view join : usual_joins) joins_[join] = 0;
  }
  stored.finish();
}

// Low for a common word.
std::int32_t WordTokenizer::rank(std::string_view word) const {
  std::string form = folded(word);
  std::int32_t row = features_.row_of(form);
  if (const std::size_t curly = form.find("’"); row == StringMap::missing && curly != form.npos)
    row = features_.row_of(form.replace(curly, 3, "'"));
  return row == StringMap::missing ? unknown : row;
}

// Whether the mark stays with the word on that side of it.
bool WordTokenizer::is_joined(Pieces atoms, std::size_t mark, bool to_left) const {
  const Token* before = mark > 0 && is_spaced_word(atoms[mark - 1]) ? &atoms[mark - 1] : nullptr;
  const Token* after =
      mark + 1 < atoms.size() && is_spaced_word(atoms[mark + 1]) ? &atoms[mark + 1] : nullptr;
  const std::string_view own = atoms[mark].text;
  if (before && after && is_apostrophe(own) && rank(across(*before, *after)) == unknown) {
    if (rank(across(atoms[mark], *after)) != unknown) return !to_left;  // John 's
    if (rank(across(*before, atoms[mark])) != unknown) return to_left;  // l' eau
  }
  std::string join(1, before ? neighbour_class(before->text, true) : ' ');
  join.append(is_apostrophe(own) ? "'" : own).push_back(after ? neighbour_class(after->text, false) : ' ');
  return joins_.find(join) != StringMap::missing;
}

void WordTokenizer::apply_joins(Pieces atoms, std::vector<Token>& out) const {
  for (std::size_t place = 0; place < atoms.size(); ++place) {
    if (place % 1024 == 1023) Pauses::offer();
    const Token& atom = atoms[place];
    if (keeps_links_ && is_spaced_word(atom)) {
      const Pieces rest = atoms.subspan(place, std::min(atoms.size() - place, most_link_atoms));
      if (const std::size_t size = link_atoms(rest)) {
        out.push_back({across(atom, rest[size - 1])});
        place += size - 1;
        continue;
      }
    }
    const Token* before = place ? &atoms[place - 1] : nullptr;
    // The one clitic whose apostrophe is inside it: ca n't.
    if (place >= 2 && (atom.text == "t" || atom.text == "T") && is_apostrophe(before->text) &&
        atoms[place - 2].text.size() > 1 && is_among(atoms[place - 2].text, {"n", "N"}) &&
        rank("n't") < rank(across(atoms[place - 2], atom))) {
      const char* start = before->text.data() - 1;
      if (out.back().text.data() > start) out.pop_back();
      out.back().text = {out.back().text.data(), start};
      out.push_back({{start, atom.text.data() + 1}});
      continue;
    }
    bool joins = false;
    if (before && is_mark(atom) && is_mark(*before)) {
      joins = atom.text == before->text && joins_.find(sentence(atom.text, atom.text)) != StringMap::missing;
    } else if (before && is_mark(atom) != is_mark(*before) && !is_unspaced(atom) && !is_unspaced(*before)) {
      joins = is_joined(atoms, place - !is_mark(atom), is_mark(atom));
    }
    if (joins) {
      out.back().text = across(out.back(), atom);
    } else {
      out.push_back(atom);
    }
  }
}

// How many of the first pieces make the longest known word; at least 1.
std::size_t WordTokenizer::known_pieces(Pieces pieces) const {
  for (std::size_t size = std::min(pieces.size(), most_pieces); size > 1; --size) {
    const std::int32_t own = rank(across(pieces[0], pieces[size - 1]));
    // "U.S." is a word, but "no." far more often ends a sentence.
    const bool may_end = is_mark(pieces[size - 1]) && !is_mark(pieces[size - 2]);
    if (own < (may_end ? rank(across(pieces[0], pieces[size - 2])) : unknown)) return size;
  }
  return 1;
}

// The cheapest way to cut a run of a script without spaces.
void WordTokenizer::segment(Pieces clusters, std::vector<Token>& out) const {
  std::vector<std::pair<double, std::size_t>> best(clusters.size() + 1,
                                                   {HUGE_VAL, 0});  // cost, and last size
  best.back().first = 0;
  for (std::size_t start = clusters.size(); start-- > 0;) {
    if (start % 1024 == 1023) Pauses::offer();
    for (std::size_t size = 1; size <= std::min(clusters.size() - start, features_.longest_unspaced());
         ++size) {
      const std::int32_t own = rank(across(clusters[start], clusters[start + size - 1]));
      if (own == unknown && size > longest_unknown) continue;
      const double cost =
          own == unknown ? unknown_cost + character_cost * double(size) : known_cost + std::log(own);
      best[start] = std::min(best[start], {cost + best[start + size].first, size});
    }
  }
  for (std::size_t start = 0; start < clusters.size(); start += best[start].second)
    out.push_back({across(clusters[start], clusters[start + best[start].second - 1])});
}

void WordTokenizer::split(std::string_view text, std::vector<Token>& tokens) const {
  if (at_spaces_) return split_at_spaces(text, tokens);
  std::vector<Token> chunks, atoms, pieces;
  auto add = [&](std::string_view word) {
    const bool is_wrapped = (word.starts_with('_') || word.ends_with('_')) && rank(word) == unknown;
    is_wrapped ? add_unwrapped(word, tokens) : tokens.push_back({word});
  };
  split_at_spaces(text, chunks);
  for (const Token& chunk : chunks) {
    atoms.clear();
    split_words(chunk.text, atoms);
    if (atoms.size() == 1 && !is_invisible(atoms[0])) {
      add(chunk.text);
      continue;
    }
    Pauses::offer();
    pieces.clear();
    apply_joins(atoms, pieces);
    for (Pieces rest = pieces; !rest.empty();) {
      std::size_t size = std::size_t(std::ranges::find_if_not(rest, is_unspaced) - rest.begin());
      if (size) {
        segment(rest.first(size), tokens);
      } else if (size = known_pieces(rest); size > 1 || !is_invisible(rest[0])) {
        add(across(rest[0], rest[size - 1]));
      }
      rest = rest.subspan(size);
    }
  }
}

// A missed end does little harm, and a false one cuts a name. So a wrapped line ends nothing, and nor does
// a mark after a capitalised word, as in "John F. Kennedy", "Messrs. Lee" or "Yahoo! Japan".
std::vector<std::int64_t> sentence_lengths(std::span<const Token> tokens) {
  std::vector<std::int64_t> lengths;
  std::size_t start = 0;
  const Token *word = nullptr, *stop = nullptr;  // the latest, and the mark after it that may end a sentence
  for (std::size_t place = 0; place + 1 < tokens.size(); ++place) {
    const Token &token = tokens[place], &next = tokens[place + 1];
    if (!is_mark(token)) word = &token;
    if (!closes(token))
      stop =
          is_mark(token) && is_among(token.text, {".", "!", "?", "…", "。", "！", "？", "؟", "।", "۔", "።"})
              ? &token
              : nullptr;
    const std::string_view gap(token.text.data() + token.text.size(), next.text.data());
    bool ends = std::ranges::count(gap, '\n') > 1 || begins_entry(tokens, place + 1) ||
                gap.find('\f') != gap.npos || gap.find("\u2029") != gap.npos;
    if (stop && word && !ends) {
      const bool is_wide = is_among(stop->text, {"。", "！", "？"});
      const Category category = first_of(next.text).category;
      const bool goes_on = category == Category::Ll || category == Category::Nd || category == Category::Po ||
                           category == Category::Pe;
      ends = is_wide ? !closes(next) && category != Category::Po
                     : !gap.empty() && !goes_on && !is_capitalised(*word) && count_clusters(word->text) > 1;
    }
    if (ends) lengths.push_back(std::int64_t(place + 1 - std::exchange(start, place + 1))), word = nullptr;
  }
  lengths.push_back(std::int64_t(tokens.size() - start));
  return lengths;
}

}  // namespace seqsmith
