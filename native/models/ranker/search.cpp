// A ranker's candidates: indexing them, storing them, and finding the best for a query.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/ranker/model.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

constexpr Index candidates_at_once = 4096, bytes_at_once = 1 << 19, pretrained_bytes_at_once = 1 << 13;
// Of more answers than `most_scanned`, an estimate chooses a shortlist to be scored in full.
constexpr std::size_t most_scanned = 1024, shortlist_size = 128;

// An answer that lacks a question stands in for one, or it would lose to any that has one.
constexpr float bare_share = 0.5f;  // of its similarity

struct Entry {
  Json question, answer, line;
};

Entry entry_in(const Json& given) {
  const Json::Array& items = given.items();
  return items.size() < 2 ? Entry{{}, given, {}}
                          : Entry{items[0], items[1], items.size() > 2 ? items[2] : Json()};
}

// Each row as whole numbers with a scale, which a query reads four times as fast.
PackedWeights quantised(const Kernels& kernels, Matrix<const float> rows) {
  std::vector<std::int8_t> values;
  std::vector<float> scales;
  for (Index row = 0; row < rows.rows; ++row) {
    const std::span own(rows[row], std::size_t(rows.columns));
    const float scale = scales.emplace_back(std::max(
        std::abs(std::ranges::max(own, {}, [](float value) { return std::abs(value); })) / 127, 1e-30f));
    for (const float value : own) values.push_back(std::int8_t(std::lround(value / scale)));
  }
  PackedWeights packed;
  packed.pack(kernels, {values.data(), rows.rows, rows.columns, rows.columns}, scales.data());
  return packed;
}

}  // namespace

Ranker::SearchWeights::SearchWeights(Fields stored)
    : question(float(stored.number("question", 0, 1e6))),
      meaning(float(stored.number("meaning", 0, 1e6, 0))),
      answer(float(stored.number("answer", 0, 1e6))),
      network(float(stored.number("network", 0, 1e6))),
      none(float(stored.number("none", -1e6, 1e6))) {
  stored.finish();
}

Ranker::Candidates Ranker::index(Json::Array entries, const Call& call, const Tensors* stored) const {
  Candidates found{std::move(entries)};
  std::vector<std::string_view> questions;
  for (Index number = 0; const Json& given : found.entries) {
    const auto [question, answer, line] = entry_in(given);
    if (!answer.is(Json::Kind::text) || !(question.is_null() || question.is(Json::Kind::text)) ||
        !(line.is_null() || line.is(Json::Kind::whole)) || given.items().size() > 3)
      call.refuse_input(number, given, "strings, or (question, answer) pairs");
    found.has_questions |= !is_blank(question.text());
    ++number;
  }
  // A model of labelled pairs scores plain texts as pairs, each on its own.
  const bool is_faq = found.has_questions || answer_weights_;
  std::vector<std::string_view> texts;
  StringMap numbers;
  for (std::int32_t entry = 0; entry < std::ssize(found.entries); ++entry) {
    const auto [question, answer, line] = entry_in(found.entries[std::size_t(entry)]);
    if (is_blank(answer.text())) continue;
    std::int32_t own = StringMap::missing;
    std::int32_t& number = is_faq ? numbers[answer.text()] : own;
    if (number == StringMap::missing) {
      number = std::int32_t(texts.size());
      texts.push_back(answer.text());
      found.answers.push_back({entry});
    }
    if (is_blank(question.text())) continue;
    const std::int32_t earlier =
        std::exchange(found.answers[std::size_t(number)].last_question, std::int32_t(questions.size()));
    found.questions.push_back({entry, number, earlier});
    questions.push_back(question.text());
  }

  found.has_bare_answers =
      found.has_questions && std::ranges::count(found.answers, -1, &Candidates::Answer::last_question);

  texts.insert(texts.end(), questions.begin(), questions.end());
  const Index count = pretrained() ? std::ssize(texts) : std::ssize(found.answers);
  Scores& vectors = found.encoded.vectors = no_vectors();
  if (stored) {
    const Table table(stored->matrix("candidates.encodings", count, vectors.columns), 1);
    vectors.values.assign(table[0], table[table.rows()]);
  }
  in_parts(
      count, [&](Index text) { return double(texts[std::size_t(text)].size()); },
      double(pretrained() ? pretrained_bytes_at_once : bytes_at_once), candidates_at_once,
      [&](Index first, Index end) {
        Encoded part = encode({texts.begin() + first, texts.begin() + end},
                              stored ? std::nullopt : std::optional(candidate_head), call.threads);
        vectors.values.insert(vectors.values.end(), part.vectors.values.begin(), part.vectors.values.end());
        found.encoded.terms.append(std::move(part.terms));
        call.deliver({});
      });
  if (!is_faq) return found;
  if (!std::ranges::all_of(vectors.values, [](float value) { return std::isfinite(value); }))
    throw not_finite();
  if (found.answers.size() > most_scanned)
    found.similarity_terms = quantised(kernels_, vectors.view().column_range(0, similarity_terms()));
  found.words.emplace(word_tokenizer_, texts, found.answers.size(), [&] { call.deliver({}); });
  return found;
}

std::shared_ptr<const Ranker::Candidates> Ranker::stored_in(const Tensors& tensors) const {
  const std::string_view listed = tensors.optional_bytes("candidates");
  if (listed.empty()) return {};
  Json entries;
  try {
    entries = Json::parse(listed);
    const Call call{{{}, Fault::model}, [](const Json::Array&) {}, {}};
    auto found = std::make_shared<Candidates>(index(entries.items(), call, &tensors));
    if (!found->answers.empty()) return found;
  } catch (const std::invalid_argument&) {
  } catch (const Error& error) {
    if (error.fault != Fault::data) throw;
  }
  throw Error(Fault::model, "its candidates are malformed");
}

std::vector<std::int32_t> Ranker::shortlist(const Candidates& candidates, const Encoded& asked,
                                            WordIndex::Query& words, const SearchWeights& weights,
                                            bool uses_questions, std::size_t count) const {
  thread_local std::vector<float> lexical, products, scores;
  const std::size_t answers = candidates.answers.size();
  candidates.words->estimate(words, lexical);
  const Index encoded = candidates.similarity_terms.outputs();
  products.resize(std::size_t(encoded));
  candidates.similarity_terms.apply(asked.vectors.view().column_range(0, similarity_terms()),
                                    {products.data(), 1, encoded, encoded});
  auto as_question = [&](std::size_t text, float share) {
    return share * weights.question * lexical[text] + (pretrained() ? weights.meaning * products[text] : 0);
  };
  scores.assign(answers, 0);
  for (std::size_t text = answers; uses_questions && text < lexical.size(); ++text) {
    float& best = scores[std::size_t(candidates.questions[text - answers].answer)];
    best = std::max(best, as_question(text, 1));
  }
  for (std::size_t answer = 0; uses_questions && candidates.has_bare_answers && answer < answers; ++answer) {
    if (candidates.answers[answer].last_question < 0) scores[answer] = as_question(answer, bare_share);
  }
  // The network's overlaps rise with the cosine, so they are left to it.
  kernels_.scale(lexical.data(), Index(answers),
                 weights.answer + weights.network * matcher_->overlap_weight(), 0);
  kernels_.add(lexical.data(), scores.data(), Index(answers));
  kernels_.scale(products.data(), Index(answers), weights.network * matcher_->similarity_weight(), 0);
  kernels_.add(products.data(), scores.data(), Index(answers));
  std::vector<std::int32_t> found = highest(scores, count);
  std::ranges::sort(found);
  return found;
}

void Ranker::add_question(const Candidates& candidates, const Encoded& asked, const WordIndex::Query& words,
                          const SearchWeights& weights, Hit& hit) const {
  auto meaning_of = [&](std::size_t text) {
    float cosine = 0;
    if (!pretrained()) return cosine;
    const float* row = candidates.encoded.vectors.view()[Index(text)];
    kernels_.dots(asked.vectors.values.data(), {&row, 1, 0, similarity_terms()}, &cosine);
    return cosine;
  };
  std::int32_t number = candidates.answers[std::size_t(hit.answer)].last_question;
  if (number < 0) {
    hit.question_similarity = bare_share * hit.answer_similarity;
    hit.question_meaning = meaning_of(std::size_t(hit.answer));
  }
  for (float best = -INFINITY; number >= 0; number = candidates.questions[std::size_t(number)].earlier) {
    const std::size_t text = candidates.answers.size() + std::size_t(number);
    const float similarity = candidates.words->similarity(words, text), meaning = meaning_of(text);
    const float score = weights.question * similarity + weights.meaning * meaning;
    if (score < best) continue;
    best = score, hit.question_similarity = similarity, hit.question_meaning = meaning;
    hit.entry = candidates.questions[std::size_t(number)].entry;
  }
}

std::vector<Ranker::Hit> Ranker::top(const Candidates& candidates, std::string_view query, Index count,
                                     bool uses_questions, int threads) const {
  std::vector<Hit> hits;
  if (is_blank(query) || candidates.answers.empty()) return hits;
  const Encoded asked = encode({&query, 1}, query_head, threads);
  const SearchWeights& weights = uses_questions || !answer_weights_ ? question_weights_ : *answer_weights_;
  thread_local WordIndex::Query words;
  if (candidates.words) candidates.words->read(query, words);
  std::vector<std::int32_t> answers;
  if (candidates.words && candidates.answers.size() > most_scanned) {
    answers = shortlist(candidates, asked, words, weights, uses_questions,
                        std::clamp(std::size_t(count), shortlist_size, candidates.answers.size()));
  } else {
    answers.resize(candidates.answers.size());
    std::iota(answers.begin(), answers.end(), 0);
  }
  std::vector<std::int64_t> rows;
  for (const std::int32_t answer : answers) rows.insert(rows.end(), {0, answer});
  const std::vector<float> logits = match(asked, candidates.encoded, rows, threads);

  hits.reserve(answers.size());
  for (const std::int32_t answer : answers) {
    const Candidates::Answer& own = candidates.answers[std::size_t(answer)];
    Hit hit{answer, own.entry, 0, 0, 0, logits[hits.size()], logits[hits.size()]};
    if (candidates.words) {
      hit.answer_similarity = candidates.words->similarity(words, std::size_t(answer));
      if (uses_questions) add_question(candidates, asked, words, weights, hit);
      hit.score = weights.question * hit.question_similarity + weights.meaning * hit.question_meaning +
                  weights.answer * hit.answer_similarity + weights.network * hit.logit;
    }
    hits.push_back(hit);
  }

  // The answers of a FAQ compete with each other, and with there being none.
  double largest = weights.none, total = 0;
  if (candidates.words) {
    for (const Hit& hit : hits) largest = std::max(largest, hit.score);
    total = std::exp(weights.none - largest);
    for (const Hit& hit : hits) total += std::exp(hit.score - largest);
  }
  const auto last = hits.begin() + std::min(count, std::ssize(hits));
  std::ranges::partial_sort(hits, last, {}, [](const Hit& hit) { return std::pair(-hit.score, hit.answer); });
  hits.erase(last, hits.end());
  for (Hit& hit : hits)
    hit.score = candidates.words ? std::exp(hit.score - largest) / total : sigmoid(hit.score);
  return hits;
}

void Ranker::search(const Candidates& candidates, const Json::Array& inputs, Call& call) const {
  const Index count = call.settings.count("n_best", 1, 3);
  const double least = min_probability(call);
  call.settings.finish();
  for (Index input = 0; const Json& query : inputs) {
    const std::vector<Hit> hits =
        top(candidates, call.text_of(input++, query), count, candidates.has_questions, call.threads);
    Json::Array shown;
    for (const Hit& hit : hits) {
      const auto [question, answer, line] = entry_in(candidates.entries[std::size_t(hit.entry)]);
      if (hit.score >= least)
        shown.push_back(Json::Object{{"text", answer},
                                     {"score", hit.score},
                                     {"number", hit.entry},
                                     {"question", question},
                                     {"line", line}});
    }
    const double best = hits.empty() ? 0 : hits[0].score;
    call.deliver(
        {Json::Object{{"output", best < least ? Json() : Json(std::move(shown))}, {"probability", best}}});
  }
}

}  // namespace seqsmith
