#include "models/seq2seq/running_text.h"

#include "runtime/pause.h"
#include "text/normalisation.h"
#include "text/tokens.h"

namespace seqsmith {
namespace {

bool is_digit(char32_t code) {
  return Category::Nd <= properties(code).category && properties(code).category <= Category::No;
}
bool is_letter(char32_t code) { return properties(code).is_letter(); }
bool is_in_word(char32_t code) { return is_letter(code) || is_digit(code); }
bool is_apostrophe(char32_t code) { return code == '\'' || code == U'’'; }
bool is_hyphen(char32_t code) { return code == '-' || code == U'‐' || code == U'‑'; }
bool is_attached(char32_t code) {
  return properties(code).is_mark() || properties(code).category == Category::Cf;
}

Character at(std::string_view text, std::size_t place) {
  return place < text.size() ? character_at(text, place) : Character{' ', place, place};
}

// Of the word or number that begins there. A compound also goes on over hyphens, and the dots of U.S.A.
std::size_t end_of_word(std::string_view run, std::size_t start, bool is_compound) {
  char32_t last = 0;
  for (Character own = at(run, start);; own = at(run, own.end)) {
    const char32_t next = at(run, own.end).code;
    const bool is_in_number = is_digit(last) && is_digit(next) &&
                              std::u32string_view(U".,:/").find(own.code) != std::u32string_view::npos;
    const bool joins = is_in_word(next) && (is_apostrophe(own.code) || own.code == U'·' ||
                                            (is_compound && (is_hyphen(own.code) || own.code == '.')));
    if (!is_in_word(own.code) && !is_attached(own.code) && !is_in_number && !joins) return own.start;
    last = own.code;
  }
}

bool is_address(std::string_view run) {
  const std::size_t sign = run.find('@', 1);
  return run.find("://") != run.npos || run.starts_with("www.") ||
         (sign != run.npos && run.find('.', sign) != run.npos);
}

}  // namespace

RunningText::RunningText(const Prediction& prediction, const Json& given, const Call& call, Index input)
    : model_(prediction.model()), input_(input) {
  std::tie(text_, condition_) = model_.spec().parts_of(given, prediction.condition_of(input), call, input);
  std::vector<Token> runs;
  split_at_spaces(after_byte_order_mark(text_), runs);
  for (const Token& run : runs) add_run(run.text);
}

bool RunningText::is_listed(std::string_view word) const {
  return model_.lexicon().size() &&
         !model_.lexicon().find(one_line(word), condition_, *model_.spec().alphabet).empty();
}

void RunningText::add_run(std::string_view run) {
  const bool has_address = is_address(run);
  std::size_t core_end = run.size();
  while (core_end && is_punctuation(character_before(run, core_end).code))
    core_end = character_before(run, core_end).start;
  bool is_first = true;
  for (std::size_t start = 0; start < run.size();) {
    Pauses::offer();
    const Character first = at(run, start);
    std::size_t end = first.end;
    if (!is_in_word(first.code)) {
      while (is_attached(at(run, end).code)) end = at(run, end).end;
      const std::string_view mark = run.substr(start, end - start);
      pieces_.push_back({mark, is_punctuation(first.code) || is_attached(first.code) ? Kind::punctuation
                               : is_listed(mark)                                     ? Kind::word
                                                                                     : Kind::symbol});
    } else if (const std::string_view rest = run.substr(start, std::max(core_end, end) - start);
               std::exchange(is_first, false) &&
               (has_address || (end_of_word(run, start, true) < core_end && is_listed(rest)))) {
      end = start + rest.size();  // as AT&T and C++ may be
      pieces_.push_back({rest, is_listed(rest) ? Kind::word : Kind::symbol});
    } else {
      end = add_compound(run, start, end_of_word(run, start, true));
    }
    start = end;
  }
}

// Whole if the lexicon has it, with the apostrophe or the dot beside it; else in its parts. Returns its end.
std::size_t RunningText::add_compound(std::string_view run, std::size_t start, std::size_t end) {
  const Character after = at(run, end);
  const bool follows_apostrophe =
      start && pieces_.back().kind == Kind::punctuation && is_apostrophe(at(pieces_.back().text, 0).code);
  std::vector<std::pair<std::size_t, std::size_t>> forms;
  if (follows_apostrophe != is_apostrophe(after.code))  // between two, it is quoted
    forms.push_back(follows_apostrophe ? std::pair(start - pieces_.back().text.size(), end)
                                       : std::pair(start, after.end));
  forms.emplace_back(start, end);
  if (after.code == '.') forms.emplace_back(start, after.end);
  for (const auto& [from, to] : forms) {
    if (!is_listed(run.substr(from, to - from))) continue;
    if (from < start) pieces_.pop_back();
    pieces_.push_back({run.substr(from, to - from), Kind::word});
    return to;
  }
  while (start < end) {
    const bool is_word = is_in_word(at(run, start).code);
    const std::string_view part =
        run.substr(start, (is_word ? end_of_word(run, start, false) : at(run, start).end) - start);
    bool has_digit = false;
    for (const Character own : Characters{part}) has_digit |= is_digit(own.code);
    pieces_.push_back({part, !is_word                        ? Kind::punctuation
                             : has_digit && !is_listed(part) ? Kind::number
                                                             : Kind::word});
    start += part.size();
  }
  return end;
}

void RunningText::ask(std::vector<Prediction::Question>& questions) const {
  for (const auto& [text, kind] : pieces_) {
    if (kind == Kind::word) questions.push_back({model_.spec().source_of(text, condition_), input_});
  }
}

// Spaced symbols get a bar between words. Other outputs take their words' places in the text.
Json RunningText::result(std::span<const Json>& answers, Offsets unit) const {
  const Seq2SeqSpec& spec = model_.spec();
  const bool is_spaced = spec.target.vocabulary.unit() == Unit::symbols;
  OffsetCounter offset(text_, unit);
  Json::Array words;
  std::string line;
  double probability = 1;
  const char* done = after_byte_order_mark(text_).data();
  for (const auto& [text, kind] : pieces_) {
    constexpr const char* names[] = {"word", "number", "symbol", "punctuation"};
    Json::Object word{{"text", text}, {"start", offset(text.data())}};
    word.insert(word.end(), {{"end", offset(text.data() + text.size())}, {"kind", names[int(kind)]}});
    std::string shown =
        kind == Kind::punctuation || spec.copies ? std::string(text) : sentence("<", text, ">");
    if (kind == Kind::word) {
      const Json& answer = answers.front();
      answers = answers.subspan(1);
      word.insert(word.end(), answer.members().begin(), answer.members().end());
      probability *= answer["probability"].number();
      const bool is_read = !answer["output"].is_null() && answer["probability"].number() > 0;
      shown = is_read ? std::string(answer["output"].text()) : sentence("<", text, ">");
    } else {
      word.emplace_back("output", Json{});
      if (kind != Kind::punctuation && !spec.copies) probability = 0;
    }
    words.push_back(std::move(word));
    if (!is_spaced) line.append(done, text.data()).append(shown);
    if (is_spaced && kind != Kind::punctuation) line.append(line.empty() ? "" : " | ").append(shown);
    done = text.data() + text.size();
  }
  return Json::Object{{"output", line}, {"probability", probability}, {"words", std::move(words)}};
}

}  // namespace seqsmith
