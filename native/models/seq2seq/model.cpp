#include "models/seq2seq/model.h"

#include "decode/edits.h"
#include "models/seq2seq/running_text.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

constexpr Index most_symbols = Side::most_symbols;
constexpr Index scoring_beam = 32;  // of paths of edits that all spell one target

Ensemble open_alone(const ModelFile& file, const Tensors& tensors) {
  const auto spec = std::make_shared<Seq2SeqSpec>(file.header);
  const Index sources = spec->source ? spec->source->vocabulary.size() : 0,
              targets = spec->target.vocabulary.size();
  const Architecture& a = spec->architecture;
  return {tensors.kernels,
          {{spec, spec->edits ? open_transducer(a, tensors, sources, spec->conditions.size(), targets)
                              : std::make_shared<Seq2SeqNetwork>(a, tensors, sources, spec->conditions.size(),
                                                                 targets)}}};
}

bool are_alike(const Side& a, const Side& b) {
  return a.vocabulary.unit() == b.vocabulary.unit() && a.vocabulary.symbols() == b.vocabulary.symbols() &&
         a.decomposes == b.decomposes;
}

// Calls work(questions, texts) for parts of the inputs. There are `texts` if the words are read one by one.
void for_each_part(const Prediction& prediction, const Json::Array& inputs, const Call& call, Index most,
                   auto work) {
  auto size = [&](Index input) { return size_of(prediction.model().spec(), inputs[std::size_t(input)]); };
  in_parts(std::ssize(inputs), size, sources_at_once, most, [&](Index first, Index end) {
    std::vector<Prediction::Question> questions;
    std::vector<RunningText> texts;
    for (Index input = first; input < end; ++input) {
      if (prediction.reads_words()) {
        texts.emplace_back(prediction, inputs[std::size_t(input)], call, input).ask(questions);
      } else {
        questions.push_back(prediction.question_of(input));
      }
    }
    work(questions, texts);
  });
}

}  // namespace

Seq2SeqModel::Seq2SeqModel(const ModelFile& file, const Tensors& tensors)
    : own_(open_alone(file, tensors)),
      ensemble_(own_),
      lexicon_(
          std::make_shared<Lexicon>(std::string(spec().source ? tensors.optional_bytes("lexicon") : ""))) {
  if (spec().architecture.ngrams)
    graphones_ = std::make_shared<Graphones>(tensors.optional_bytes("graphones"));
  Json::Object architecture, details{{"source_unit", file.header["source"]["unit"]}};
  for (const char* name : {"arch", "hidden", "embedding", "layers", "encoder_layers", "heads", "feed_forward",
                           "input_feeding", "image_height", "channels", "members", "ngrams"}) {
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
  if (spec().conditions.size()) details.emplace_back("conditions", spec().conditions.to_json());
  if (lexicon_->size()) details.emplace_back("lexicon_entries", lexicon_->size());
  describe(file, std::move(architecture), details);
}

void Seq2SeqModel::use_engine(std::shared_ptr<const Seq2SeqEngine> engine) {
  std::vector<Ensemble::Member> members = ensemble_.members();
  members.front() = {members.front().spec, std::move(engine), false};
  ensemble_ = {own_.kernels(), std::move(members)};
}

Seq2SeqModel Seq2SeqModel::with_member(const Seq2SeqModel& other) const {
  const Seq2SeqSpec &ours = spec(), &theirs = other.spec();
  if (!are_alike(ours.target, theirs.target))
    throw Error(Fault::model,
                "the models of an ensemble need the same target symbols; train them on the same data");
  if (other.spec().architecture.image_height != spec().architecture.image_height)
    throw Error(Fault::model, "the models of an ensemble must all read text, or images of one height");
  if (ours.conditions != theirs.conditions)
    throw Error(Fault::model,
                "the models of an ensemble need the same conditions; train them on the same data");
  if (!ours.edits != !theirs.edits ||
      (ours.edits && (!are_alike(*ours.source, *theirs.source) || ours.copies != theirs.copies)))
    throw Error(
        Fault::model,
        sentence("a transducer forms an ensemble only with transducers of the same data; train all with one ",
                 flag("arch")));
  std::vector<Ensemble::Member> members = ensemble_.members();
  members.insert(members.end(), other.ensemble_.members().begin(), other.ensemble_.members().end());
  Seq2SeqModel twin = *this;
  twin.ensemble_ = {own_.kernels(), std::move(members)};
  return twin;
}

Seq2SeqModel Seq2SeqModel::with_entries(std::vector<Lexicon::Entry> entries) const {
  if (!spec().alphabet)
    throw Error(Fault::setting, sentence("a model of images takes no ", flag("lexicon")), "lexicon");
  Seq2SeqModel twin = *this;
  twin.lexicon_ = std::make_shared<Lexicon>(lexicon_->with(std::move(entries), *spec().alphabet));
  Json::Object info = info_.members();
  std::erase_if(info, [](const auto& member) { return member.first == "lexicon_entries"; });
  info.emplace(info.end() - 1, "lexicon_entries", twin.lexicon_->size());
  twin.info_ = std::move(info);
  return twin;
}

void Seq2SeqModel::predict(const Json::Array& inputs, Call& call) const {
  Prediction prediction(*this, inputs, call);
  for_each_part(prediction, inputs, call, prediction.most_at_once(),
                [&](const auto& questions, const auto& texts) {
                  Json::Array answers = prediction.answer(questions), results;
                  std::span<const Json> left = answers;
                  for (const RunningText& text : texts) results.push_back(text.result(left, call.offsets));
                  call.deliver(std::move(texts.empty() ? answers : results));
                });
  prediction.warn();
}

void Seq2SeqModel::measure(const Json::Array& inputs, Call& call) const {
  const Prediction prediction(*this, inputs, call);
  Json::Array extents;
  for_each_part(prediction, inputs, call, 1,
                [&](const auto& questions, const auto&) { extents.push_back(prediction.extent(questions)); });
  call.warnings.clear();  // `predict` will give them
  call.deliver(std::move(extents));
}

// The log-probability of each symbol. A transducer's is that of the likeliest edits that write the target,
// and a deletion counts with the symbol after it.
std::vector<std::vector<float>> Seq2SeqModel::follow(const Ensemble::Encoded& encoded,
                                                     const std::vector<Symbols>& targets,
                                                     const Call& call) const {
  const std::int32_t end = spec().target.vocabulary.newline();
  std::vector<Symbols> steps = targets;
  if (spec().edits) {
    std::vector<Request> requests;
    for (const Symbols& target : targets) requests.push_back({std::ssize(target), target, 0});
    Search settings;
    settings.beam = scoring_beam;
    settings.margin = 0;
    for (std::size_t row = 0; auto& found : ensemble_.search(encoded, settings, requests, 0, call))
      (steps[row++] = std::move(found.front().actions)).push_back(Edits::insertion(end));
  }
  std::vector<std::vector<float>> logprobs;
  for (const Followed& own : ensemble_.follow(encoded, steps, false, call)) {
    const Symbols& taken = steps[logprobs.size()];
    std::vector<float>& sums = logprobs.emplace_back();
    for (std::size_t step = 0; step < taken.size(); ++step) {
      if (!step || !spec().edits || taken[step - 1] != Edits::substitution(end)) sums.push_back(0);
      sums.back() += own.logprobs[step];
    }
  }
  return logprobs;
}

void Seq2SeqModel::score(const Json::Array& inputs, Call& call) const {
  const Json condition = call.settings.any("condition");
  if (!condition.is_null() && !condition.is(Json::Kind::text)) call.settings.refuse("condition", "a string");
  spec().check_condition(condition);
  call.settings.finish();
  StrangerWarnings in_sources;
  Unseen in_targets;
  auto size = [&](Index input) { return size_of(spec(), inputs[std::size_t(input)]); };
  in_parts(std::ssize(inputs), size, sources_at_once, inputs_at_once, [&](Index first, Index end) {
    Json::Array results;
    std::vector<Index> rows;  // of the pairs that have a source
    std::vector<Source> sources;
    std::vector<Symbols> targets;
    for (Index input = first; input < end; ++input) {
      const Json& pair = inputs[std::size_t(input)];
      if (pair.items().size() != 2 || !pair.items()[1].is(Json::Kind::text))
        call.refuse_input(input, pair, "a source and a target, or a list of (source, target) pairs");
      Source source = spec().source_of(pair.items()[0], condition.text(), call, input);
      const std::string target = one_line(pair.items()[1].text());
      // An empty source has one possible target, the empty one.
      results.push_back(
          Json::Object{{"logprob", target.empty() ? 0 : -HUGE_VAL}, {"per_symbol", Json::Array{}}});
      if (source.read.empty()) continue;
      in_sources.add(source);
      rows.push_back(input - first);
      sources.push_back(std::move(source));
      spec().target.encode(target, targets.emplace_back(), &in_targets);
    }
    std::vector<const Source*> all;
    for (const Source& source : sources) all.push_back(&source);
    const Ensemble::Encoded encoded = ensemble_.encode(all);
    for (std::size_t place = 0; place < rows.size(); ++place) {
      if (encoded.was_cut[place] || std::ssize(targets[place]) > most_symbols + 1)
        throw Error(Fault::data, sentence("pair ", call.first_number + first + rows[place], " has over ",
                                          most_symbols, " symbols on one side; split it"));
    }
    if (!rows.empty()) {
      for (std::size_t place = 0; const std::vector<float>& own : follow(encoded, targets, call)) {
        const Json& result = results[std::size_t(rows[place++])] = score_of({own.begin(), own.end()});
        if (!std::isfinite(result["logprob"].number())) throw not_finite();
      }
    }
    call.deliver(std::move(results));
  });
  in_sources.give(call);
  if (in_targets)
    call.warnings.push_back(in_targets.named() + " in a target; each is scored as the unknown symbol");
}

}  // namespace seqsmith
