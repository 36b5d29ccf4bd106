#include "models/ranker/word_index.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/kernels.h"
#include "runtime/pause.h"
#include "text/unicode.h"

namespace seqsmith {
namespace {

constexpr int shortest_run = 3;
constexpr float run_weight = 3;     // of a word's runs together, against the word itself
constexpr float saturation = 1.2f;  // of a word's count, as BM25's k1
// A norm is this power of the text's own, and the rest of the usual one: else short texts win too often.
constexpr float pivot = 0.75f;
// An estimate visits this many postings for each text, of words with this share of the highest affinity.
constexpr double postings_a_text = 0.5;
constexpr float least_affinity = 0.02f;

float weight_of(std::size_t count) { return float(count) * (1 + saturation) / (float(count) + saturation); }

}  // namespace

WordIndex::Lists WordIndex::Lists::transposed(std::size_t columns) const {
  Lists other{std::vector<std::size_t>(columns + 2), std::vector<Entry>(entries.size())};
  for (const Entry& entry : entries) ++other.starts[std::size_t(entry.number) + 2];
  std::partial_sum(other.starts.begin(), other.starts.end(), other.starts.begin());
  for (std::int32_t row = 0; row + 1 < std::ssize(starts); ++row) {
    for (const auto [column, value] : (*this)[row])
      other.entries[other.starts[std::size_t(column) + 1]++] = {row, value};
  }
  other.starts.pop_back();
  return other;
}

// Calls visit(key, word, weight) for each distinct word. Without spaces, two neighbours count as one too.
void WordIndex::for_each_word(std::string_view text, auto visit) const {
  Tokens tokens;
  tokenizer_->add(text, tokens);
  std::vector<std::pair<Key, std::string_view>> words;
  std::string_view before;
  for (const Token& token : tokens.all) {
    if (!is_word(token.text)) continue;
    words.emplace_back(word_key(token.text), token.text);
    if (before.data() + before.size() == token.text.data()) {
      const std::string_view both(before.data(), before.size() + token.text.size());
      words.emplace_back(word_key(both), both);
    }
    before = token.text;
  }
  std::ranges::sort(words, {}, [](const auto& word) { return word.first; });
  for (std::size_t first = 0, end, done = 0; first < words.size(); first = end) {
    for (end = first + 1; end < words.size() && words[end].first == words[first].first;) ++end;
    if (++done % 1024 == 0) Pauses::offer();
    visit(words[first].first, words[first].second, weight_of(end - first));
  }
}

float WordIndex::rarity(double texts) const {
  return float(1 + std::log((double(size()) + 1) / (std::min(texts, double(size())) + 1)));
}

WordIndex::WordIndex(std::shared_ptr<const TextTokenizer> tokenizer, std::span<const std::string_view> texts,
                     std::size_t second_field, const std::function<void()>& poll)
    : tokenizer_(std::move(tokenizer)) {
  Lists word_runs;
  std::vector<Key> keys;
  for (const std::string_view text : texts) {
    if (size() % 1024 == 1023) poll();
    for_each_word(text, [&](Key key, std::string_view word, float weight) {
      std::int32_t& number = words_[key];
      if (number == KeyMap::missing) {
        number = std::int32_t(words_.size()) - 1;
        find_character_ngrams(word, shortest_run, keys);
        for (const Key own : keys) {
          std::int32_t& run = runs_[own];
          if (run == KeyMap::missing) run = std::int32_t(runs_.size()) - 1;
          word_runs.entries.push_back({run, run_weight / std::sqrt(float(keys.size()))});
        }
        word_runs.end_row();
      }
      text_words_.entries.push_back({number, weight});
    });
    text_words_.end_row();
  }

  std::vector<double> holders(words_.size());
  for (const Entry& entry : text_words_.entries) ++holders[std::size_t(entry.number)];
  run_words_ = word_runs.transposed(runs_.size());
  for (std::size_t run = 0; run < runs_.size(); ++run) {
    double sum = 0;  // a text that has it in two words counts twice
    for (const Entry& word : run_words_[run]) sum += holders[std::size_t(word.number)];
    run_rarities_.push_back(rarity(sum));
  }
  std::vector<float> squares, norms;
  for (std::size_t word = 0; word < words_.size(); ++word) {
    float square = std::pow(word_rarities_.emplace_back(rarity(holders[word])), 2.0f);
    for (const auto [run, value] : word_runs[word])
      square += std::pow(value * run_rarities_[std::size_t(run)], 2.0f);
    squares.push_back(square);
  }
  for (std::size_t text = 0; text < size(); ++text) {
    float square = 0;
    for (const auto [word, weight] : text_words_[text])
      square += weight * weight * squares[std::size_t(word)];
    norms.push_back(std::sqrt(square));
  }
  for (const auto& [first, end] : {std::pair(std::size_t(0), second_field), {second_field, size()}}) {
    const double usual = std::accumulate(norms.data() + first, norms.data() + end, 0.0) / double(end - first);
    for (std::size_t text = first; text < end; ++text) {
      const auto norm = float(std::pow(norms[text], pivot) * std::pow(usual, 1 - pivot));
      for (std::size_t place = text_words_.starts[text]; place < text_words_.starts[text + 1]; ++place)
        text_words_.entries[place].value /= norm;
    }
  }
  word_texts_ = text_words_.transposed(words_.size());
}

void WordIndex::read(std::string_view text, Query& query) const {
  query.affinities.assign(words_.size(), 0);
  query.related.clear();
  auto relate = [&](std::int32_t word, float amount) {
    float& affinity = query.affinities[std::size_t(word)];
    if (affinity == 0) query.related.push_back(word);
    affinity += amount;
  };
  std::vector<Key> keys;
  const float rarest = rarity(0);
  float square = 0;
  for_each_word(text, [&](Key key, std::string_view word, float weight) {
    const std::int32_t number = words_.find(key);
    const float own = number == KeyMap::missing ? rarest : word_rarities_[std::size_t(number)];
    if (number != KeyMap::missing) relate(number, weight * own * own);
    square += weight * own * weight * own;
    find_character_ngrams(word, shortest_run, keys);
    for (const Key run_key : keys) {
      const std::int32_t run = runs_.find(run_key);
      const float idf = run == KeyMap::missing ? rarest : run_rarities_[std::size_t(run)];
      const float value = weight * idf * run_weight / std::sqrt(float(keys.size()));
      square += value * value;
      if (run == KeyMap::missing) continue;
      for (const Entry& other : run_words_[run]) relate(other.number, value * idf * other.value);
    }
  });
  for (const std::int32_t word : query.related) query.affinities[std::size_t(word)] /= std::sqrt(square);
}

float WordIndex::similarity(const Query& query, std::size_t text) const {
  float sum = 0;
  for (const auto [word, value] : text_words_[text]) sum += value * query.affinities[std::size_t(word)];
  return sum;
}

void WordIndex::estimate(Query& query, std::vector<float>& similarities) const {
  similarities.assign(size(), 0);
  auto affinity = [&](std::int32_t word) { return query.affinities[std::size_t(word)]; };
  float most = 0;
  for (const std::int32_t word : query.related) most = std::max(most, affinity(word));
  std::erase_if(query.related, [&](std::int32_t word) { return affinity(word) < least_affinity * most; });
  std::ranges::sort(query.related, {}, [&](std::int32_t word) { return std::pair(-affinity(word), word); });
  double left = postings_a_text * double(size());
  for (const std::int32_t word : query.related) {
    const float own = affinity(word);
    for (const auto [text, value] : word_texts_[word]) similarities[std::size_t(text)] += own * value;
    if ((left -= double(word_texts_[word].size())) <= 0) break;
  }
}

std::vector<std::int32_t> highest(std::span<const float> scores, std::size_t count) {
  std::vector<std::int32_t> kept;
  float floor = -INFINITY;
  auto trim = [&] {
    std::ranges::nth_element(kept, kept.begin() + Index(count) - 1, {},
                             [&](std::int32_t own) { return std::pair(-scores[std::size_t(own)], own); });
    kept.resize(count);
    floor = scores[std::size_t(kept.back())];
  };
  for (std::size_t place = 0; place < scores.size(); ++place) {
    if (!(scores[place] > floor)) continue;
    kept.push_back(std::int32_t(place));
    if (kept.size() == 2 * count) trim();
  }
  if (kept.size() > count) trim();
  return kept;
}

}  // namespace seqsmith
