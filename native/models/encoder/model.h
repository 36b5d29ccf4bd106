// What taggers, segmenters, classifiers and rankers share: their header, their features and their encoder.
#pragma once

#include "models/encoder/network.h"
#include "models/encoder/pretrained.h"
#include "models/model.h"
#include "text/features.h"
#include "text/tags.h"

namespace seqsmith {

// Every header has all of these, whether or not its task uses them.
struct EncoderSpec {
  explicit EncoderSpec(const Json& header);

  // Throws Error, which names the header's `key`, unless the condition holds.
  void require(bool condition, std::string_view key) const;

  Json task;
  Features features;
  Json labels, phrases;  // lists of texts; the phrases are a dictionary, or stop words
  Scheme scheme;
  double usual_length;  // in tokens, for a task that weighs a text by its length
  double min_probability;
  bool is_pretrained;
  EncoderShape shape;  // without its heads; all 0 if it is pretrained, or a classifier of n-grams alone
};

// A matrix that owns its values.
struct Scores {
  std::vector<float> values;
  Index columns;

  Matrix<float> view() { return {values.data(), std::ssize(values) / columns, columns, columns}; }
  Matrix<const float> view() const { return const_cast<Scores*>(this)->view(); }
};

class EncoderModel : public Model {
 public:
  // Takes the place of `Encoder::encode`: on a GPU, for one. For a pretrained encoder, that of `Bert::run`.
  using Engine = std::function<void(Matrix<const std::int32_t> ids, std::span<const std::int64_t> lengths,
                                    std::size_t head, Matrix<float> out)>;

  bool has_network() const { return network_ || pretrained_; }
  const Encoder& network() const;
  const Pretrained* pretrained() const { return pretrained_.get(); }
  // The pretrained encoder's vector of each text, and then `padding` zeros.
  Scores embed(std::span<const std::string_view> texts, int threads, Index padding = 0) const;
  void use_engine(Engine engine) { engine_ = std::move(engine); }

 protected:
  // With no `heads`, there is one, which scores the labels.
  EncoderModel(const ModelFile& file, const Tensors& tensors, bool pools, std::vector<std::string> heads = {},
               Index head_outputs = 0);

  void describe(const ModelFile& file, Json::Object details);
  const Json::Array& labels() const { return spec_->labels.items(); }
  double min_probability(Call& call) const;  // the call's, or else the file's
  std::int32_t label_number(const Call& call, Index input, const Json& label) const;

  // Reads the setting `batch`, which must be the last. Delivers what work(first, end) returns, for parts that
  // are cut by their number of inputs, by their size, and by the scores that they give.
  void answer(const Json::Array& inputs, Call& call,
              const std::function<Json::Array(Index, Index)>& work) const;

  // A row for each token or, if the network pools, for each text.
  Scores run(std::span<const std::int32_t> ids, std::span<const std::int64_t> lengths, int threads,
             std::size_t head = 0) const;
  // The labels' scores, from either kind of network.
  Scores score_tokens(const Tokens& tokens, int threads) const;
  Scores score_texts(std::span<const std::string_view> texts, const TextTokenizer& tokenizer,
                     int threads) const;

  std::shared_ptr<const EncoderSpec> spec_;
  const Kernels& kernels_;

 private:
  Pretrained::Engine pretrained_engine() const;

  std::shared_ptr<const Encoder> network_;
  std::shared_ptr<const Pretrained> pretrained_;
  // After a pretrained encoder: the last layer, and what a token's features add to its scores.
  std::shared_ptr<const Dense> head_;
  std::shared_ptr<const Table> feature_scores_;
  bool pools_;
  Index outputs_;
  Engine engine_;
};

}  // namespace seqsmith
