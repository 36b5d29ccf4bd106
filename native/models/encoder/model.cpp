#include "models/encoder/model.h"

#include <algorithm>

namespace seqsmith {
namespace {

constexpr Index bytes_at_once = 1 << 17, scores_at_once = 1 << 22;
constexpr Index pretrained_bytes_at_once = 1 << 13;  // a byte takes it far longer
constexpr std::size_t longest_listing = 200;

EncoderShape shape_in(Fields sizes) {
  EncoderShape shape{};
  const int arch = sizes.choice("arch", {"lstm", "gru", "cnn", "linear", "pretrained"});
  if (arch >= 3) return sizes.finish(), shape;
  shape.embedding = sizes.whole("embedding", 1, 16384);
  shape.hidden = sizes.whole("hidden", 2, 16384);
  if (sizes.has("pool"))
    shape.pool = sizes.choice("pool", {"max", "average"}) ? Pooling::average : Pooling::max;
  if (arch < 2) {
    shape.cell = Cell(arch);
    shape.layers = sizes.whole("layers", 1, 64);
    if (shape.hidden % 2) sizes.refuse("hidden", "even");
  } else {
    for (const Json& width : sizes.any("widths").items())
      shape.widths.push_back(Fields(Json::Object{{"widths", width}}, Fault::model).whole("widths", 1, 64));
    if (shape.widths.empty()) sizes.refuse("widths", "a list of numbers");
  }
  sizes.finish();
  return shape;
}

}  // namespace

EncoderSpec::EncoderSpec(const Json& header)
    : task(header["task"]), features(Fields(header, Fault::model).object("features")) {
  Fields stored(header, Fault::model);
  shape = shape_in(stored.object("architecture"));
  is_pretrained = header["architecture"]["arch"].text() == "pretrained";
  require(is_pretrained == stored.has("pretrained"), "pretrained");
  shape.features = features.rows();
  shape.vectors = features.vector_words() + 1;
  shape.vector_width = stored.whole("vector_width", 0, 1 << 20);
  require((shape.vector_width > 0) == (features.vector_words() > 0), "vector_width");
  labels = stored.texts("labels");
  phrases = stored.texts("phrases");
  scheme = scheme_in(stored);
  stored.choice("column", {"id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"});
  usual_length = stored.number("usual_length", 1e-6, 1e12);
  Fields decoding(header["decoding"], Fault::model);
  min_probability = decoding.number("min_probability", 0, 1, 0);
  decoding.finish();
  StringMap distinct;
  for (const Json& label : labels.items()) distinct[label.text()];
  require(distinct.size() == labels.items().size(), "labels");
}

void EncoderSpec::require(bool condition, std::string_view key) const {
  if (!condition)
    throw Error(Fault::model, sentence("its header's '", key, "' does not suit a ", task.text()));
}

EncoderModel::EncoderModel(const ModelFile& file, const Tensors& tensors, bool pools,
                           std::vector<std::string> heads, Index head_outputs)
    : spec_(std::make_shared<EncoderSpec>(file.header)), kernels_(tensors.kernels), pools_(pools) {
  EncoderShape shape = spec_->shape;
  const bool is_linear = !shape.hidden && pools && heads.empty();
  spec_->require(spec_->is_pretrained || is_linear ||
                     (pools ? shape.pool != Pooling::none : shape.pool == Pooling::none && shape.cell),
                 "architecture");
  spec_->require(heads.empty() != labels().empty(), "labels");
  outputs_ = shape.head_outputs = heads.empty() ? std::ssize(labels()) : head_outputs;
  if (spec_->is_pretrained) {
    spec_->require(!shape.vector_width, "vector_width");
    pretrained_ =
        std::make_shared<Pretrained>(Fields(file.header, Fault::model).object("pretrained"), tensors);
    if (heads.empty())
      head_ = std::make_shared<Dense>(tensors.dense("output.", outputs_, pretrained_->hidden()));
    if (!pools)
      feature_scores_ = std::make_shared<Table>(tensors.matrix("embedding", shape.features, outputs_), 1);
    return;
  }
  shape.heads = heads.empty() ? std::vector<std::string>{"output."} : std::move(heads);
  if (!is_linear) network_ = std::make_shared<Encoder>(std::move(shape), tensors);
}

const Encoder& EncoderModel::network() const {
  if (!network_) throw Error(Fault::model, "it has no network over features");
  return *network_;
}

double EncoderModel::min_probability(Call& call) const {
  return call.settings.number("min_probability", 0, 1, spec_->min_probability);
}

void EncoderModel::describe(const ModelFile& file, Json::Object details) {
  Json::Object architecture;
  for (const char* name : {"arch", "embedding", "hidden", "layers", "widths", "pool"}) {
    if (const Json& value = file.header["architecture"][name]; !value.is_null())
      architecture.emplace_back(name, value);
  }
  const Features& features = spec_->features;
  details.insert(details.begin(),
                 {{"unit", features.by_word() ? "word" : "char"}, {"features", features.names()}});
  if (pretrained_) architecture.emplace_back("pretrained", pretrained_->origin());
  if (spec_->min_probability) details.emplace_back("min_probability", spec_->min_probability);
  Model::describe(file, std::move(architecture), details);
}

std::int32_t EncoderModel::label_number(const Call& call, Index input, const Json& label) const {
  const auto found = std::ranges::find(labels(), label.text(), &Json::text);
  if (label.is(Json::Kind::text) && found != labels().end()) return std::int32_t(found - labels().begin());
  std::string listing;
  for (const Json& own : labels()) {
    if (listing.size() < longest_listing) listing += sentence(listing.empty() ? "" : ", ", own.shown());
  }
  throw Error(Fault::data,
              sentence(call.place(input), ": the model has no label ", label.shown(), "; it has ", listing));
}

void EncoderModel::answer(const Json::Array& inputs, Call& call,
                          const std::function<Json::Array(Index, Index)>& work) const {
  Index count = call.settings.whole("batch", 1, 65536, inputs_at_once);
  call.settings.finish();
  Index size =
      (pretrained_ ? pretrained_bytes_at_once : bytes_at_once) * std::max<Index>(count / inputs_at_once, 1);
  Index& rows = pools_ ? count : size;
  rows = std::min(rows, std::max<Index>(scores_at_once / outputs_, 1));
  in_parts(
      std::ssize(inputs), [&](Index input) { return bytes_in(inputs[std::size_t(input)]); }, double(size),
      count, [&](Index first, Index end) { call.deliver(work(first, end)); });
}

Scores EncoderModel::run(std::span<const std::int32_t> ids, std::span<const std::int64_t> lengths,
                         int threads, std::size_t head) const {
  const Index columns = spec_->features.columns(), outputs = network().shape().head_outputs;
  const Matrix<const std::int32_t> rows{ids.data(), std::ssize(ids) / columns, columns, columns};
  Scores scores{
      std::vector<float>(std::size_t((network_->pools() ? std::ssize(lengths) : rows.rows) * outputs)),
      outputs};
  if (engine_) {
    engine_(rows, lengths, head, scores.view());
  } else {
    network_->encode({threads}, rows, lengths, network_->heads()[head], scores.view());
  }
  return scores;
}

Pretrained::Engine EncoderModel::pretrained_engine() const {
  if (!engine_) return {};
  return [this](auto ids, auto lengths, Matrix<float> out) {
    engine_({ids.data(), out.rows, 1, 1}, lengths, 0, out);
  };
}

Scores EncoderModel::embed(std::span<const std::string_view> texts, int threads, Index padding) const {
  const Index columns = pretrained_->hidden() + padding;
  Scores vectors{std::vector<float>(texts.size() * std::size_t(columns)), columns};
  pretrained_->embed(texts, threads, pretrained_engine(), vectors.view());
  return vectors;
}

Scores EncoderModel::score_tokens(const Tokens& tokens, int threads) const {
  const std::vector<std::int32_t> ids = spec_->features.encode(tokens);
  if (!pretrained_) return run(ids, tokens.lengths, threads);
  Scores scores{std::vector<float>(tokens.all.size() * std::size_t(outputs_)), outputs_};
  pretrained_->encode(tokens, *head_, threads, pretrained_engine(), scores.view());
  for (Index place = 0, slots = spec_->features.slots(); const std::int32_t id : ids)
    kernels_.add((*feature_scores_)[id], scores.view()[place++ / slots], outputs_);
  return scores;
}

Scores EncoderModel::score_texts(std::span<const std::string_view> texts, const TextTokenizer& tokenizer,
                                 int threads) const {
  if (!pretrained_) {
    Tokens tokens;
    for (const std::string_view text : texts) tokenizer.add(text, tokens);
    return score_tokens(tokens, threads);
  }
  Scores scores{std::vector<float>(texts.size() * std::size_t(outputs_)), outputs_};
  head_->write(embed(texts, threads).view(), scores.view());
  return scores;
}

}  // namespace seqsmith
