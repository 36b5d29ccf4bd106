#include "models/classifier/model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "text/normalisation.h"

namespace seqsmith {
namespace {

Tokens tokens_of(const TextTokenizer& tokenizer, Classifier::Texts texts) {
  Tokens tokens;
  for (const std::string_view text : texts) tokenizer.add(text, tokens);
  return tokens;
}

}  // namespace

Classifier::Classifier(const ModelFile& file, const Tensors& tensors)
    : EncoderModel(file, tensors, true),
      tokenizer_(std::make_shared<TextTokenizer>(spec_->features.by_word(), spec_->phrases.items())),
      word_tokenizer_(std::make_shared<TextTokenizer>(true, spec_->phrases.items())),
      calibration_(file.header, std::ssize(labels())) {
  if (const Json& stored = file.header["ngrams"]; !stored.is_null() || !has_network())
    ngrams_ = std::make_shared<NgramModel>(stored, tensors, std::ssize(labels()));
  describe(file, {{"ngrams", ngrams_ ? ngrams_->index.keys().size() : 0},
                  {"stop_words", spec_->phrases.items().size()},
                  {"labels", spec_->labels},
                  {"multi_label", calibration_.is_multi_label()}});
}

Scores Classifier::network_logits(Texts texts, int threads) const {
  return score_texts(texts, *tokenizer_, threads);
}

Scores Classifier::ngram_scores(Texts texts, int threads, std::vector<float>& familiarities) const {
  Scores scores{std::vector<float>(texts.size() * labels().size()), std::ssize(labels())};
  familiarities.resize(texts.size());
  const Threads useful = Threads{threads}.worth(3e4 * double(texts.size()));
  parallel_ranges(useful, std::ssize(texts), 1, [&](Index first, Index end) {
    const Tokens tokens = tokens_of(*word_tokenizer_, {texts.begin() + first, texts.begin() + end});
    tokens.for_each_text([&](std::size_t number, std::size_t, std::span<const Token> text) {
      familiarities[std::size_t(first) + number] = ngrams_->score(text, scores.view()[first + Index(number)]);
    });
  });
  return scores;
}

Classifier::Softmax Classifier::softmax(const float* logits) const {
  thread_local std::vector<float> powers;
  powers.resize(labels().size());
  const auto [largest, sum] = kernels_.exponentiate(logits, powers.data(), std::ssize(powers), 1);
  return {largest, std::log(double(sum))};
}

Classifier::Judged Classifier::judge(Texts texts, int threads, bool in_full) const {
  const LabelCalibration& fit = calibration_;
  const std::size_t size = labels().size();
  std::vector<float> familiarities, alone(size);
  Judged judged{ngrams_ ? ngram_scores(texts, threads, familiarities)
                        : Scores{std::vector<float>(texts.size() * size), Index(size)},
                std::vector<double>(texts.size(), 1)};
  std::vector<std::string_view> doubtful;
  std::vector<std::size_t> rows;
  // The less a text is in scope, the flatter its one label's probabilities.
  auto sharpness = [&](std::size_t row) { return fit.is_multi_label() ? 1 : float(judged.scopes[row]); };
  for (std::size_t row = 0; row < texts.size(); ++row) {
    const std::span own(judged.logits.view()[Index(row)], size);
    if (ngrams_) judged.scopes[row] = fit.scope(familiarities[row], own);
    bool is_settled = !has_network();
    if (!is_settled && ngrams_ && !in_full && fit.sure < 1) {
      std::ranges::transform(own, alone.begin(),
                             [factor = fit.alone * sharpness(row)](float score) { return factor * score; });
      is_settled = -softmax(alone.data()).log_sum > std::log(fit.sure);
    }
    kernels_.scale(own.data(), Index(size), (is_settled ? fit.alone : fit.ngrams) * sharpness(row), 0);
    kernels_.add(fit.offsets.data(), own.data(), Index(size));
    if (is_settled) continue;
    doubtful.push_back(texts[row]);
    rows.push_back(row);
  }
  if (!rows.empty()) {
    Scores logits = network_logits(doubtful, threads);
    for (Index place = 0; const std::size_t row : rows) {
      float* own = logits.view()[place++];
      kernels_.scale(own, Index(size), fit.network * sharpness(row), 0);
      kernels_.add(own, judged.logits.view()[Index(row)], Index(size));
    }
  }
  if (!std::isfinite(kernels_.sum(judged.logits.values.data(), std::ssize(judged.logits.values))))
    throw not_finite();
  return judged;
}

Json::Object Classifier::result_of(const float* logits, double scope, Index count,
                                   std::vector<Index>& chosen) const {
  const bool is_multi = calibration_.is_multi_label();
  const Softmax total = is_multi ? Softmax{} : softmax(logits);
  auto probability = [&](Index label) {
    return is_multi ? sigmoid(logits[label]) : std::exp(total.logprob(logits[label]));
  };
  auto is_likelier = [&](Index a, Index b) { return std::pair(logits[b], a) < std::pair(logits[a], b); };
  thread_local std::vector<Index> order;
  order.resize(labels().size());
  std::iota(order.begin(), order.end(), 0);
  double logprob = 0;
  for (Index label = 0; is_multi && label < std::ssize(order); ++label) {
    const double own = probability(label);
    const bool is_in = own >= calibration_.thresholds[std::size_t(label)];
    if (is_in) chosen.push_back(label);
    logprob += is_in ? std::log(own) : std::log1p(-own);
  }
  std::ranges::sort(chosen, is_likelier);
  std::partial_sort(order.begin(), order.begin() + count, order.end(), is_likelier);
  Json::Array best, names;
  // Without `n_best`, a multi-label model lists the labels of its output.
  for (const Index label : count ? std::span(order).first(std::size_t(count)) : std::span(chosen))
    best.push_back(
        Json::Object{{"output", labels()[std::size_t(label)]}, {"probability", probability(label)}});
  if (!is_multi) {
    chosen.push_back(order[0]);
    return {best[0].members()[0], best[0].members()[1], {"n_best", std::move(best)}};
  }
  for (const Index label : chosen) names.push_back(labels()[std::size_t(label)]);
  return {{"output", std::move(names)},
          {"probability", scope * calibration_.set_probability(logprob, chosen.empty())},
          {"n_best", std::move(best)}};
}

void Classifier::predict(const Json::Array& inputs, Call& call) const {
  const bool is_multi = calibration_.is_multi_label(), explains = call.settings.truth("explain", false);
  const Index count = std::min(call.settings.count("n_best", 1, !is_multi), std::ssize(labels()));
  const double least = min_probability(call);
  answer(inputs, call, [&](Index first, Index end) {
    std::vector<std::string_view> texts;
    for (Index input = first; input < end; ++input)
      texts.push_back(call.text_of(input, inputs[std::size_t(input)]));
    const Judged judged = judge(texts, call.threads);
    Json::Array results;
    std::vector<Index> chosen;
    for (std::size_t row = 0; row < texts.size(); ++row) {
      chosen.clear();
      Json::Object result =
          is_blank(texts[row])
              ? Json::Object{{"output", is_multi ? Json(Json::Array{}) : Json("")},
                             {"probability", 0.0},
                             {"n_best", Json::Array{}}}
              : result_of(judged.logits.view()[Index(row)], judged.scopes[row], count, chosen);
      if (result[1].second.number() < least) result[0].second = {};
      if (explains) result.emplace_back("words", explain(texts[row], chosen, call));
      results.push_back(std::move(result));
    }
    return results;
  });
}

void Classifier::score(const Json::Array& inputs, Call& call) const {
  const bool is_multi = calibration_.is_multi_label();
  answer(inputs, call, [&](Index first, Index end) {
    std::vector<std::string_view> texts;
    std::vector<std::vector<std::int32_t>> wanted;
    for (Index input = first; input < end; ++input) {
      const Json::Array& pair = call.pair_of(input, inputs[std::size_t(input)]);
      texts.push_back(call.text_of(input, pair[0]));
      std::vector<std::int32_t>& own = wanted.emplace_back();
      for (const Json& label :
           is_multi&& pair[1].is(Json::Kind::array) ? std::span(pair[1].items()) : std::span(&pair[1], 1))
        own.push_back(label_number(call, input, label));
    }
    const Judged judged = judge(texts, call.threads);
    Json::Array results;
    for (std::size_t row = 0; row < texts.size(); ++row) {
      const float* logits = judged.logits.view()[Index(row)];
      Json::Array parts;
      if (is_blank(texts[row])) {
        parts = {-HUGE_VAL};
      } else if (!is_multi) {
        parts = {softmax(logits).logprob(logits[wanted[row][0]])};
      } else {
        for (std::int32_t label = 0; label < std::ssize(labels()); ++label)
          parts.emplace_back(
              log_sigmoid(std::ranges::count(wanted[row], label) ? logits[label] : -logits[label]));
      }
      results.push_back(score_of(std::move(parts)));
    }
    return results;
  });
}

}  // namespace seqsmith
