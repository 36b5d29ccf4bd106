#include "models/ranker/model.h"

#include <algorithm>
#include <cmath>

#include "io/encodings.h"
#include "runtime/pause.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

std::pair<std::string_view, std::string_view> texts_of(const Call& call, Index input, const Json& given) {
  if (are_texts(given) && given.items().size() == 2)
    return {given.items()[0].text(), given.items()[1].text()};
  const std::string_view line = given.text();
  if (given.is(Json::Kind::text) && is_blank(line)) return {};
  if (!given.is(Json::Kind::text) || std::ranges::count(line, '\t') != 1)
    call.refuse_input(input, given, "a list of (query, candidate) pairs, or of both with one tab between");
  return {line.substr(0, line.find('\t')), line.substr(line.find('\t') + 1)};
}

// Numbers the texts, so that one that comes in several pairs is encoded once.
struct Distinct {
  std::int32_t number_of(std::string_view text) {
    std::int32_t& number = numbers[text];
    if (number == StringMap::missing) {
      number = std::int32_t(texts.size());
      texts.push_back(text);
    }
    return number;
  }

  StringMap numbers;
  std::vector<std::string_view> texts;
};

}  // namespace

std::int64_t key_of(const Token& token) { return std::int64_t(blake2b(raw_bytes(folded(token.text)))); }

Ranker::Ranker(const ModelFile& file, const Tensors& tensors)
    : EncoderModel(file, tensors, true, {"query.", "candidate."}, learnt_terms + joint_units),
      tokenizer_(std::make_shared<TextTokenizer>(spec_->features.by_word(), spec_->phrases.items())),
      word_tokenizer_(std::make_shared<TextTokenizer>(true, spec_->phrases.items())),
      rarity_(tensors.vector("rarity", spec_->features.rows())) {
  const Index inputs = 1 + Terms::overlap_count;
  Buffer buffer;
  matcher_ = std::make_shared<Matcher>(tensors.kernels,
                                       in_fp32(tensors.matrix("joint", joint_units, inputs), buffer),
                                       tensors.floats("verdict", joint_units + inputs + 1));
  Fields search(file.header["search"], Fault::model);
  if (search.has("questions")) question_weights_ = SearchWeights(search.object("questions"));
  if (search.has("answers")) answer_weights_.emplace(search.object("answers"));
  search.finish();
  stored_ = stored_in(tensors);
  describe(file, {{"stop_words", spec_->phrases.items().size()},
                  {"candidates", stored_ ? stored_->answers.size() : 0}});
}

Ranker::Encoded Ranker::encode(std::span<const std::string_view> texts, std::optional<std::size_t> head,
                               int threads) const {
  Tokens tokens;
  for (const std::string_view text : texts) tokenizer_->add(text, tokens);
  const std::vector<std::int32_t> ids = spec_->features.encode(tokens);
  const Features& features = spec_->features;
  std::vector<float> weights(tokens.all.size());
  std::vector<std::int64_t> keys(tokens.all.size());
  for (std::size_t place = 0; place < keys.size(); ++place) {
    const std::int32_t own_row = ids[place * std::size_t(features.columns())];
    weights[place] = rarity_[std::size_t(own_row)];
    keys[place] =
        own_row >= features.slots() ? own_row : key_of(tokens.all[place]);  // a known form needs no hash
  }
  Encoded encoded{no_vectors(), {keys, weights, tokens.lengths}};
  if (head)
    encoded.vectors =
        pretrained() ? embed(texts, threads, joint_units) : run(ids, tokens.lengths, threads, *head);
  return encoded;
}

std::vector<float> Ranker::match(const Encoded& queries, const Encoded& candidates,
                                 std::span<const std::int64_t> rows, int threads) const {
  const Matrix<const std::int64_t> pairs{rows.data(), std::ssize(rows) / 2, 2, 2};
  Scores shared{std::vector<float>(std::size_t(pairs.rows * Terms::overlap_count)), Terms::overlap_count};
  const Matrix<float> overlaps = shared.view();
  for (Index pair = 0; pair < pairs.rows; ++pair) {
    if (pair % 32 == 31) Pauses::offer();
    queries.terms.overlaps(Index(pairs[pair][0]), candidates.terms, Index(pairs[pair][1]),
                           float(spec_->usual_length), overlaps[pair]);
  }
  std::vector<float> logits(rows.size() / 2);
  matcher_->logits({threads}, queries.vectors.view(), candidates.vectors.view(), pairs, overlaps,
                   logits.data());
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) throw not_finite();
  return logits;
}

void Ranker::answer_pairs(const Json::Array& inputs, Call& call, bool has_answers, bool skips_empty,
                          const std::function<Json(const Json&, double)>& result) const {
  answer(inputs, call, [&](Index first, Index end) {
    Distinct queries, candidates;
    std::vector<std::int64_t> rows;
    std::vector<bool> is_skipped;
    for (Index input = first; input < end; ++input) {
      const Json& given = inputs[std::size_t(input)];
      if (has_answers) {
        const Json& relevant = call.pair_of(input, given)[1];
        if (!(relevant.is(Json::Kind::boolean) || relevant.is_number()) ||
            (relevant.number() != 0 && relevant.number() != 1))
          throw Error(Fault::data, sentence(call.place(input), " has the answer ", relevant.shown(),
                                            "; give true or false"));
      }
      const auto [query, candidate] = texts_of(call, input, has_answers ? given.items()[0] : given);
      rows.insert(rows.end(), {queries.number_of(query), candidates.number_of(candidate)});
      is_skipped.push_back(skips_empty && (is_blank(query) || is_blank(candidate)));
    }
    const std::vector<float> found =
        match(encode(queries.texts, query_head, call.threads),
              encode(candidates.texts, candidate_head, call.threads), rows, call.threads);
    Json::Array results;
    for (std::size_t row = 0; row < found.size(); ++row)
      results.push_back(result(inputs[std::size_t(first) + row], is_skipped[row] ? -HUGE_VAL : found[row]));
    return results;
  });
}

void Ranker::predict(const Json::Array& inputs, Call& call) const {
  if (const Json& given = call.settings.any("candidates"); !given.is_null()) {
    if (!given.is(Json::Kind::array)) call.settings.refuse("candidates", "a list");
    return search(index(given.items(), call), inputs, call);
  }
  if (stored_ && (inputs.empty() || inputs[0].is(Json::Kind::text))) return search(*stored_, inputs, call);
  answer_pairs(inputs, call, false, true,
               [](const Json&, double logit) { return Json::Object{{"output", sigmoid(logit)}}; });
}

void Ranker::score(const Json::Array& inputs, Call& call) const {
  answer_pairs(inputs, call, true, true, [](const Json& given, double logit) {
    return score_of({log_sigmoid(given.items()[1].number() ? logit : -logit)});
  });
}

void Ranker::logits(const Json::Array& inputs, Call& call) const {
  answer_pairs(inputs, call, false, false, [](const Json&, double logit) { return logit; });
}

}  // namespace seqsmith
