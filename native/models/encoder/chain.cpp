#include "models/encoder/chain.h"

#include <algorithm>
#include <cmath>

namespace seqsmith {
namespace {

// For each token: its text and its results; a score, and two numbers of the CRF's lattice.
constexpr double bytes_a_token = 100, bytes_a_tag = 20;

}  // namespace

void forbid_transitions(Scheme scheme, std::span<const Tag> tags, Matrix<float> transitions) {
  auto tag = [&](Index place) { return place ? tags[std::size_t(place) - 1] : Tag("O"); };
  for (Index from = 0; from < transitions.rows; ++from) {
    for (Index to = 0; to < transitions.columns; ++to) {
      if (!may_follow(scheme, tag(from), tag(to))) transitions[from][to] = -INFINITY;
    }
  }
}

ChainModel::ChainModel(const ModelFile& file, const Tensors& tensors) : EncoderModel(file, tensors, false) {
  spec_->require(std::ssize(labels()) <= most_tags, "labels");
  for (const Json& label : labels()) tags_.emplace_back(label.text());
  const Index size = std::ssize(labels()) + 1;
  const Table stored(tensors.matrix("transitions", size, size), 1);
  Scores transitions{{stored[0], stored[size]}, size};
  forbid_transitions(spec_->scheme, tags_, transitions.view());
  crf_ = std::make_shared<Crf>(tensors.kernels, transitions.view());
}

std::string_view ChainModel::add_listed(const Json::Array& listed, Tokens& tokens) const {
  const bool by_word = spec_->features.by_word();
  std::string& text = tokens.rewritten.emplace_back();
  for (const Json& token : listed)
    text.append(by_word && &token != listed.data() ? " " : "").append(token.text());
  for (std::size_t start = 0; const Json& token : listed) {
    const std::string_view own = std::string_view(text).substr(start, token.text().size());
    tokens.all.push_back(by_word ? Token{own} : as_character(own));
    start += own.size() + by_word;
  }
  tokens.end_text();
  return text;
}

Scores ChainModel::scores_of(const Tokens& tokens, const Call& call) const {
  const std::int64_t longest = std::ranges::max(tokens.lengths);
  call.require_memory(
      double(longest) * (bytes_a_token + bytes_a_tag * double(tags_.size())),
      [&] {
        return sentence("an input of ", longest, " tokens, with ", tags_.size(), " tags to choose from,");
      },
      "Split it into sentences or paragraphs");
  Scores scores = score_tokens(tokens, call.threads);
  tokens.for_each_text([&](std::size_t, std::size_t first, std::span<const Token> text) {
    constrain(text, scores.view().row_range(Index(first), std::ssize(text)));
  });
  return scores;
}

ChainModel::Paths ChainModel::decode(const Tokens& tokens, const Call& call,
                                     const Crf::Chunking* chunking) const {
  const Scores scores = scores_of(tokens, call);
  Paths paths{std::vector<std::int32_t>(tokens.all.size()), std::vector<float>(tokens.all.size()),
              std::vector<float>(chunking ? tokens.all.size() : 0)};
  if (!crf_->decode({call.threads}, scores.view(), tokens.lengths, paths.tags.data(),
                    paths.confidences.data(), chunking, paths.factors.data()))
    throw not_finite();
  return paths;
}

Json::Array ChainModel::score_paths(const Tokens& tokens, std::span<const std::int32_t> tags,
                                    const Call& call) const {
  const Scores scores = scores_of(tokens, call);
  if (!std::ranges::all_of(scores.values, [](float score) { return score < INFINITY; })) throw not_finite();
  Json::Array results;
  tokens.for_each_text([&](std::size_t, std::size_t first, std::span<const Token> text) {
    const std::vector<double> parts = crf_->conditionals(
        scores.view().row_range(Index(first), std::ssize(text)), tags.subspan(first, text.size()));
    results.push_back(score_of({parts.begin(), parts.end()}));
  });
  return results;
}

Json ChainModel::names_of(std::span<const std::int32_t> tags) const {
  Json::Array names;
  names.reserve(tags.size());
  for (const std::int32_t tag : tags) names.push_back(labels()[std::size_t(tag)]);
  return names;
}

Scores ChainModel::scores(const Json::Array& inputs, int threads) const {
  Tokens tokens;
  for (const Json& input : inputs) add_listed(input.items(), tokens);
  return score_tokens(tokens, threads);
}

void ChainModel::tag(const Json::Array& inputs, Call& call) const {
  answer(inputs, call, [&](Index first, Index end) {
    Tokens tokens;
    for (Index input = first; input < end; ++input) add_listed(inputs[std::size_t(input)].items(), tokens);
    const Paths paths = decode(tokens, call);
    Json::Array results;
    tokens.for_each_text([&](std::size_t, std::size_t start, std::span<const Token> text) {
      results.push_back(names_of(std::span(paths.tags).subspan(start, text.size())));
    });
    return results;
  });
}

}  // namespace seqsmith
