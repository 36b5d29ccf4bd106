// Explains a label by occlusion: a word's weight is what the label's log-odds lose without it.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/classifier/model.h"

namespace seqsmith {
namespace {

// Each word that is tried costs a pass over the text.
constexpr std::size_t most_tried = 64, most_shown = 8, bytes_at_once = 1 << 17;
constexpr std::size_t pretrained_bytes = 1 << 14,
                      fewest_tried = 3;  // of all passes, which take it far longer
constexpr double least_share = 0.05;     // of the strongest word's weight

// A word in any letter case, and all of its places.
using Places = std::vector<std::string_view>;

std::vector<Places> distinct_words(std::string_view text) {
  std::vector<Token> tokens;
  split_words(text, tokens);
  std::vector<Places> words;
  KeyMap numbers;
  for (const Token& token : tokens) {
    std::int32_t& number = numbers[word_key(token.text)];
    if (number == KeyMap::missing) number = std::int32_t(words.size()), words.emplace_back();
    words[std::size_t(number)].push_back(token.text);
  }
  return words;
}

// Those whose own n-grams speak most for one of the labels.
void keep_likeliest(std::vector<Places>& words, const NgramModel& ngrams, std::span<const Index> labels) {
  std::vector<std::pair<float, Places>> ranked;
  std::vector<float> scores(ngrams.bias.size());
  for (Places& word : words) {
    NgramIndex::Bag bag;
    ngrams.index.add({word_key(word[0]), Ngram::Kind::word, 0}, word[0], bag);
    ngrams.sum(bag, scores.data());
    float cost = 0;
    for (const Index label : labels) cost = std::min(cost, -scores[std::size_t(label)]);
    ranked.emplace_back(cost, std::move(word));
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& own) { return own.first; });
  std::ranges::transform(ranked, words.begin(), [](auto& own) { return std::move(own.second); });
}

}  // namespace

Json Classifier::explain(std::string_view text, std::span<const Index> chosen, const Call& call) const {
  Json::Array found;
  if (chosen.empty()) return found;
  std::vector<Places> words = distinct_words(text);
  const std::size_t tried =
      pretrained() ? std::clamp(pretrained_bytes / (text.size() + 1), fewest_tried, most_tried) : most_tried;
  if (words.size() > tried && ngrams_) keep_likeliest(words, *ngrams_, chosen);
  words.resize(std::min(words.size(), tried));
  words.emplace_back();  // the whole text

  std::vector<std::vector<double>> odds(chosen.size());
  in_parts(
      std::ssize(words), [&](Index) { return double(text.size()); }, bytes_at_once, inputs_at_once,
      [&](Index first, Index end) {
        std::vector<std::string> variants(std::size_t(end - first), std::string(text));
        for (Index word = first; word < end; ++word) {
          for (const std::string_view place : words[std::size_t(word)])
            variants[std::size_t(word - first)].replace(std::size_t(place.data() - text.data()), place.size(),
                                                        place.size(), ' ');
        }
        Judged judged =
            judge(std::vector<std::string_view>(variants.begin(), variants.end()), call.threads, true);
        for (Index row = 0; row < end - first; ++row) {
          float* logits = judged.logits.view()[row];
          if (calibration_.is_multi_label()) {
            for (std::size_t place = 0; place < chosen.size(); ++place)
              odds[place].push_back(logits[chosen[place]]);
          } else {
            const float own = std::exchange(logits[chosen[0]], -INFINITY);
            odds[0].push_back(labels().size() > 1 ? softmax(logits).logprob(own) : 0);
          }
        }
      });

  std::vector<std::size_t> order(words.size() - 1);
  for (std::size_t place = 0; place < chosen.size() && !order.empty(); ++place) {
    auto weight = [&](std::size_t word) { return odds[place].back() - odds[place][word]; };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), weight);
    for (const std::size_t word : std::span(order).first(std::min(order.size(), most_shown))) {
      if (weight(word) <= std::max(0.0, least_share * weight(order[0]))) break;
      const std::string_view first = words[word][0];
      OffsetCounter offset(text, call.offsets);
      found.push_back(Json::Object{{"text", first},
                                   {"start", offset(first.data())},
                                   {"end", offset(first.data() + first.size())},
                                   {"label", labels()[std::size_t(chosen[place])]},
                                   {"weight", weight(word)}});
    }
  }
  return found;
}

}  // namespace seqsmith
