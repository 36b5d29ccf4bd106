#include "models/tagger/model.h"

#include <algorithm>
#include <numeric>

#include "text/normalisation.h"

namespace seqsmith {
namespace {

constexpr double tokens_at_once = 1 << 15, pretrained_tokens_at_once = 1 << 11, scores_at_once = 1 << 22;

// Each entity becomes [LABEL], with the line breaks that it held, so that every line keeps its number.
std::string redacted(std::string_view text, const auto& entities) {
  std::string written;
  const char* done = text.data();
  for (const auto& entity : entities) {
    written.append(done, entity.text.data()).append("[").append(entity.label).append("]");
    std::ranges::copy_if(entity.text, std::back_inserter(written),
                         [](char own) { return own == '\n' || own == '\r'; });
    done = entity.text.data() + entity.text.size();
  }
  return written.append(done, text.data() + text.size());
}

}  // namespace

Tagger::Tagger(const ModelFile& file, const Tensors& tensors)
    : ChainModel(file, tensors),
      tokenizer_(std::make_shared<WordTokenizer>(file.header["tokenizer"], spec_->features)) {
  Fields calibration(file.header["calibration"], Fault::model);
  slope_ = calibration.number("slope", 0, 1e6, 1);
  bias_ = calibration.number("bias", -1e6, 1e6, 0);
  calibration.finish();
  if (spec_->scheme != Scheme::plain) {
    auto goes_on = [&](Index from, Index to) {
      return continues(tags_[std::size_t(from)], tags_[std::size_t(to)]);
    };
    chunking_ = std::make_shared<Crf::Chunking>(std::ssize(tags_), goes_on);
  }
  describe(file, {{"vectors", spec_->features.vector_words()},
                  {"scheme", file.header["scheme"]},
                  {"tags", spec_->labels}});
}

std::string_view Tagger::add(const Call& call, Index input, const Json& given, bool is_raw,
                             Tokens& tokens) const {
  const bool by_word = spec_->features.by_word();
  if (given.is(Json::Kind::text)) {
    const std::string_view text = after_byte_order_mark(given.text());
    if (!by_word) {
      split_characters(text, tokens.all);
    } else {
      is_raw ? tokenizer_->split(text, tokens.all) : split_at_spaces(text, tokens.all);
    }
    if (!is_raw) return tokens.end_text(), given.text();
    for (const std::int64_t length : sentence_lengths(std::span(tokens.all).subspan(tokens.ended))) {
      if (length) tokens.all[tokens.ended].is_spaced = false;
      tokens.ended += std::size_t(tokens.lengths.emplace_back(length));
    }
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

ChainModel::Paths Tagger::decode_in_parts(const Tokens& tokens, const Call& call) const {
  Paths paths;
  auto length_of = [&](Index sentence) { return double(tokens.lengths[std::size_t(sentence)]); };
  const double most = std::min(pretrained() ? pretrained_tokens_at_once : tokens_at_once,
                               scores_at_once / double(tags_.size()));
  if (double(tokens.all.size()) <= most) return decode(tokens, call, chunking_.get());
  in_parts(
      std::ssize(tokens.lengths), length_of, most, std::ssize(tokens.lengths), [&](Index first, Index end) {
        Tokens part;
        part.lengths.assign(tokens.lengths.begin() + first, tokens.lengths.begin() + end);
        const auto start = tokens.all.begin() + std::ssize(paths.tags);
        part.all.assign(start, start + std::accumulate(part.lengths.begin(), part.lengths.end(), Index(0)));
        const Paths own = decode(part, call, chunking_.get());
        paths.tags.insert(paths.tags.end(), own.tags.begin(), own.tags.end());
        paths.confidences.insert(paths.confidences.end(), own.confidences.begin(), own.confidences.end());
        paths.factors.insert(paths.factors.end(), own.factors.begin(), own.factors.end());
        call.deliver({});
      });
  return paths;
}

void Tagger::find_entities(std::span<const Token> sentence, const Paths& paths, std::size_t start,
                           std::vector<Entity>& found) const {
  std::vector<Tag> tags;
  tags.reserve(sentence.size());
  for (const std::int32_t tag : std::span(paths.tags).subspan(start, sentence.size()))
    tags.push_back(tags_[std::size_t(tag)]);
  const float *confidences = paths.confidences.data() + start, *factors = paths.factors.data() + start;
  for (const auto& [label, first, end] : chunks(tags)) {
    const std::string_view last = sentence[end - 1].text;
    const double own = std::accumulate(factors + first, factors + end, 1.0, std::multiplies());
    found.push_back({label,
                     {as_character(sentence[first].text).text.data(), last.data() + last.size()},
                     *std::min_element(confidences + first, confidences + end),
                     sigmoid(slope_ * log_odds(own) + bias_)});
  }
}

void Tagger::predict(const Json::Array& inputs, Call& call) const {
  const bool is_raw = !call.settings.truth("tokenized", false),
             redacts = call.settings.truth("redact", false);
  if (redacts && !chunking_)
    throw Error(Fault::setting, flag("redact") + " needs a model whose tags mark entities; drop it",
                "redact");
  answer(inputs, call, [&](Index first, Index end) {
    Tokens tokens;
    std::vector<std::pair<std::string_view, std::size_t>> texts;  // each with the end of its sentences
    for (Index input = first; input < end; ++input) {
      const std::string_view text = add(call, input, inputs[std::size_t(input)], is_raw, tokens);
      texts.emplace_back(text, tokens.lengths.size());
    }
    const Paths paths = decode_in_parts(tokens, call);
    Json::Array results;
    std::size_t sentence = 0, done = 0;
    for (const auto& [text, last_sentence] : texts) {
      const std::size_t start = done;
      std::vector<Entity> found;
      for (std::size_t size; sentence < last_sentence; ++sentence, done += size) {
        size = std::size_t(tokens.lengths[sentence]);
        if (chunking_) find_entities(std::span(tokens.all).subspan(done, size), paths, done, found);
      }
      Json::Array entities, shown;
      OffsetCounter offset(text, call.offsets);
      for (const Entity& own : found)
        entities.push_back(Json::Object{{"label", own.label},
                                        {"text", own.text},
                                        {"start", offset(own.text.data())},
                                        {"end", offset(own.text.data() + own.text.size())},
                                        {"confidence", own.confidence},
                                        {"probability", own.probability}});
      if (redacts) {
        results.push_back(Json::Object{{"output", redacted(text, found)}, {"entities", std::move(entities)}});
        continue;
      }
      shown.reserve(done - start);
      for (const Token& token : std::span(tokens.all).subspan(start, done - start))
        shown.emplace_back(token.text);
      results.push_back(Json::Object{
          {"output", names_of(std::span(paths.tags).subspan(start, done - start))},
          {"tokens", std::move(shown)},
          {"confidences", Json::array_of(std::span(paths.confidences).subspan(start, done - start))},
          {"entities", std::move(entities)}});
    }
    return results;
  });
}

void Tagger::score(const Json::Array& inputs, Call& call) const {
  answer(inputs, call, [&](Index first, Index end) {
    Tokens tokens;
    std::vector<std::int32_t> tags;
    for (Index input = first; input < end; ++input) {
      const Json::Array& pair = call.pair_of(input, inputs[std::size_t(input)]);
      add(call, input, pair[0], false, tokens);
      // Tags that do not fit the runs between spaces are those of the tokens that `predict` finds.
      if (spec_->features.by_word() && pair[0].is(Json::Kind::text) &&
          std::ssize(pair[1].items()) != tokens.lengths.back()) {
        tokens.all.resize(tokens.ended -= std::size_t(tokens.lengths.back()));
        tokens.lengths.pop_back();
        tokenizer_->split(after_byte_order_mark(pair[0].text()), tokens.all);
        tokens.end_text();
      }
      if (!pair[1].is(Json::Kind::array) || std::ssize(pair[1].items()) != tokens.lengths.back())
        throw Error(Fault::data, sentence(call.place(input), " has ", counted(tokens.lengths.back(), "token"),
                                          "; give a list of as many tags"));
      for (const Json& tag : pair[1].items()) tags.push_back(label_number(call, input, tag));
    }
    return score_paths(tokens, tags, call);
  });
}

}  // namespace seqsmith
