#include "train/ngram_svm.h"

#include <cmath>
#include <numeric>
#include <random>

namespace seqsmith {

namespace {

using Kind = Ngram::Kind;

// By kind. A word's runs share theirs: each has it over the root of their number.
constexpr float kind_weights[] = {1, 0.7f, 1.1f, 3};
// By kind: where not all are kept, a word or a run outranks a bigram or a pair that is as common.
constexpr std::int64_t kind_ranks[] = {8, 2, 1, 4};
constexpr float bias_square = 0.5f;  // of the constant input
// An n-gram is weighted by a root of the chance that two of its texts share a label.
constexpr float purity_power = 0.1f, usual_purity = 0.15f;

}  // namespace

NgramSvm::NgramSvm(Index labels, Parent parent) : labels_(labels), parent_(std::move(parent)) {}

std::int32_t NgramSvm::term_of(Key key, Kind kind) {
  std::int32_t& number = numbers_[key];
  if (number == KeyMap::missing) {
    number = std::int32_t(terms_.size());
    terms_.push_back({key, kind});
  }
  return number;
}

void NgramSvm::add(std::span<const Token> text, const std::uint8_t* truth, float weight) {
  thread_local std::vector<Ngram> ngrams;
  thread_local std::vector<Key> runs;
  find_ngrams(text, ngrams);
  // A repeated text counts once: however often it comes, its words may be private.
  std::uint64_t digest = 0;
  for (const Ngram& ngram : ngrams) digest = (digest + ngram.key) * 0x9e3779b97f4a7c15;
  const auto own = std::int32_t(distinct_texts_.size());
  distinct_texts_[{reinterpret_cast<const char*>(&digest), sizeof digest}];
  auto count = [&, is_new = std::ssize(distinct_texts_) > own](std::int32_t number) {
    Term& term = terms_[std::size_t(number)];
    if (is_new) term.texts += std::exchange(term.last_text, own) != own;
  };
  for (const Ngram& ngram : ngrams) {
    const std::int32_t number = listed_.emplace_back(term_of(ngram.key, ngram.kind));
    count(number);
    if (ngram.kind != Kind::word) continue;
    if (terms_[std::size_t(number)].word < 0) {
      terms_[std::size_t(number)].word = std::int32_t(words_.size());
      Word& word = words_.emplace_back(Word{std::string(text[ngram.token].text), {}});
      find_character_ngrams(word.text, NgramIndex::shortest_run, runs);
      for (const Key run : runs) word.runs.push_back(term_of(run, Kind::characters));
    }
    for (const std::int32_t run : words_[std::size_t(terms_[std::size_t(number)].word)].runs) count(run);
  }
  starts_.push_back(listed_.size());
  truths_.insert(truths_.end(), truth, truth + labels_);
  weights_.push_back(weight);
  if (!parent_.model) return;
  std::vector<float> scores(parent_.model->bias.size());
  parent_.model->score(text, scores.data());
  for (const std::int32_t column : parent_.columns)
    offsets_.push_back(column < 0 ? -1 : scores[std::size_t(column)]);
}

float NgramSvm::rarity(std::int32_t texts) const {
  return 1 + std::log((float(distinct_texts_.size()) + 1) / float(texts + 1));
}

float NgramSvm::value_of(const Term& term) const {
  return kind_weights[int(term.kind)] * rarity(term.column < 0 ? unknown_texts_ : term.texts);
}

// As NgramIndex::add will find it. A parent's norm stays, so that its scores do.
float NgramSvm::square_of(const Term& term) const {
  const Word* word = term.word < 0 ? nullptr : &words_[std::size_t(term.word)];
  if (parent_.model) {
    NgramIndex::Bag bag;
    parent_.model->index.add({term.key, term.kind, 0}, word ? std::string_view(word->text) : "", bag);
    return bag.square;
  }
  float square = word || term.column >= 0 ? value_of(term) * value_of(term) : 0;
  for (const std::int32_t run : word ? std::span(word->runs) : std::span<const std::int32_t>()) {
    const float value = value_of(terms_[std::size_t(run)]);
    square += value * value / float(word->runs.size());
  }
  return square;
}

void NgramSvm::for_each_entry(std::size_t example, auto visit) const {
  for (std::size_t place = starts_[example]; place < starts_[example + 1]; ++place) {
    const std::int32_t* range = &entry_starts_[std::size_t(listed_[place])];
    for (const Entry& entry : std::span(entries_.data() + range[0], entries_.data() + range[1])) visit(entry);
  }
}

void NgramSvm::choose(Index most, Index min_count) {
  numbers_ = {};
  for (std::int32_t number = 0; const Term& term : terms_) {
    if (term.texts >= min_count) columns_.push_back(number);
    ++number;
  }
  // Equals are ordered by their keys, so that the file tells nothing of the order of the data.
  std::ranges::sort(columns_, {}, [&](std::int32_t number) {
    const Term& term = terms_[std::size_t(number)];
    return std::pair(-term.texts * kind_ranks[int(term.kind)], term.key);
  });
  columns_.resize(std::min(columns_.size(), std::size_t(most)));
  for (std::int32_t column = 0; const std::int32_t number : columns_)
    terms_[std::size_t(number)].column = column++;

  // An unknown word is just rarer than the rarest known one. Where all are common, as in text from templates,
  // it would otherwise outweigh the rest of a text.
  for (const std::int32_t number : columns_) {
    if (const Term& term = terms_[std::size_t(number)]; term.word >= 0) unknown_texts_ = term.texts - 1;
  }

  std::vector<float> term_squares;
  for (const Term& term : terms_) {
    entry_starts_.push_back(std::int32_t(entries_.size()));
    term_squares.push_back(square_of(term));
    if (term.column >= 0) entries_.push_back({term.column, value_of(term)});
    // A word that keeps its parent's row will not be looked up by its runs.
    if (term.word < 0 || (term.column < 0 && parent_.model && parent_.model->index.has(term.key))) continue;
    const std::vector<std::int32_t>& runs = words_[std::size_t(term.word)].runs;
    for (const std::int32_t number : runs) {
      if (const Term& run = terms_[std::size_t(number)]; run.column >= 0)
        entries_.push_back({run.column, value_of(run) / std::sqrt(float(runs.size()))});
    }
  }
  entry_starts_.push_back(std::int32_t(entries_.size()));

  std::size_t kept = 0;
  for (std::size_t example = 0, place = 0; example < weights_.size(); starts_[++example] = kept) {
    float square = 0;
    for (; place < starts_[example + 1]; ++place) {
      const auto term = std::size_t(listed_[place]);
      square += term_squares[term];
      if (entry_starts_[term] < entry_starts_[term + 1]) listed_[kept++] = listed_[place];
    }
    scales_.push_back(square > 0 ? 1 / std::sqrt(square) : 0);
  }
  listed_.resize(kept);
  weigh_by_purity();

  std::vector<float> sums(columns_.size());  // two words may share a run
  for (std::size_t example = 0; example < weights_.size(); ++example) {
    for_each_entry(example, [&](const Entry& entry) { sums[std::size_t(entry.column)] += entry.value; });
    float square = 0;
    for_each_entry(example, [&](const Entry& entry) {
      const float value = std::exchange(sums[std::size_t(entry.column)], 0) * scales_[example];
      square += value * value;
    });
    squares_.push_back(square);
  }
  const double total = std::accumulate(squares_.begin(), squares_.end(), 0.0);
  scale_ = total > 0 ? float(std::sqrt(double(squares_.size()) / total)) : 1;
  blocks_.assign(std::size_t(divide_up(labels_, Index(block_labels))),
                 {std::vector<Line>(columns_.size()), std::vector<Line>(weights_.size())});
}

void NgramSvm::weigh_by_purity() {
  const auto width = std::size_t(labels_);
  std::vector<float> counts(columns_.size() * width), totals(columns_.size()), agreeing(columns_.size());
  std::vector<std::size_t> last(columns_.size(), SIZE_MAX), own;
  for (std::size_t example = 0; example < weights_.size(); ++example) {
    own.clear();
    for (std::size_t label = 0; label < width; ++label) {
      if (truths_[example * width + label]) own.push_back(label);
    }
    for_each_entry(example, [&](const Entry& entry) {
      const auto column = std::size_t(entry.column);
      if (std::exchange(last[column], example) == example) return;
      totals[column] += 1;
      for (const std::size_t label : own) agreeing[column] += 2 * counts[column * width + label]++;
    });
  }
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    const float purity = (agreeing[column] + usual_purity) / (totals[column] * (totals[column] - 1) + 1);
    purities_.push_back(std::pow(purity, purity_power));
  }
  for (Entry& entry : entries_) entry.value *= purities_[std::size_t(entry.column)];
}

void NgramSvm::solve_block(std::size_t number, float cost, int first_pass, int passes) {
  Block& block = blocks_[number];
  const std::size_t first = number * block_labels,
                    count = std::min(block_labels, std::size_t(labels_) - first);
  std::vector<std::size_t> order(weights_.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 generator{std::uint64_t(first_pass)};
  for (int pass = 0; pass < passes; ++pass) {
    for (std::size_t left = order.size(); left > 1; --left)  // std::shuffle differs between libraries
      std::swap(order[left - 1], order[std::size_t(generator() % left)]);
    for (const std::size_t example : order) {
      Line sums{}, steps{};
      for_each_entry(example, [&](const Entry& entry) {
        const Line& row = block.weights[std::size_t(entry.column)];
        for (std::size_t lane = 0; lane < block_labels; ++lane) sums[lane] += entry.value * row[lane];
      });
      const float scale = scale_ * scales_[example], slack = 1 / (2 * cost * weights_[example]);
      const float curvature = squares_[example] * scale_ * scale_ + bias_square + slack;
      for (std::size_t lane = 0; lane < count; ++lane) {
        const std::size_t place = example * std::size_t(labels_) + first + lane;
        const float sign = truths_[place] ? 1 : -1;
        const float score = sums[lane] * scale + block.bias[lane] + (parent_.model ? offsets_[place] : 0);
        float& dual = block.duals[example][lane];
        const float change = std::max(-dual, (1 - sign * score - dual * slack) / curvature);
        dual += change;
        block.bias[lane] += sign * change * bias_square;
        steps[lane] = sign * change * scale;
      }
      if (std::ranges::all_of(steps, [](float step) { return step == 0; })) continue;
      for_each_entry(example, [&, steps](const Entry entry) {
        Line& row = block.weights[std::size_t(entry.column)];
        for (std::size_t lane = 0; lane < block_labels; ++lane) row[lane] += entry.value * steps[lane];
      });
    }
  }
}

void NgramSvm::solve(Threads threads, float cost, int passes) {
  parallel_for(threads.worth(64.0 * double(listed_.size() * blocks_.size()) * passes), std::ssize(blocks_),
               [&](Index block) { solve_block(std::size_t(block), cost, passes_, passes); });
  passes_ += passes;
}

NgramSvm::Result NgramSvm::result() const {
  const auto width = std::size_t(labels_);
  const float unknown = rarity(unknown_texts_);
  auto unknown_square = [&](Kind kind) { return std::pow(kind_weights[int(kind)] * unknown, 2.0f); };
  Result found{{}, {}, {}, {}, unknown_square(Kind::word), unknown_square(Kind::characters)};
  const NgramModel* parent = parent_.model.get();
  std::vector<float> inherited(parent ? parent->bias.size() : 0);
  auto add_row = [&](Key key, float square, const float* parents) {
    found.keys.push_back(key);
    found.squares.push_back(square);
    found.weights.resize(found.weights.size() + width);
    float* row = &found.weights[found.weights.size() - width];
    for (std::size_t label = 0; parent && label < width; ++label)
      row[label] = parent_.columns[label] < 0 ? 0 : parents[parent_.columns[label]];
    return row;
  };
  KeyMap written;
  for (const std::int32_t number : columns_) {
    const Term& term = terms_[std::size_t(number)];
    if (parent) {
      NgramIndex::Bag bag;
      parent->index.add({term.key, term.kind, 0}, term.word < 0 ? "" : words_[std::size_t(term.word)].text,
                        bag);
      parent->sum(bag, inherited.data());
      written[term.key] = 0;
    }
    float* row = add_row(term.key, square_of(term), inherited.data());
    for (auto place = entry_starts_[std::size_t(number)]; place < entry_starts_[std::size_t(number) + 1];
         ++place) {
      const auto [column, value] = entries_[std::size_t(place)];
      for (std::size_t label = 0; label < width; ++label)
        row[label] +=
            scale_ * value * blocks_[label / block_labels].weights[std::size_t(column)][label % block_labels];
    }
  }
  for (std::size_t label = 0; label < width; ++label)
    found.bias.push_back(blocks_[label / block_labels].bias[label % block_labels]);
  if (!parent) return found;

  for (Index row = 0; const Key key : parent->index.keys()) {
    if (written.find(key) == KeyMap::missing) add_row(key, parent->index.square(row), parent->weights[row]);
    ++row;
  }
  for (std::size_t label = 0; label < width; ++label)
    found.bias[label] += parent_.columns[label] < 0 ? -1 : parent->bias[std::size_t(parent_.columns[label])];
  found.unknown_word = parent->index.unknown_word;
  found.unknown_run = parent->index.unknown_run;
  return found;
}

}  // namespace seqsmith
