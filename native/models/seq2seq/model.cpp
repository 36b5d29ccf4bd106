#include "models/seq2seq/model.h"

#include <cmath>

#include "io/encodings.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

constexpr Index most_symbols = Side::most_symbols, widest_beam = 4096;
constexpr double sources_at_once = 1 << 18;  // bytes of text, or columns of pixels
constexpr double bytes_in_a_weight = 32;     // of attention, in a result

Ensemble open_alone(const ModelFile& file, const Tensors& tensors) {
  const auto spec = std::make_shared<Seq2SeqSpec>(file.header);
  const Index source_symbols = spec->source ? spec->source->vocabulary.size() : 0;
  return {tensors.kernels,
          {{spec, std::make_shared<Seq2SeqNetwork>(spec->architecture, tensors, source_symbols,
                                                   spec->target.vocabulary.size())}}};
}

// Of an input, or of a pair. A flat image grows as it is scaled to the model's height.
double size_of(const Seq2SeqSpec& spec, const Json& given) {
  const double height = double(std::max<Index>(spec.architecture.image_height, 1));
  const Json& image = given.items().empty() ? given : given.items()[0];
  return std::max(bytes_in(given) / height,
                  height * image["width"].number() / std::max(image["height"].number(), 1.0));
}

void warn_of_sources(const Unseen& unseen, Call& call) {
  if (unseen) call.warnings.push_back(unseen.named() + "; each is read as the unknown symbol");
}

// Of random numbers. By the source itself, so that its samples do not depend on its neighbours.
std::uint64_t stream_of(const Seq2SeqSpec& spec, std::string_view source, Index draw) {
  return __builtin_bswap64(
      blake2b(spec.source ? raw_bytes(source) : source, __builtin_bswap64(std::uint64_t(draw))));
}

Json::Object candidate(std::string_view output, double logprob, double score, bool truncated) {
  return {{"output", output}, {"logprob", logprob}, {"score", score}, {"truncated", truncated}};
}

}  // namespace

// One call of `predict`.
class Seq2SeqModel::Prediction {
 public:
  Prediction(const Seq2SeqModel& model, const Json::Array& inputs, Call& call)
      : model_(model), spec_(model.spec()), inputs_(inputs), call_(call) {
    Fields& settings = call.settings;
    n_best_ = settings.whole("n_best", 1, widest_beam, 1);
    search_.length_penalty = settings.number("length_penalty", 0, 10, spec_.length_penalty);
    search_.no_repeat = settings.whole("no_repeat_ngram", 0, most_symbols, 0);
    if (spec_.target.vocabulary.unit() != Unit::word) search_.banned = {Vocabulary::unknown};
    if (settings.has("max_length")) max_length_ = settings.whole("max_length", 0, most_symbols);
    copies_ = settings.truth("copy_unknown", true) && spec_.source;
    aligns_ = settings.truth("alignments", false);
    batch_ = settings.whole("batch", 1, 65536, 0);
    prefixes_ = settings.any("prefix");
    if (!prefixes_.is_null() && !prefixes_.is(Json::Kind::text) &&
        !(are_texts(prefixes_) && prefixes_.items().size() == inputs.size()))
      throw Error(Fault::setting, "the prefix must be a string, or a list with a string for each input",
                  "prefix");
    choose_search(settings);
    settings.finish();
  }

  void predict() {
    auto size = [&](Index input) { return size_of(spec_, inputs_[std::size_t(input)]); };
    in_parts(std::ssize(inputs_), size, sources_at_once, std::max<Index>(inputs_at_once / n_best_, 1),
             [&](Index first, Index end) { answer(first, end); });
    warn_of_sources(unseen_, call_);
    if (cut_results_)
      call_.warnings.push_back(sentence("cut ", counted(cut_results_, "result"),
                                        ": the output met its limit (", flag("max_length"),
                                        "), or the input had over ", most_symbols, " symbols"));
  }

  Json extent(Index input) const {
    Index positions = 0, length = 0;
    if (const std::string source = spec_.source_of(inputs_[std::size_t(input)], call_, input);
        !source.empty()) {
      Sources read;
      spec_.add_source(source, read);
      length = limit(positions = spec_.positions(read, 0), prefix_of(input));
    }
    return Json::Object{{"positions", positions},
                        {"hypotheses", !positions         ? 0
                                       : search_.sampling ? n_best_
                                                          : search_.beam},
                        {"length", length}};
  }

 private:
  // One search, or one sample.
  struct Asked {
    Index input, draw;
    std::string_view source;
    Json::Array* candidates;
  };

  void choose_search(Fields& settings) {
    const bool shapes_draws = settings.has("temperature") || settings.has("top_k") || settings.has("top_p");
    const bool samples = settings.truth("sample", shapes_draws);
    const std::optional<std::uint64_t> seed = settings.seed("seed");
    Sampling sampling{float(std::min(settings.number("temperature", 0, HUGE_VAL, 1), 1e30)),
                      settings.whole("top_k", 0, INT32_MAX, 0),
                      float(settings.share("top_p", 1)),
                      0,
                      {}};
    search_.beam = settings.whole("beam", 1, widest_beam, samples ? 1 : std::max(spec_.beam, n_best_));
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
  }

  Symbols prefix_of(Index input) const {
    const std::string_view given =
        (prefixes_.is(Json::Kind::array) ? prefixes_.items()[std::size_t(input)] : prefixes_).text();
    Symbols ids;
    if (given.empty()) return ids;
    std::string text = one_line(given);
    // Other units begin with their space.
    if (!text.empty() && spec_.target.vocabulary.unit() == Unit::character && given.ends_with(' '))
      text += ' ';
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

  Index limit(Index positions, const Symbols& prefix = {}) const {
    return max_length_.value_or(spec_.longest_output(positions) + std::ssize(prefix));
  }

  void require_room(Index positions) const {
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

  void answer(Index first, Index end) {
    std::vector<std::string> sources;
    for (Index input = first; input < end; ++input)
      sources.push_back(spec_.source_of(inputs_[std::size_t(input)], call_, input));
    std::vector<Json::Array> candidates(sources.size());
    std::vector<Asked> asked;
    for (std::size_t row = 0; row < sources.size(); ++row) {
      for (Index draw = 0; !sources[row].empty() && draw < (search_.sampling ? n_best_ : 1); ++draw)
        asked.push_back({first + Index(row), draw, sources[row], &candidates[row]});
    }
    auto size = [&](Index place) { return size_of(spec_, double(asked[std::size_t(place)].source.size())); };
    in_parts(std::ssize(asked), size, sources_at_once, inputs_at_once,
             [&](Index from, Index to) { search({asked.begin() + from, asked.begin() + to}); });

    Json::Array results;
    for (Json::Array& own : candidates) {
      if (own.empty()) own.push_back(candidate("", 0, 0, false));
      Json::Object best = own.front().members();
      cut_results_ += own.front()["truncated"].number() != 0;
      best.emplace_back("n_best", std::move(own));
      results.push_back(std::move(best));
    }
    call_.deliver(std::move(results));
  }

  void search(std::span<const Asked> asked) {
    std::vector<std::string_view> sources;
    for (const Asked& own : asked) sources.push_back(own.source);
    const Ensemble::Encoded encoded = model_.ensemble_.encode(sources, &unseen_);
    std::vector<Request> requests;
    Index longest = 0;
    for (const Asked& own : asked) {
      const Index positions = spec_.positions(encoded.sources.front(), std::ssize(requests));
      const Symbols prefix = prefix_of(own.input);
      requests.push_back(
          {limit(positions, prefix), prefix, search_.sampling ? stream_of(spec_, own.source, own.draw) : 0});
      longest = std::max(longest, positions);
    }
    require_room(longest);
    spell(asked, model_.ensemble_.search(encoded, search_, requests, batch_, call_));
  }

  bool has_copies(const Symbols& ids) const {
    return copies_ && std::ranges::count(ids, Vocabulary::unknown);
  }

  void spell(std::span<const Asked> asked, const std::vector<std::vector<Hypothesis>>& found) {
    std::vector<std::pair<const Asked*, const Hypothesis*>> all;
    for (std::size_t row = 0; row < asked.size(); ++row) {
      for (const Hypothesis& hypothesis : found[row]) all.emplace_back(&asked[row], &hypothesis);
    }
    auto needs_attention = [&](const Hypothesis& own) { return aligns_ || has_copies(own.symbols); };
    auto weights = [&](Index place) {
      const auto [request, own] = all[std::size_t(place)];
      return needs_attention(*own)
                 ? size_of(spec_, double(request->source.size())) * double(own->symbols.size())
                 : 0;
    };
    in_parts(std::ssize(all), weights, Ensemble::group_bytes / bytes_in_a_weight, inputs_at_once,
             [&](Index first, Index end) {
               const std::span part(all.begin() + first, all.begin() + end);
               std::vector<std::string_view> sources;
               std::vector<Symbols> outputs;
               for (const auto& [request, own] : part) {
                 if (!needs_attention(*own)) continue;
                 sources.push_back(request->source);
                 outputs.push_back(own->symbols);
               }
               std::vector<Followed> followed;
               if (!sources.empty())
                 followed = model_.own_.follow(model_.own_.encode(sources), outputs, true, call_);
               for (auto next = followed.begin(); const auto& [request, own] : part)
                 add_candidate(*request, *own, needs_attention(*own) ? &next++->attention : nullptr);
             });
  }

  void add_candidate(const Asked& asked, const Hypothesis& own, Alignment::Attention* attention) const {
    Json::Array& candidates = *asked.candidates;
    if (std::ssize(candidates) == n_best_) return;
    std::optional<Alignment> alignment;
    if (attention)
      alignment.emplace(spec_.source ? &*spec_.source : nullptr, asked.source, spec_.target, own.symbols,
                        std::move(*attention));
    const std::string output =
        has_copies(own.symbols) ? alignment->copy_unknown(own.symbols) : spec_.target.decode(own.symbols);
    if (!search_.sampling &&
        std::ranges::any_of(candidates, [&](const Json& other) { return other["output"].text() == output; }))
      return;
    Json::Object result = candidate(output, own.logprob, own.score, own.cut);
    if (aligns_) result.emplace_back("alignment", alignment->to_json());
    candidates.push_back(std::move(result));
  }

  const Seq2SeqModel& model_;
  const Seq2SeqSpec& spec_;
  const Json::Array& inputs_;
  Call& call_;
  Search search_;
  Index n_best_, batch_, cut_results_ = 0;
  std::optional<Index> max_length_;
  bool copies_, aligns_;
  Json prefixes_;
  Unseen unseen_;
};

Seq2SeqModel::Seq2SeqModel(const ModelFile& file, const Tensors& tensors)
    : own_(open_alone(file, tensors)), ensemble_(own_) {
  Json::Object architecture, details{{"source_unit", file.header["source"]["unit"]}};
  for (const char* name : {"arch", "hidden", "embedding", "layers", "encoder_layers", "heads", "feed_forward",
                           "input_feeding", "image_height", "channels"}) {
    const Json& value = file.header["architecture"][name];
    if (value.number() != 0 || value.is(Json::Kind::text)) architecture.emplace_back(name, value);
  }
  if (const std::optional<Side>& source = spec().source)
    details.insert(details.end(),
                   {{"source_symbols", source->vocabulary.size()}, {"decompose", source->decomposes}});
  const Vocabulary& target = spec().target.vocabulary;
  details.insert(details.end(), {{"target_unit", target.unit_name()},
                                 {"target_symbols", target.size()},
                                 {"decoding", file.header["decoding"]}});
  describe(file, std::move(architecture), details);
}

void Seq2SeqModel::use_engine(std::shared_ptr<const Seq2SeqEngine> engine) {
  std::vector<Ensemble::Member> members = ensemble_.members();
  members.front() = {members.front().spec, std::move(engine), false};
  ensemble_ = {own_.kernels(), std::move(members)};
}

Seq2SeqModel Seq2SeqModel::with_member(const Seq2SeqModel& other) const {
  const Side &ours = spec().target, &theirs = other.spec().target;
  if (ours.vocabulary.unit() != theirs.vocabulary.unit() ||
      ours.vocabulary.symbols() != theirs.vocabulary.symbols() || ours.decomposes != theirs.decomposes)
    throw Error(Fault::model,
                "the models of an ensemble need the same target symbols; train them on the same data");
  if (other.spec().architecture.image_height != spec().architecture.image_height)
    throw Error(Fault::model, "the models of an ensemble must all read text, or images of one height");
  std::vector<Ensemble::Member> members = ensemble_.members();
  members.insert(members.end(), other.ensemble_.members().begin(), other.ensemble_.members().end());
  Seq2SeqModel twin = *this;
  twin.ensemble_ = {own_.kernels(), std::move(members)};
  return twin;
}

void Seq2SeqModel::predict(const Json::Array& inputs, Call& call) const {
  Prediction(*this, inputs, call).predict();
}

void Seq2SeqModel::measure(const Json::Array& inputs, Call& call) const {
  const Prediction prediction(*this, inputs, call);
  Json::Array extents;
  for (Index input = 0; input < std::ssize(inputs); ++input) extents.push_back(prediction.extent(input));
  call.warnings.clear();  // `predict` will give them
  call.deliver(std::move(extents));
}

void Seq2SeqModel::score(const Json::Array& inputs, Call& call) const {
  call.settings.finish();
  Unseen in_sources, in_targets;
  auto size = [&](Index input) { return size_of(spec(), inputs[std::size_t(input)]); };
  in_parts(std::ssize(inputs), size, sources_at_once, inputs_at_once, [&](Index first, Index end) {
    Json::Array results;
    std::vector<Index> rows;  // of the pairs that have a source
    std::vector<std::string> sources;
    std::vector<Symbols> targets;
    for (Index input = first; input < end; ++input) {
      const Json& pair = inputs[std::size_t(input)];
      if (pair.items().size() != 2 || !pair.items()[1].is(Json::Kind::text))
        call.refuse_input(input, pair, "a source and a target, or a list of (source, target) pairs");
      std::string source = spec().source_of(pair.items()[0], call, input);
      const std::string target = one_line(pair.items()[1].text());
      // An empty source has one possible target, the empty one.
      results.push_back(
          Json::Object{{"logprob", target.empty() ? 0 : -HUGE_VAL}, {"per_symbol", Json::Array{}}});
      if (source.empty()) continue;
      rows.push_back(input - first);
      sources.push_back(std::move(source));
      spec().target.encode(target, targets.emplace_back(), &in_targets);
    }
    const Ensemble::Encoded encoded =
        ensemble_.encode(std::vector<std::string_view>(sources.begin(), sources.end()), &in_sources);
    for (std::size_t place = 0; place < rows.size(); ++place) {
      if (encoded.was_cut[place] || std::ssize(targets[place]) > most_symbols + 1)
        throw Error(Fault::data, sentence("pair ", call.first_number + first + rows[place], " has over ",
                                          most_symbols, " symbols on one side; split it"));
    }
    if (!rows.empty()) {
      for (std::size_t place = 0; const Followed& own : ensemble_.follow(encoded, targets, false, call)) {
        const Json& result = results[std::size_t(rows[place++])] =
            score_of({own.logprobs.begin(), own.logprobs.end()});
        if (!std::isfinite(result["logprob"].number())) throw not_finite();
      }
    }
    call.deliver(std::move(results));
  });
  warn_of_sources(in_sources, call);
  if (in_targets)
    call.warnings.push_back(in_targets.named() + " in a target; each is scored as the unknown symbol");
}

}  // namespace seqsmith
