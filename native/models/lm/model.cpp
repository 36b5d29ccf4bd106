#include "models/lm/model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "text/normalisation.h"

namespace seqsmith {
namespace {

constexpr Index longest_default = 1'000'000, bytes_at_once = 1 << 20;
constexpr std::size_t most_stop_bytes = 4096;

LanguageShape shape_in(Fields sizes, Index symbols) {
  const LanguageShape shape{Cell(sizes.choice("arch", {"lstm", "gru", "rnn"})),
                            symbols,
                            sizes.whole("hidden", 1, 16384),
                            sizes.whole("layers", 1, 64),
                            sizes.whole("embedding", 0, 16384),
                            sizes.truth("tie"),
                            sizes.whole("ngrams", 0, 16, 0)};
  sizes.finish();
  if (shape.tie && !shape.embedding)
    throw Error(Fault::model, "it ties its output to an embedding that it lacks");
  return shape;
}

void warn_of(const Unseen& unseen, Call& call) {
  if (unseen) call.warnings.push_back(unseen.named() + "; each is scored as the unknown symbol");
}

}  // namespace

void DrawSettings::update(Fields& given) {
  length = given.count("length", 0, length);
  temperature = given.number("temperature", 0, HUGE_VAL, temperature);
  greedy = given.truth("greedy", greedy);
  top_k = given.whole("top_k", 0, INT32_MAX, top_k);
  top_p = given.share("top_p", top_p);
  if (given.has("seed")) seed = given.seed("seed");
}

LanguageSpec::LanguageSpec(const Json& header) : vocabulary(header["vocabulary"]) {
  symbols.assign(vocabulary.symbols().begin(), vocabulary.symbols().end());
  Fields stored(header, Fault::model), defaults = stored.object("decoding");
  shape = shape_in(stored.object("architecture"), vocabulary.size());
  const Json& first = header["start"];
  if (!first.is(Json::Kind::whole) || first.number() < 1 || first.number() >= double(vocabulary.size()))
    throw Error(Fault::model, "its start symbol is not in its vocabulary");
  start = std::int32_t(first.number());
  lines = stored.truth("lines");
  if (lines && start != vocabulary.newline())
    throw Error(Fault::model, "its header does not say rightly whether it models lines");
  // Only these are stored: a file from elsewhere must not choose any other setting.
  decoding.update(defaults);
  defaults.finish();
  if (decoding.length > longest_default && !lines)
    throw Error(Fault::model, sentence("its default length is over ", longest_default, " symbols"));
  decoding.length =
      std::min(decoding.length, longest_default);  // training writes twice its --window, however large
}

void Annotations::add(const LanguageSpec& spec, const float* scores, std::int32_t id, Index count) {
  logprobs.push_back(scores[id]);
  std::vector<std::size_t> order(count ? spec.symbols.size() - 1 : 0);
  std::iota(order.begin(), order.end(), Vocabulary::unknown + 1);
  const auto last = order.begin() + std::min(count, std::ssize(order));
  std::partial_sort(order.begin(), last, order.end(), [&](std::size_t a, std::size_t b) {
    return std::pair(scores[b], a) < std::pair(scores[a], b);
  });
  Json::Array symbols, own_scores;
  symbols.reserve(std::size_t(last - order.begin()));
  own_scores.reserve(symbols.capacity());
  for (const std::size_t own : std::span(order.begin(), last)) {
    symbols.push_back(spec.symbols[own]);
    own_scores.push_back(scores[own]);
  }
  alternatives.push_back(Json::Object{{"symbols", std::move(symbols)}, {"logprobs", std::move(own_scores)}});
}

Stream::Stream(const LanguageModel& model)
    : engine(model.engine()), previous(model.spec().start), state(std::size_t(engine.shape().state_size())) {}

void Stream::read(std::span<const std::int32_t> ids, Matrix<float> table) {
  const std::int64_t length = std::ssize(ids);
  const Matrix<float> states{state.data(), 1, std::ssize(state), std::ssize(state)};
  if (length) engine.read({{&previous, 1}, states}, {&length, 1}, ids.data(), nullptr, 1, table);
}

LanguageModel::LanguageModel(const ModelFile& file, const Tensors& tensors)
    : spec_(std::make_shared<LanguageSpec>(file.header)) {
  const LanguageShape& shape = spec_->shape;
  const auto network = std::make_shared<LanguageNetwork>(shape, tensors);
  engine_ = network;
  describe(file,
           {{"arch", file.header["architecture"]["arch"]},
            {"hidden", shape.hidden},
            {"layers", shape.layers},
            {"embedding", shape.embedding},
            {"tie", shape.tie},
            {"ngrams", shape.ngrams}},
           {{"unit", spec_->vocabulary.unit_name()},
            {"symbols", shape.symbols},
            {"lines", spec_->lines},
            {"stored_ngrams", network->stored_ngrams()}});
}

std::string LanguageModel::as_prompt(std::string_view text) const {
  std::string prompt = normalise(text);
  if (spec_->lines && prompt.find('\n') != prompt.npos)
    throw Error(Fault::data, "this model writes one line at a time; take the line break out of the prompt",
                "prompt");
  return prompt;
}

Symbols LanguageModel::encode(std::string_view text, Call& call) const {
  Symbols ids;
  Unseen unseen;
  spec_->vocabulary.encode(text, ids, &unseen);
  warn_of(unseen, call);
  return ids;
}

std::shared_ptr<const Automaton> LanguageModel::automaton(const Pattern* pattern,
                                                          const Json::Array& stops) const {
  auto refusal = [](const auto&... cause) {
    return Error(Fault::setting, sentence(flag("stop"), cause..., "; give fewer or shorter strings"), "stop");
  };
  std::vector<std::string> ends, spellings = spec_->vocabulary.spellings();
  for (std::size_t size = 0; const Json& stop : stops) {
    std::string bytes = raw_bytes(normalise(stop.text()));
    if ((size += bytes.size()) > most_stop_bytes) throw refusal(" takes ", most_stop_bytes, " bytes in all");
    if (!bytes.empty()) ends.push_back(std::move(bytes));
  }
  // These are never part of a text.
  spellings[Vocabulary::unknown].clear();
  if (spec_->lines) spellings[std::size_t(spec_->start)].clear();
  try {
    return std::make_shared<Automaton>(std::move(spellings), pattern ? *pattern : Pattern::anything(), ends);
  } catch (const std::length_error&) {
    if (pattern && ends.empty()) throw;
    throw refusal(" needs too large an automaton", pattern ? " with this " + flag("regex") : "");
  }
}

void LanguageModel::read_in_parts(
    const Json::Array& inputs, Call& call, bool ends,
    const std::function<void(Index, Symbols&, std::span<const std::int64_t>)>& work) const {
  call.settings.finish();
  Unseen unseen;
  auto size_of = [&](Index input) { return bytes_in(inputs[std::size_t(input)]); };
  in_parts(std::ssize(inputs), size_of, bytes_at_once * double(call.threads), inputs_at_once,
           [&](Index first, Index end) {
             Symbols ids;
             std::vector<std::int64_t> lengths;
             for (Index input = first; input < end; ++input) {
               std::string text = normalise(call.text_of(input, inputs[std::size_t(input)]));
               if (spec_->lines && text.ends_with('\n')) text.pop_back();
               if (spec_->lines && text.find('\n') != text.npos)
                 throw Error(Fault::data, sentence("this model scores one line at a time; split text ",
                                                   call.first_number + input, " into lines"));
               const std::size_t before = ids.size();
               spec_->vocabulary.encode(text, ids, &unseen);
               if (spec_->lines && ends) ids.push_back(spec_->start);
               lengths.push_back(std::int64_t(ids.size() - before));
             }
             work(first, ids, lengths);
           });
  warn_of(unseen, call);
}

void LanguageModel::score(const Json::Array& inputs, Call& call) const {
  read_in_parts(inputs, call, true, [&](Index, Symbols& ids, std::span<const std::int64_t> lengths) {
    call.require_memory(
        double(ids.size()) * (sizeof(Json) + 12),
        [&] { return "scoring " + counted(std::ssize(ids), "symbol"); }, "Split the text");
    Symbols previous(lengths.size(), spec_->start);
    std::vector<float> logprobs(ids.size());
    engine_->read({previous, {}}, lengths, ids.data(), logprobs.data(), call.threads);
    Json::Array results;
    for (const float* next = logprobs.data(); const std::int64_t length : lengths) {
      results.push_back(score_of(Json::Array(next, next + length)));
      next += length;
    }
    call.deliver(std::move(results));
  });
}

void LanguageModel::embed(const Json::Array& inputs, Call& call, Matrix<float> out) const {
  Stream start(*this);
  start.read({&spec_->start, 1});
  read_in_parts(inputs, call, false, [&](Index first, Symbols& ids, std::span<const std::int64_t> lengths) {
    // The engine runs a symbol behind, so each text's first symbol is given as the previous one.
    ids.push_back(spec_->start);
    Symbols previous;
    std::vector<float> states;
    for (std::size_t place = 0; const std::int64_t length : lengths) {
      previous.push_back(ids[std::exchange(place, place + std::size_t(length))]);
      states.insert(states.end(), start.state.begin(), start.state.end());
    }
    const Index count = std::ssize(lengths), size = std::ssize(start.state);
    const Matrix<float> sums = out.row_range(first, count);
    engine_->pool({previous, {states.data(), count, size, size}}, lengths, ids.data() + 1, sums,
                  call.threads);
    for (Index row = 0; row < count; ++row) {
      const auto length = double(std::max<std::int64_t>(lengths[std::size_t(row)], 1));
      for (float& value : std::span(sums[row], std::size_t(sums.columns))) value = float(value / length);
    }
    call.deliver({});
  });
}

void LanguageModel::annotate(const Json::Array& inputs, Call& call) const {
  const Index count = call.settings.count("alternatives", 0, 0), symbols = spec_->shape.symbols;
  call.settings.finish();
  Buffer buffer;
  for (Index input = 0; const Json& given : inputs) {
    const std::string text = as_prompt(call.text_of(input, given));
    const Symbols ids = encode(text, call);
    Stream stream(*this);
    Annotations found;
    in_parts(
        std::ssize(ids), [&](Index) { return double(symbols); }, scores_at_once, scores_at_once,
        [&](Index first, Index end) {
          const Matrix<float> table = scratch_matrix(buffer, end - first, symbols);
          stream.read({ids.begin() + first, ids.begin() + end}, table);
          for (Index row = 0; row < table.rows; ++row)
            found.add(*spec_, table[row], ids[std::size_t(first + row)], count);
        });
    call.deliver({Json::Object{{"index", input++},
                               {"text", text},
                               {"symbols", Json::array_of(spec_->vocabulary.split(text))},
                               {"logprobs", std::move(found.logprobs)},
                               {"alternatives", std::move(found.alternatives)},
                               {"finish", {}},
                               {"written", 0}}});
  }
}

}  // namespace seqsmith
