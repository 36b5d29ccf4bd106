#include "models/classifier/ngrams.h"

#include <cmath>

#include "runtime/pause.h"

namespace seqsmith {
namespace {

NgramIndex index_in(const Json& stored, const Tensors& tensors) {
  std::vector<Key> keys = tensors.counts("ngrams.keys", 4);
  std::vector<float> squares = tensors.vector("ngrams.squares", std::ssize(keys));
  return {{stored, Fault::model}, std::move(keys), std::move(squares)};
}

}  // namespace

NgramIndex::NgramIndex(Fields stored, std::vector<Key> keys, std::vector<float> squares)
    : unknown_word(float(stored.number("unknown_word", 0, 1e12))),
      unknown_run(float(stored.number("unknown_run", 0, 1e12))),
      keys_(std::move(keys)),
      squares_(std::move(squares)) {
  stored.finish();
  for (std::int32_t row = 0; const Key key : keys_) rows_[key] = row++;
  if (rows_.size() != squares_.size() || std::ranges::any_of(squares_, [](float own) { return own < 0; }))
    throw Error(Fault::model, "its n-grams have a repeated key or a negative square");
}

bool NgramIndex::add(const Ngram& ngram, std::string_view word, Bag& bag) const {
  auto add_row = [&](Key key, float factor) {
    const std::int32_t row = rows_.find(key);
    if (row == KeyMap::missing) return false;
    bag.rows.push_back(row);
    bag.factors.push_back(factor);
    bag.square += square(row) * factor * factor;
    return true;
  };
  if (add_row(ngram.key, 1)) return true;
  if (ngram.kind == Ngram::Kind::characters) bag.square += unknown_run;
  if (ngram.kind != Ngram::Kind::word) return false;
  Pauses::offer();
  thread_local std::vector<Key> runs;
  find_character_ngrams(word, shortest_run, runs);
  const float factor = 1 / std::sqrt(float(runs.size()));
  bag.square += unknown_word;
  for (const Key run : runs) {
    if (!add_row(run, factor)) bag.square += unknown_run * factor * factor;
  }
  return false;
}

void NgramIndex::look_up(std::span<const Token> text, Bag& bag) const {
  thread_local std::vector<Ngram> ngrams;
  find_ngrams(text, ngrams);
  bag.rows.clear();
  bag.factors.clear();
  bag.square = 0;
  float known = 0, all = 0;
  for (const Ngram& ngram : ngrams) {
    const float before = bag.square;
    const bool is_known = add(ngram, text[ngram.token].text, bag);
    const std::string_view word = text[ngram.token].text;
    if (ngram.kind != Ngram::Kind::word || (word.size() == 1 && !is_word(word)))
      continue;  // "?" fits any text
    all += bag.square - before;
    known += is_known ? bag.square - before : 0;
  }
  bag.familiarity = all > 0 ? known / all : 0;
  const float scale = bag.square > 0 ? 1 / std::sqrt(bag.square) : 0;
  for (float& factor : bag.factors) factor *= scale;
}

NgramModel::NgramModel(const Json& stored, const Tensors& tensors, Index labels)
    : index(index_in(stored, tensors)),
      weights(tensors.matrix("ngrams.weight", std::ssize(index.keys()), labels), 1),
      bias(tensors.vector("ngrams.bias", labels)),
      kernels_(tensors.kernels) {}

void NgramModel::sum(const NgramIndex::Bag& bag, float* out) const {
  thread_local std::vector<const float*> rows;
  rows.clear();
  for (const std::int32_t row : bag.rows) rows.push_back(weights[row]);
  kernels_.blend(bag.factors.data(), 1, {rows.data(), std::ssize(rows), 0, weights.columns()}, out);
}

float NgramModel::score(std::span<const Token> text, float* out) const {
  thread_local NgramIndex::Bag bag;
  index.look_up(text, bag);
  sum(bag, out);
  kernels_.add(bias.data(), out, weights.columns());
  return bag.familiarity;
}

}  // namespace seqsmith
