#include "models/segmenter/model.h"

#include <algorithm>
#include <cmath>

#include "text/normalisation.h"

namespace seqsmith {
namespace {

enum : std::int32_t { begins, middle, ends, single, tag_count };

std::int32_t tag_in_word(std::size_t place, std::size_t size) {
  return size == 1 ? single : place == 0 ? begins : place + 1 < size ? middle : ends;
}

bool has_case_or_is_digit(const Token& token) {
  const Category category = properties(token.text.empty() ? 0 : character_at(token.text, 0).code).category;
  return category == Category::Lu || category == Category::Ll || category == Category::Nd;
}

Json cut(std::string_view text, std::span<const Token> tokens, const std::int32_t* tags,
         const float* confidences, Offsets unit) {
  Json::Array words, offsets, lowest;
  OffsetCounter offset(text, unit);
  for (std::size_t first = 0, last = 0; last < tokens.size(); ++last) {
    if (tags[last] != ends && tags[last] != single) continue;
    const char *start = tokens[first].text.data(), *end = tokens[last].text.data() + tokens[last].text.size();
    words.emplace_back(std::string_view(start, end));
    offsets.push_back(Json::Array{offset(start), offset(end)});
    lowest.push_back(*std::min_element(confidences + first, confidences + last + 1));
    first = last + 1;
  }
  return Json::Object{
      {"output", std::move(words)}, {"offsets", std::move(offsets)}, {"confidences", std::move(lowest)}};
}

}  // namespace

Boundaries::Boundaries(Json::Array words) : words_(std::move(words)) {
  for (const Json& word : words_) {
    std::vector<Token> clusters;
    split_clusters(strip(word.text()), clusters);
    dictionary_.add(clusters);
  }
}

void Boundaries::constrain(std::span<const Token> tokens, Matrix<float> scores) const {
  for (Index place = 0; place < scores.rows; ++place) {
    if (tokens[std::size_t(place)].is_spaced) scores[place][middle] = scores[place][ends] = -INFINITY;
  }
  // "art" is no word of "start".
  auto may_cut = [&](std::size_t place) {
    return place == 0 || place == tokens.size() || tokens[place].is_spaced ||
           !has_case_or_is_digit(tokens[place - 1]) || !has_case_or_is_digit(tokens[place]);
  };
  for (const auto& [start, end] : dictionary_.find(tokens, may_cut)) {
    for (std::size_t place = start; place < end; ++place) {
      std::fill_n(scores[Index(place)], int(tag_count), -INFINITY);
      scores[Index(place)][tag_in_word(place - start, end - start)] = 0;
    }
  }
}

Segmenter::Segmenter(const ModelFile& file, const Tensors& tensors)
    : ChainModel(file, tensors), boundaries_(std::make_shared<Boundaries>(spec_->phrases.items())) {
  spec_->require(spec_->labels.dump() == R"(["B", "M", "E", "S"])" && spec_->scheme == Scheme::bioes,
                 "labels");
  spec_->require(!spec_->features.by_word(), "features");
  describe(file, {{"dictionary", boundaries_->words().size()}});
}

Segmenter Segmenter::with_dictionary(const Json::Array& words) const {
  Json::Array all = boundaries_->words();
  for (Index number = 1; const Json& word : words) {
    std::vector<Token> runs;
    split_at_spaces(word.text(), runs);
    if (!word.is(Json::Kind::text) || runs.size() > 1)
      throw Error(Fault::data,
                  sentence("word ", number, " of the dictionary, ", word.shown(),
                           runs.empty() ? ", is no string" : ", holds a space", "; give single words"));
    all.push_back(word);
    ++number;
  }
  Json::Object info = info_.members();
  std::ranges::find(info, "dictionary", &Json::Object::value_type::first)->second = all.size();
  Segmenter twin = *this;
  twin.info_ = std::move(info);
  twin.boundaries_ = std::make_shared<Boundaries>(std::move(all));
  return twin;
}

void Segmenter::predict(const Json::Array& inputs, Call& call) const {
  if (!call.settings.has("dictionary")) return segment(inputs, call);
  with_dictionary(call.settings.texts("dictionary")).segment(inputs, call);
}

void Segmenter::segment(const Json::Array& inputs, Call& call) const {
  answer(inputs, call, [&](Index first, Index end) {
    Tokens tokens;
    for (Index input = first; input < end; ++input) {
      split_characters(after_byte_order_mark(call.text_of(input, inputs[std::size_t(input)])), tokens.all);
      tokens.end_text();
    }
    const Paths paths = decode(tokens, call);
    Json::Array results;
    tokens.for_each_text([&](std::size_t number, std::size_t start, std::span<const Token> own) {
      results.push_back(cut(inputs[std::size_t(first) + number].text(), own, paths.tags.data() + start,
                            paths.confidences.data() + start, call.offsets));
    });
    return results;
  });
}

void Segmenter::score(const Json::Array& inputs, Call& call) const {
  answer(inputs, call, [&](Index first, Index end) {
    Tokens tokens;
    std::vector<std::int32_t> tags;
    for (Index input = first; input < end; ++input) {
      const Json::Array& pair = call.pair_of(input, inputs[std::size_t(input)]);
      split_characters(after_byte_order_mark(call.text_of(input, pair[0])), tokens.all);
      std::string given, spelt;
      for (const Token& token : std::span(tokens.all).subspan(tokens.ended)) given += token.text;
      tokens.end_text();
      bool is_valid = are_texts(pair[1]);
      for (const Json& word : pair[1].items()) {
        const std::size_t size = count_clusters(word.text());
        for (std::size_t place = 0; place < size; ++place) tags.push_back(tag_in_word(place, size));
        is_valid &= size > 0;
        spelt += word.text();
      }
      if (!is_valid || spelt != given || tags.size() != tokens.all.size())
        throw Error(Fault::data, sentence(call.place(input), ": ", pair[1].shown(),
                                          " is no way to cut its text; give a list of words that spell it"));
    }
    return score_paths(tokens, tags, call);
  });
}

}  // namespace seqsmith
