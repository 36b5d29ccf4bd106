#include "models/seq2seq/prediction.h"

#include <numeric>

#include "decode/edits.h"
#include "io/encodings.h"
#include "runtime/pause.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

constexpr Index most_symbols = Side::most_symbols, widest_beam = 4096;
constexpr double bytes_in_a_weight = 32;  // of attention, in a result
// Paths of edits whose log-probability is within this of the best may still win. Wider than the logarithm of
// any default beam, so that the others cannot.
constexpr double contention = 4.2;

// Of random numbers. By the source itself, so that its samples do not depend on its neighbours.
std::uint64_t stream_of(const Seq2SeqSpec& spec, std::string_view source, Index draw) {
  return __builtin_bswap64(
      blake2b(spec.source ? raw_bytes(source) : source, __builtin_bswap64(std::uint64_t(draw))));
}

// A transducer attends to the symbol that it is reading.
Alignment::Attention pointers_of(const Hypothesis& own, std::int32_t end, Index positions) {
  Alignment::Attention rows;
  for (std::size_t position = 0; const std::int32_t action : own.actions) {
    if (action != Edits::substitution(end)) rows.emplace_back(positions).at(position) = 1;
    position += Edits::moves(action);
  }
  return rows;
}

}  // namespace

double size_of(const Seq2SeqSpec& spec, const Json& given) {
  const double height = double(std::max<Index>(spec.architecture.image_height, 1));
  const Json& image = given.items().empty() ? given : given.items()[0];
  return std::max(bytes_in(given) / height,
                  height * image["width"].number() / std::max(image["height"].number(), 1.0));
}

void StrangerWarnings::add(const Source& source) {
  for (const Stranger& own : source.strangers)
    (!own.read_as ? unknown_ : own.read_as->empty() ? skipped_ : replaced_).add(own.symbol);
}

void StrangerWarnings::give(Call& call, bool are_copied) const {
  if (skipped_)
    call.warnings.push_back(
        skipped_.named() + "; each is passed over" +
        (std::ranges::count(skipped_.symbols(), " ") ? ". For running text, add " + flag("words") : ""));
  if (replaced_) call.warnings.push_back(replaced_.named() + "; each is read as its plain form");
  if (unknown_)
    call.warnings.push_back(unknown_.named() +
                            (are_copied ? "; each is copied" : "; each is read as the unknown symbol"));
}

struct Prediction::Candidate {
  std::string output;
  double logprob = 0, score = 0, probability = 1;
  bool is_cut = false;
  Index symbols = 0;
  Json alignment = {};
};

// One search, or one sample.
struct Prediction::Asked {
  const Question* question;
  Index draw;
  std::vector<Candidate>* candidates;
};

Prediction::Prediction(const Seq2SeqModel& model, const Json::Array& inputs, Call& call)
    : model_(model), spec_(model.spec()), inputs_(inputs), call_(call) {
  Fields& settings = call.settings;
  n_best_ = settings.whole("n_best", 1, widest_beam, 1);
  search_.length_penalty = settings.number("length_penalty", 0, 10, spec_.length_penalty);
  search_.no_repeat = settings.whole("no_repeat_ngram", 0, most_symbols, 0);
  if (spec_.target.vocabulary.unit() != Unit::word) search_.banned = {Vocabulary::unknown};
  if (settings.has("max_length")) max_length_ = settings.whole("max_length", 0, most_symbols);
  min_probability_ = settings.number("min_probability", 0, 1, spec_.min_probability);
  copies_words_ = settings.truth("copy_unknown", true) && spec_.source;
  aligns_ = settings.truth("alignments", false);
  reads_words_ = settings.truth("words", false);
  batch_ = settings.whole("batch", 1, 65536, 0);
  for (const auto& [name, value] : {std::pair("prefix", &prefixes_), std::pair("condition", &conditions_)}) {
    *value = settings.any(name);
    if (!value->is_null() && !value->is(Json::Kind::text) &&
        !(are_texts(*value) && value->items().size() == inputs.size()))
      throw Error(Fault::setting,
                  sentence("the ", name, " must be a string, or a list with a string for each input"), name);
  }
  spec_.check_condition(conditions_);
  if (reads_words_ && (!spec_.source || bytes_in(prefixes_) > double(prefixes_.items().size())))
    throw Error(Fault::setting, sentence(flag("words"), " takes neither images nor a ", flag("prefix")),
                "words");
  choose_search(settings);
  settings.finish();
}

std::string_view Prediction::own_of(const Json& setting, Index input) {
  return (setting.is(Json::Kind::array) ? setting.items()[std::size_t(input)] : setting).text();
}

void Prediction::choose_search(Fields& settings) {
  const bool shapes_draws = settings.has("temperature") || settings.has("top_k") || settings.has("top_p");
  const bool samples = settings.truth("sample", shapes_draws);
  const std::optional<std::uint64_t> seed = settings.seed("seed");
  Sampling sampling{float(std::min(settings.number("temperature", 0, HUGE_VAL, 1), 1e30)),
                    settings.whole("top_k", 0, INT32_MAX, 0),
                    float(settings.share("top_p", 1)),
                    0,
                    {}};
  // Several paths of edits may spell one text.
  const Index usual_beam = spec_.edits && n_best_ > spec_.beam ? std::min(2 * n_best_, widest_beam) : n_best_;
  search_.beam = settings.whole("beam", 1, widest_beam, samples ? 1 : std::max(spec_.beam, usual_beam));
  if (shapes_draws && !samples)
    throw Error(Fault::setting,
                sentence(flag("temperature"), ", ", flag("top_k"), " and ", flag("top_p"),
                         " are for sampling; drop them, or leave ", flag("sample"), " on"),
                "sample");
  if (samples) {
    if (search_.beam > 1)
      throw Error(
          Fault::setting,
          sentence("sampling has no beam; drop ", flag("beam"), ", or the settings that draw at random"),
          "beam");
    sampling.seed = seed ? *seed : random_seed();
    search_.sampling = std::move(sampling);
    search_.n_best = n_best_;
    return;
  }
  if (n_best_ > search_.beam)
    throw Error(Fault::setting,
                sentence(flag("n_best"), " ", std::to_string(n_best_), " needs a ", flag("beam"),
                         " at least as wide, not ", std::to_string(search_.beam)),
                "n_best");
  if (seed)
    call_.warnings.push_back(
        sentence(flag("seed"), " does nothing here, since a search draws nothing. To draw at random, add ",
                 flag("sample")));
  search_.n_best =
      n_best_ > 1 ? std::min(2 * n_best_, search_.beam) : 1;  // other symbols may spell the same text
  if (!spec_.edits) return;
  search_.n_best = search_.beam;
  if (n_best_ == 1 && search_.length_penalty == 0) search_.margin = contention;
}

Symbols Prediction::prefix_of(Index input) const {
  const std::string_view given = own_of(prefixes_, input);
  Symbols ids;
  if (given.empty()) return ids;
  std::string text = one_line(given);
  // Other units begin with their space.
  if (!text.empty() && spec_.target.vocabulary.unit() == Unit::character && given.ends_with(' ')) text += ' ';
  Unseen unseen;
  spec_.target.encode(text, ids, &unseen);
  ids.pop_back();
  if (unseen)
    throw Error(Fault::data,
                sentence(unseen.named(), " in a target, so no output can begin with ", quote(given)),
                "prefix");
  if (std::ssize(ids) >= most_symbols)
    throw Error(Fault::data,
                sentence("the prefix has ", ids.size(), " symbols; give fewer than ", most_symbols),
                "prefix");
  return ids;
}

Index Prediction::limit(Index positions, const Symbols& prefix) const {
  return max_length_.value_or(spec_.longest_output(positions) + std::ssize(prefix));
}

void Prediction::require_room(Index positions) const {
  const Index usual = std::min(limit(positions), spec_.longest_output(positions));
  // Without a length penalty, a search ends long before a generous limit.
  const Index length = search_.length_penalty > 0 ? limit(positions) : usual;
  const double weights = aligns_ ? double(n_best_) * double(usual) * double(positions) : 0;
  const double size =
      std::max(model_.ensemble_.bytes_for(positions, search_.beam, length), weights * bytes_in_a_weight);
  if (size <= Ensemble::group_bytes) return;
  call_.require_memory(
      size,
      [&] {
        return sentence("a search for ", std::max(search_.beam, n_best_), " outputs of up to ", length,
                        " symbols, from a source of ", positions, ",");
      },
      sentence("Lower ", flag("beam"), ", ", flag("n_best"), " or ", flag("max_length"), ", ",
               aligns_ ? "drop " + flag("alignments") + ", " : "", "or split the input"),
      "beam");
}

Prediction::Question Prediction::question_of(Index input) const {
  return {spec_.source_of(inputs_[std::size_t(input)], condition_of(input), call_, input), input};
}

Json Prediction::extent(std::span<const Question> questions) const {
  Json::Array searches;
  for (const auto& [source, input] : questions) {
    if (source.read.empty()) continue;
    Sources read;
    spec_.add_source(source, read);
    const Index positions = spec_.positions(read, 0);
    searches.push_back(Json::Array{positions, limit(positions, prefix_of(input))});
  }
  return Json::Object{{"hypotheses", search_.sampling ? n_best_ : search_.beam},
                      {"searches", std::move(searches)}};
}

void Prediction::warn() {
  strangers_.give(call_, spec_.edits && spec_.target.vocabulary.unit() == Unit::character);
  if (cut_results_)
    call_.warnings.push_back(sentence("cut ", counted(cut_results_, "result"), ": the output met its limit (",
                                      flag("max_length"), "), or the input had over ", most_symbols,
                                      " symbols"));
}

Json::Array Prediction::answer(std::span<const Question> questions) {
  std::vector<std::vector<Candidate>> candidates;
  std::vector<Origin> origins;
  std::vector<Asked> asked;
  candidates.reserve(questions.size());
  for (const Question& own : questions) {
    std::vector<Candidate>& listed = candidates.emplace_back(look_up(own, own.source.typed));
    origins.push_back(Origin::entry);
    // The entry of cafe suits café, unless its output is spelt with those letters.
    if (listed.empty() && !own.source.strangers.empty() && !spec_.copies) {
      listed = look_up(own, to_nfc(own.source.read));
      origins.back() = Origin::plain_entry;
    }
    if (listed.empty()) origins.back() = Origin::network;
    if (!listed.empty() || own.source.read.empty()) continue;
    for (Index draw = 0; draw < (search_.sampling ? n_best_ : 1); ++draw)
      asked.push_back({&own, draw, &candidates.back()});
  }
  auto size = [&](Index place) {
    return size_of(spec_, double(asked[std::size_t(place)].question->source.read.size()));
  };
  in_parts(std::ssize(asked), size, sources_at_once, inputs_at_once,
           [&](Index from, Index to) { search({asked.begin() + from, asked.begin() + to}); });

  Json::Array results;
  for (std::size_t row = 0; row < questions.size(); ++row) {
    if (origins[row] == Origin::network) calibrate(questions[row].source, candidates[row]);
    results.push_back(result_of(questions[row].source, candidates[row], origins[row]));
  }
  return results;
}

std::vector<Prediction::Candidate> Prediction::look_up(const Question& question,
                                                       std::string_view word) const {
  if (!model_.lexicon().size()) return {};
  Pauses::offer();
  const Source& source = question.source;
  std::vector<Lexicon::Entry> entries = model_.lexicon().find(word, source.condition, *spec_.alphabet);
  const bool is_spaced = spec_.target.vocabulary.unit() != Unit::character;
  std::string prefix = one_line(own_of(prefixes_, question.input));
  if (is_spaced && !prefix.empty()) prefix += ' ';
  std::erase_if(entries, [&](const Lexicon::Entry& own) { return !(own.output + ' ').starts_with(prefix); });
  double total = 0;
  for (const Lexicon::Entry& own : entries) total += own.weight;
  std::vector<Candidate> candidates;
  for (const Lexicon::Entry& own : entries) {
    const double logprob = std::log(own.weight / total);
    candidates.push_back({own.output, logprob, logprob, own.weight / entries.front().weight});
  }
  return candidates;
}

void Prediction::search(std::span<const Asked> asked) {
  std::vector<const Source*> sources;
  for (const Asked& own : asked) sources.push_back(&own.question->source);
  const Ensemble::Encoded encoded = model_.ensemble_.encode(sources);
  std::vector<Request> requests;
  Index longest = 0;
  for (const auto& [question, draw, candidates] : asked) {
    const Index positions = spec_.positions(encoded.sources.front(), std::ssize(requests));
    const Symbols prefix = prefix_of(question->input);
    const std::string_view identity = spec_.source ? question->source.typed : question->source.read;
    requests.push_back(
        {limit(positions, prefix), prefix, search_.sampling ? stream_of(spec_, identity, draw) : 0});
    longest = std::max(longest, positions);
  }
  require_room(longest);
  std::vector<std::vector<Hypothesis>> found =
      model_.ensemble_.search(encoded, search_, requests, batch_, call_);
  for (std::size_t row = 0; spec_.edits && row < found.size(); ++row)
    rescore(found[row], encoded.sources.front().symbols(Index(row)));
  spell(asked, found);
}

// The paths in contention share their probability anew, with the n-grams' say, and those of one output add
// up.
void Prediction::rescore(std::vector<Hypothesis>& found, std::span<const std::int32_t> source) const {
  if (found.size() < 2) return;
  std::ranges::stable_sort(found, std::greater{}, &Hypothesis::logprob);
  const double best = found.front().logprob;
  const auto contenders = std::size_t(
      std::ranges::count_if(found, [&](const Hypothesis& own) { return own.logprob >= best - contention; }));
  std::vector<double> shares;
  double mass = 0;
  for (const Hypothesis& own : std::span(found).first(contenders)) {
    mass += std::exp(own.logprob - best);
    shares.push_back(own.logprob);
    if (!model_.graphones_ || contenders == 1) continue;
    std::vector<Graphones::Graphone> path;
    auto read = source.begin();
    for (const std::int32_t action : own.actions) {
      path.emplace_back(*read, spec_.edits->for_network(action, *read));
      read += Edits::moves(action);
    }
    path.emplace_back(*read, Edits::insertion(spec_.target.vocabulary.newline()));
    shares.back() += spec_.ngram_weight * (model_.graphones_->logprob(path) - own.logprob);
  }
  const double largest = *std::ranges::max_element(shares);
  for (double& share : shares) share = std::exp(std::max(share - largest, -500.0));
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (std::size_t path = 0; path < contenders; ++path) {
    double share = 0;
    for (std::size_t other = 0; other < contenders; ++other)
      share += shares[other] * (found[other].symbols == found[path].symbols);
    const double logprob = std::min(best + std::log(mass * share / total), 0.0);
    found[path].score = logprob / std::pow(double(found[path].symbols.size() + 1), search_.length_penalty);
  }
  std::ranges::stable_sort(found, std::greater{}, &Hypothesis::score);
}

bool Prediction::needs_links(const Source& source, const Hypothesis& own) const {
  const bool has_unknown = std::ranges::count(own.symbols, Vocabulary::unknown);
  return aligns_ || (has_unknown && (copies_words_ || spec_.edits)) ||
         ((spec_.copies || spec_.edits) && !source.strangers.empty());
}

void Prediction::spell(std::span<const Asked> asked,
                       const std::vector<std::vector<Hypothesis>>& found) const {
  std::vector<std::pair<const Asked*, const Hypothesis*>> all;
  for (std::size_t row = 0; row < asked.size(); ++row) {
    for (const Hypothesis& hypothesis : found[row]) all.emplace_back(&asked[row], &hypothesis);
  }
  auto follows = [&](const auto& pair) {
    return !spec_.edits && needs_links(pair.first->question->source, *pair.second);
  };
  auto weights = [&](Index place) {
    const auto [request, own] = all[std::size_t(place)];
    const double positions = size_of(spec_, double(request->question->source.read.size()));
    return follows(all[std::size_t(place)]) ? positions * double(own->symbols.size()) : 0;
  };
  in_parts(std::ssize(all), weights, Ensemble::group_bytes / bytes_in_a_weight, inputs_at_once,
           [&](Index first, Index end) {
             const std::span part(all.begin() + first, all.begin() + end);
             std::vector<const Source*> sources;
             std::vector<Symbols> outputs;
             for (const auto& pair : part) {
               if (!follows(pair)) continue;
               sources.push_back(&pair.first->question->source);
               outputs.push_back(pair.second->symbols);
             }
             std::vector<Followed> followed;
             if (!sources.empty())
               followed = model_.own_.follow(model_.own_.encode(sources), outputs, true, call_);
             for (auto next = followed.begin(); const auto& pair : part)
               add_candidate(*pair.first, *pair.second,
                             follows(pair) ? std::move(next++->attention) : Alignment::Attention{});
           });
}

void Prediction::add_candidate(const Asked& asked, const Hypothesis& own,
                               Alignment::Attention attention) const {
  std::vector<Candidate>& candidates = *asked.candidates;
  if (std::ssize(candidates) == n_best_) return;
  const Source& source = asked.question->source;
  Candidate candidate{{}, own.logprob, own.score, 1, own.cut, std::ssize(own.symbols)};
  if (needs_links(source, own)) {
    if (spec_.edits) {
      Sources read;
      spec_.add_source(source, read);
      attention = pointers_of(own, spec_.target.vocabulary.newline(), read.length(0));
    }
    Alignment alignment(spec_.source ? &*spec_.source : nullptr, source.read, spec_.target, own.symbols,
                        std::move(attention));
    candidate.output = spec_.restore(source, own.symbols, alignment, copies_words_);
    if (aligns_) candidate.alignment = alignment.to_json();
  } else {
    candidate.output = spec_.target.decode(own.symbols);
  }
  if (search_.sampling || !std::ranges::count(candidates, candidate.output, &Candidate::output))
    candidates.push_back(std::move(candidate));
}

// The first is calibrated, and the others share what it leaves as the model would.
void Prediction::calibrate(const Source& source, std::vector<Candidate>& candidates) const {
  if (candidates.empty()) return void(candidates.emplace_back());
  auto logprob_of = [&](const Candidate& own) {
    return own.score * std::pow(double(own.symbols + 1), search_.length_penalty);
  };
  // Only a transducer that writes characters lets an unknown symbol through.
  const bool passes = spec_.edits && (spec_.copies || spec_.target.vocabulary.unit() == Unit::character);
  const bool is_unread = std::ranges::any_of(source.strangers, [&](const Stranger& own) {
    const Properties& kind = properties(character_at(own.symbol, 0).code);
    return !own.read_as && !(passes && (spec_.copies || !(kind.is_letter() || kind.is(Trait::numeric))));
  });
  const Candidate& first = candidates.front();
  const double left = std::max(-std::expm1(logprob_of(first)), 1e-9);
  for (Candidate& own : candidates) {
    own.probability =
        &own == &first || search_.sampling
            ? spec_.calibration(logprob_of(own), own.symbols)
            : std::min((1 - first.probability) * std::exp(logprob_of(own)) / left, (&own - 1)->probability);
    if (is_unread || own.is_cut) own.probability = 0;
  }
}

Json Prediction::result_of(const Source& source, const std::vector<Candidate>& candidates, Origin origin) {
  Json::Array n_best, unseen;
  for (const Candidate& own : candidates) {
    Json::Object fields{{"output", own.output},
                        {"probability", own.probability},
                        {"logprob", own.logprob},
                        {"score", own.score},
                        {"truncated", own.is_cut}};
    if (!own.alignment.is_null()) fields.emplace_back("alignment", own.alignment);
    n_best.push_back(std::move(fields));
  }
  if (origin != Origin::entry) {
    strangers_.add(source);
    for (const Stranger& own : source.strangers)
      unseen.push_back(
          Json::Object{{"symbol", own.symbol}, {"read_as", own.read_as ? Json(*own.read_as) : Json{}}});
  }
  cut_results_ += candidates.front().is_cut;
  Json::Object best = n_best.front().members();
  if (candidates.front().probability < min_probability_) best.front().second = {};
  best.emplace_back("origin", origin == Origin::network ? "network" : "lexicon");
  best.emplace_back("unseen", std::move(unseen));
  best.emplace_back("n_best", std::move(n_best));
  return best;
}

}  // namespace seqsmith
