// A text classifier: n-grams, a network or both, which give one label or several.
#pragma once

#include "models/classifier/calibration.h"
#include "models/classifier/ngrams.h"
#include "models/encoder/model.h"

namespace seqsmith {

class Classifier : public EncoderModel {
 public:
  using Texts = std::span<const std::string_view>;

  Classifier(const ModelFile& file, const Tensors& tensors);

  void predict(const Json::Array& inputs, Call& call) const override;
  // Each input is a text, with its label or its list of labels.
  void score(const Json::Array& inputs, Call& call) const override;

  const std::shared_ptr<const NgramModel>& ngrams() const { return ngrams_; }
  // What calibration is fitted to, with a row for each text.
  Scores network_logits(Texts texts, int threads) const;
  Scores ngram_scores(Texts texts, int threads, std::vector<float>& familiarities) const;

 private:
  struct Judged {
    Scores logits;
    std::vector<double> scopes;
  };

  struct Softmax {
    double largest, log_sum;

    double logprob(float logit) const { return logit - largest - log_sum; }
  };

  // Unless `in_full`, the network is asked only where the n-grams are in doubt.
  Judged judge(Texts texts, int threads, bool in_full = false) const;
  Softmax softmax(const float* logits) const;
  // Appends the labels of the output to `chosen`, the likeliest first.
  Json::Object result_of(const float* logits, double scope, Index count, std::vector<Index>& chosen) const;
  // The words without which each of these labels would be less likely.
  Json explain(std::string_view text, std::span<const Index> chosen, const Call& call) const;

  std::shared_ptr<const TextTokenizer> tokenizer_, word_tokenizer_;
  std::shared_ptr<const NgramModel> ngrams_;
  LabelCalibration calibration_;
};

}  // namespace seqsmith
