#include "text/tokens.h"

#include "runtime/pause.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

// The rules of UAX #29, for characters that come one by one.
class ClusterBreaks {
 public:
  bool is_before(const Properties& own) {
    const bool breaks = !joins(own);
    const Break kind = own.cluster_break;
    is_in_flag_ = kind == Break::regional && !is_in_flag_;
    has_joiner_ = is_in_emoji_ && kind == Break::zwj;
    is_in_emoji_ = own.is(Trait::pictographic) || (is_in_emoji_ && kind == Break::extend);
    is_linked_ = own.is(Trait::conjunct_linker) || (is_linked_ && own.is(Trait::conjunct_extend));
    last_ = kind;
    return breaks;
  }

 private:
  bool joins(const Properties& own) const {
    using enum Break;
    const Break next = own.cluster_break;
    if (last_ == control || next == control) return false;
    if (next == extend || next == zwj || next == spacing || last_ == prepend) return true;
    if (last_ == L && (next == L || next == V || next == LV || next == LVT)) return true;
    if ((last_ == LV || last_ == V) && (next == V || next == T)) return true;
    if ((last_ == LVT || last_ == T) && next == T) return true;
    return (is_linked_ && own.is(Trait::conjunct_consonant)) ||
           (has_joiner_ && own.is(Trait::pictographic)) || (is_in_flag_ && next == regional);
  }

  Break last_ = Break::control;
  bool is_in_flag_ = false, is_in_emoji_ = false, has_joiner_ = false, is_linked_ = false;
};

template <class Visit>
void for_each_run(std::string_view text, Visit visit) {
  std::size_t start = 0;
  for (const Character character : Characters{text}) {
    if (!properties(character.code).is(Trait::space)) continue;
    if (character.start > start) visit(text.substr(start, character.start - start));
    start = character.end;
  }
  if (start < text.size()) visit(text.substr(start));
}

// A token begins wherever begins(properties) holds, and at the start.
template <class Begins>
void split_where(std::string_view run, std::vector<Token>& tokens, Begins begins) {
  std::size_t start = 0;
  for (const Character character : Characters{run}) {
    if (!begins(properties(character.code)) || character.start == 0) continue;
    tokens.push_back({run.substr(start, character.start - start)});
    start = character.start;
  }
  if (!run.empty()) tokens.push_back({run.substr(start)});
}

// `first` is the place of the text's first token.
void add_clusters(std::string_view word, std::vector<Token>& tokens, std::size_t first) {
  const std::size_t own = tokens.size();
  split_clusters(word, tokens);
  tokens[own].is_spaced = own > first;
}

std::string key_of(std::int32_t parent, std::string_view form) {
  return std::string(reinterpret_cast<const char*>(&parent), sizeof parent).append(form);
}

}  // namespace

void split_at_spaces(std::string_view text, std::vector<Token>& tokens) {
  for_each_run(text, [&](std::string_view run) { tokens.push_back({run}); });
}

void split_clusters(std::string_view word, std::vector<Token>& tokens) {
  ClusterBreaks breaks;
  split_where(word, tokens, [&](const Properties& own) { return breaks.is_before(own); });
}

void split_characters(std::string_view text, std::vector<Token>& tokens) {
  for_each_run(text, [&, first = tokens.size()](std::string_view run) { add_clusters(run, tokens, first); });
}

void split_words(std::string_view text, std::vector<Token>& tokens) {
  const bool is_plain = is_ascii(text);
  ClusterBreaks breaks;
  bool is_in_token = false, is_in_word = false;
  std::size_t start = 0;
  auto end_token = [&](std::size_t end) {
    if (is_in_token) tokens.push_back({{text.data() + start, end - start}});
    start = end;
  };
  for (const Character character : Characters{text}) {
    const Properties& own = properties(character.code);
    const bool is_space = own.is(Trait::space), is_word = own.is(Trait::word) && !own.is(Trait::unspaced);
    const bool is_new_cluster = is_plain || is_space || breaks.is_before(own);
    if (is_in_word ? is_word : !is_new_cluster) continue;
    end_token(character.start);
    is_in_token = !is_space;
    is_in_word = is_word;
    if (is_space) breaks = {};
  }
  end_token(text.size());
}

std::size_t count_clusters(std::string_view word) {
  ClusterBreaks breaks;
  std::size_t count = 0;
  for (const Character character : Characters{word}) count += breaks.is_before(properties(character.code));
  return count;
}

Token as_character(std::string_view written) {
  const std::size_t spaces = std::min(written.find_first_not_of(' '), written.size());
  return {written.substr(spaces), spaces > 0};
}

void Phrases::add(std::span<const Token> phrase) {
  std::int32_t node = 0;
  for (const Token& token : phrase) {
    std::int32_t& child = nodes_[key_of(node, folded(token.text))];
    if (child == StringMap::missing) {
      child = std::int32_t(ends_.size());
      ends_.push_back(false);
    }
    node = child;
  }
  ends_[std::size_t(node)] = true;
}

std::vector<std::pair<std::size_t, std::size_t>> Phrases::find(
    std::span<const Token> tokens, const std::function<bool(std::size_t)>& may_cut) const {
  std::vector<std::pair<std::size_t, std::size_t>> found;
  if (is_empty()) return found;
  std::vector<std::string> forms;
  for (const Token& token : tokens) forms.push_back(folded(token.text));
  for (std::size_t start = 0, steps = 0; start < tokens.size();) {
    std::size_t longest = start;
    std::int32_t node = 0;
    for (std::size_t next = start; next < tokens.size() && (next == start || !tokens[next].is_spaced);) {
      if (++steps % 4096 == 0) Pauses::offer();
      if ((node = nodes_.find(key_of(node, forms[next++]))) == StringMap::missing) break;
      if (ends_[std::size_t(node)] && may_cut(start) && may_cut(next)) longest = next;
    }
    if (longest > start) found.emplace_back(start, longest);
    start = std::max(longest, start + 1);
  }
  return found;
}

TextTokenizer::TextTokenizer(bool by_word, const Json::Array& stop_words) : by_word_(by_word) {
  for (const Json& phrase : stop_words) {
    const std::string text = without_byte_order_marks(phrase.text());
    std::vector<Token> words;
    split_words(text, words);
    stop_words_.add(words);
  }
}

void TextTokenizer::add(std::string_view text, Tokens& tokens) const {
  const bool normalises = !by_word_ && stop_words_.is_empty();
  if (!is_ascii(text))
    text = tokens.rewritten.emplace_back(normalises ? normalise(text) : without_byte_order_marks(text));
  if (stop_words_.is_empty()) {
    by_word_ ? split_words(text, tokens.all) : split_characters(text, tokens.all);
    return tokens.end_text();
  }
  std::vector<Token> words;
  split_words(text, words);
  for (const auto& [start, end] : stop_words_.find(words, [](std::size_t) { return true; }))
    std::fill(words.data() + start, words.data() + end, Token{});
  for (const Token& word : words) {
    if (word.text.empty()) continue;
    by_word_ ? tokens.all.push_back(word) : add_clusters(word.text, tokens.all, tokens.ended);
  }
  tokens.end_text();
}

}  // namespace seqsmith
