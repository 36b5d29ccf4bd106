#include "models/tagger/model.h"

#include <algorithm>

#include "text/normalisation.h"

namespace seqsmith {

Tagger::Tagger(const ModelFile& file, const Tensors& tensors) : ChainModel(file, tensors) {
  describe(file, {{"vectors", spec_->features.vector_words()},
                  {"scheme", file.header["scheme"]},
                  {"tags", spec_->labels}});
}

std::string_view Tagger::add(const Call& call, Index input, const Json& given, Tokens& tokens) const {
  const bool by_word = spec_->features.by_word();
  if (given.is(Json::Kind::text)) {
    const std::string_view text = after_byte_order_mark(given.text());
    by_word ? split_at_spaces(text, tokens.all) : split_characters(text, tokens.all);
    tokens.end_text();
    return given.text();
  }
  auto content = [](const Json& token) { return as_character(token.text()).text; };
  if (!are_texts(given) || std::ranges::any_of(given.items(), &std::string_view::empty, content))
    call.refuse_input(input, given, "a string, or a list of tokens that are not empty");
  for (const Json& token : given.items()) {
    if (!by_word && count_clusters(content(token)) > 1)
      throw Error(Fault::data, sentence(call.place(input), " holds the token ", token.shown(),
                                        ", and this model tags characters; give each text as one string"));
  }
  return add_listed(given.items(), tokens);
}

Json Tagger::entities(std::string_view text, std::span<const Token> tokens, const std::int32_t* path,
                      const float* confidences, Offsets unit) const {
  Json::Array found;
  if (spec_->scheme == Scheme::plain) return found;
  std::vector<Tag> tags;
  tags.reserve(tokens.size());
  for (std::size_t place = 0; place < tokens.size(); ++place) tags.push_back(tags_[std::size_t(path[place])]);
  OffsetCounter offset(text, unit);
  for (const auto& [label, first, last] : chunks(tags)) {
    const char* start = as_character(tokens[first].text).text.data();
    const char* end = tokens[last - 1].text.data() + tokens[last - 1].text.size();
    found.push_back(Json::Object{{"label", label},
                                 {"text", std::string_view(start, end)},
                                 {"start", offset(start)},
                                 {"end", offset(end)},
                                 {"confidence", *std::min_element(confidences + first, confidences + last)}});
  }
  return found;
}

void Tagger::predict(const Json::Array& inputs, Call& call) const {
  answer(inputs, call, [&](Index first, Index end) {
    Tokens tokens;
    std::vector<std::string_view> texts;
    for (Index input = first; input < end; ++input)
      texts.push_back(add(call, input, inputs[std::size_t(input)], tokens));
    const Paths paths = decode(tokens, call);
    Json::Array results;
    tokens.for_each_text([&](std::size_t number, std::size_t start, std::span<const Token> own) {
      const auto path = std::span(paths.tags).subspan(start, own.size());
      const auto confidences = std::span(paths.confidences).subspan(start, own.size());
      Json::Array shown;
      shown.reserve(own.size());
      for (const Token& token : own) shown.emplace_back(token.text);
      results.push_back(Json::Object{
          {"output", names_of(path)},
          {"tokens", std::move(shown)},
          {"confidences", Json::array_of(confidences)},
          {"entities", entities(texts[number], own, path.data(), confidences.data(), call.offsets)}});
    });
    return results;
  });
}

void Tagger::score(const Json::Array& inputs, Call& call) const {
  answer(inputs, call, [&](Index first, Index end) {
    Tokens tokens;
    std::vector<std::int32_t> tags;
    for (Index input = first; input < end; ++input) {
      const Json::Array& pair = call.pair_of(input, inputs[std::size_t(input)]);
      add(call, input, pair[0], tokens);
      if (!pair[1].is(Json::Kind::array) || std::ssize(pair[1].items()) != tokens.lengths.back())
        throw Error(Fault::data, sentence(call.place(input), " has ", counted(tokens.lengths.back(), "token"),
                                          "; give a list of as many tags"));
      for (const Json& tag : pair[1].items()) tags.push_back(label_number(call, input, tag));
    }
    return score_paths(tokens, tags, call);
  });
}

}  // namespace seqsmith
