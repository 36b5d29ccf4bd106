#include "models/classifier/model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "text/normalisation.h"

namespace seqsmith {
namespace {

struct Softmax {
  explicit Softmax(std::span<const float> logits) : largest(std::ranges::max(logits)) {
    for (const float logit : logits) total += std::exp(logit - largest);
  }
  double largest, total = 0;
};

}  // namespace

Classifier::Classifier(const ModelFile& file, const Tensors& tensors)
    : EncoderModel(file, tensors, true),
      tokenizer_(std::make_shared<TextTokenizer>(spec_->features.by_word(), spec_->phrases.items())) {
  describe(file, {{"stop_words", spec_->phrases.items().size()}, {"labels", spec_->labels}});
}

Scores Classifier::logits_of(const Tokens& tokens, const Call& call) const {
  Scores logits = run(spec_->features.encode(tokens), tokens.lengths, call.threads);
  if (!std::ranges::all_of(logits.values, [](float logit) { return std::isfinite(logit); }))
    throw not_finite();
  return logits;
}

void Classifier::predict(const Json::Array& inputs, Call& call) const {
  const Index count = std::min(call.settings.count("n_best", 1, 1), std::ssize(labels()));
  answer(inputs, call, [&](Index first, Index end) {
    Tokens tokens;
    for (Index input = first; input < end; ++input)
      tokenizer_->add(call.text_of(input, inputs[std::size_t(input)]), tokens);
    const Scores logits = logits_of(tokens, call);
    std::vector<std::size_t> order(labels().size());
    Json::Array results;
    for (Index input = first; input < end; ++input) {
      if (is_blank(inputs[std::size_t(input)].text())) {
        results.push_back(Json::Object{{"output", ""}, {"probability", 0.0}, {"n_best", Json::Array{}}});
        continue;
      }
      const std::span own(logits.view()[input - first], order.size());
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + count, order.end(), [&](std::size_t a, std::size_t b) {
        return std::pair(own[b], a) < std::pair(own[a], b);
      });
      const Softmax softmax(own);
      Json::Array best;
      for (const std::size_t label : std::span(order).first(std::size_t(count)))
        best.push_back(Json::Object{{"output", labels()[label]},
                                    {"probability", std::exp(own[label] - softmax.largest) / softmax.total}});
      results.push_back(
          Json::Object{best[0].members()[0], best[0].members()[1], {"n_best", std::move(best)}});
    }
    return results;
  });
}

void Classifier::score(const Json::Array& inputs, Call& call) const {
  answer(inputs, call, [&](Index first, Index end) {
    Tokens tokens;
    std::vector<std::int32_t> wanted;
    for (Index input = first; input < end; ++input) {
      const Json::Array& pair = call.pair_of(input, inputs[std::size_t(input)]);
      tokenizer_->add(call.text_of(input, pair[0]), tokens);
      wanted.push_back(label_number(call, input, pair[1]));
    }
    const Scores logits = logits_of(tokens, call);
    Json::Array results;
    for (Index row = 0; const std::int32_t label : wanted) {
      const Softmax softmax({logits.view()[row], labels().size()});
      const double logprob = logits.view()[row][label] - softmax.largest - std::log(softmax.total);
      results.push_back(
          score_of({is_blank(inputs[std::size_t(first + row++)].items()[0].text()) ? -HUGE_VAL : logprob}));
    }
    return results;
  });
}

}  // namespace seqsmith
