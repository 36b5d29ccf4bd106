#include "models/lm/generation.h"

#include <algorithm>
#include <numeric>

#include "text/normalisation.h"

namespace seqsmith {
namespace {

// Bounds on one call to the engine. They keep memory level and cancelling prompt, and change no result.
constexpr Index most_streams = 1024, most_symbols = 1 << 16, first_piece = 32, largest_piece = 4096;
// For a caller who takes piece by piece, as a server does for many requests at once: a thread's streams,
// which fill its batch; the most multiplications in a call, so that a large model streams evenly and can be
// stopped soon; and the least in a piece, which outweigh the handling of it.
constexpr Index streams_a_thread = 48, work_at_once = 1 << 28, least_work = 1 << 23;
constexpr Index usual_span = 30, longest_span = 1000;

std::shared_ptr<const Originals> originals_of(const Json::Array& texts) {
  std::string corpus = "\n";
  for (const Json& text : texts) {
    corpus += raw_bytes(normalise(text.text()));
    if (!corpus.ends_with('\n')) corpus += '\n';
  }
  if (is_blank(corpus))
    throw Error(Fault::data, "the corpus is empty. Give the text that is not to be copied", "novel");
  return std::make_shared<Originals>(with_trimmed_items(std::move(corpus)));
}

Json::Array stops_in(Fields& settings) {
  const Json& stop = settings.any("stop");
  const Json stops = stop.is(Json::Kind::text) ? Json::Array{stop} : stop;
  if (!stops.is_null() &&
      (!are_texts(stops) || std::ranges::any_of(stops.items(), &std::string_view::empty, &Json::text)))
    settings.refuse("stop", "a string that is not empty, or a list of such");
  return stops.items();
}

template <class T>
void move_row(std::vector<T>& values, std::size_t from, std::size_t to, std::size_t size = 1) {
  if (from != to) std::move(&values[from * size], &values[from * size] + size, &values[to * size]);
}

}  // namespace

Generation::Generation(std::shared_ptr<const LanguageModel> model, std::string_view prompt, Call& call,
                       Results form, Guidance given)
    : model_(std::move(model)), form_(form), count_(call.settings.count("count", 0, 1)), prompt_(*model_) {
  const LanguageSpec& spec = model_->spec();
  Fields& settings = call.settings;
  DrawSettings draw = spec.decoding;
  draw.update(settings);
  length_ = draw.length;
  // The sampler treats all higher temperatures alike.
  const auto temperature = float(draw.greedy ? 0 : std::min(draw.temperature, 1e30));
  sampling_ = {temperature,           draw.top_k,
               float(draw.top_p),     draw.seed ? *draw.seed : random_seed(),
               {Vocabulary::unknown}, float(settings.number("min_p", 0, 1, 0))};
  if (form == Results::pieces && settings.has("logprobs")) alternatives_ = settings.count("logprobs", 0);
  symbols_at_once_ =
      alternatives_ ? std::clamp<Index>(LanguageModel::scores_at_once / spec.shape.symbols, 1, most_symbols)
                    : most_symbols;
  streams_at_once_ = std::min({form == Results::texts ? most_streams : streams_a_thread * call.threads,
                               most_streams, symbols_at_once_});

  const std::string text = model_->as_prompt(prompt);
  Symbols ids;
  Unseen unseen;
  spec.vocabulary.encode(text, ids, &unseen);
  if (unseen) call.warnings.push_back(unseen.named() + "; it reads the prompt without them");
  std::erase(ids, Vocabulary::unknown);
  prepare_guide(settings, std::move(given), text, ids);
  prompt_.read(ids);
}

// There is no guide if plain sampling does all that is asked. A request that no text can meet is refused.
void Generation::prepare_guide(Fields& settings, Guidance given, std::string_view prompt,
                               std::span<const std::int32_t> ids) {
  const LanguageSpec& spec = model_->spec();
  const double penalty = settings.number("repetition_penalty", 1, 1000, 1);
  const Index window = settings.whole("repetition_window", 1, 4096, 256),
              span = settings.whole("novel_span", 1, longest_span, 0);
  const Json::Array stops = stops_in(settings);
  if (settings.has("regex"))
    throw Error(Fault::setting, flag("regex") + " needs Python or the server, which compile it", "regex");
  const Json::Array* corpus = settings.has("novel") ? &settings.texts("novel") : nullptr;
  settings.finish();

  auto& [automaton, originals] = given;
  if (corpus) originals = originals_of(*corpus);
  if (span && !originals)
    throw Error(Fault::setting, flag("novel_span") + " needs a corpus; name it with " + flag("novel"),
                "novel_span");
  if (!automaton && (originals || !stops.empty())) automaton = model_->automaton(nullptr, stops);
  if (!automaton && penalty == 1) return;

  std::optional<Constraints> constraints;
  if (automaton) {
    has_pattern_ = automaton->has_pattern();
    if (const Index shortest = automaton->distance(0); shortest > length_)
      throw Error(Fault::setting,
                  sentence(flag("length"), " ", std::to_string(length_), " is too short for ", flag("regex"),
                           ", whose shortest match takes ", shortest, " symbols; raise it"),
                  "length");
    const bool of_items = originals && spec.lines;
    const auto limit = std::size_t(span ? span : originals && !spec.lines ? usual_span : 0);
    constraints.emplace(automaton, Novelty{originals, limit, of_items, of_items ? raw_bytes(prompt) : ""});
  }
  guide_.emplace(std::move(constraints), Repetition(float(penalty), std::size_t(window), ids),
                 spec.shape.symbols, spec.lines ? spec.start : -1, length_);
  if (!guide_->is_satisfiable())
    throw Error(
        Fault::setting,
        sentence(
            flag("novel"),
            " cannot be met: every text that was tried within the other settings copies the corpus. Raise ",
            flag("length"), " or ", flag("novel_span"), ", or loosen ", flag("regex")),
        "novel");
}

void Generation::start_group() {
  const auto count = std::size_t(std::min(streams_at_once_, count_ - next_number_));
  first_number_ = std::exchange(next_number_, next_number_ + Index(count));
  position_ = 0;
  piece_size_ = first_piece;
  texts_.assign(count, {});
  wholes_.assign(form_ == Results::texts ? count : 0, {});
  numbers_.resize(count);
  std::iota(numbers_.begin(), numbers_.end(), first_number_);
  previous_.assign(count, prompt_.previous);
  states_.clear();
  for (std::size_t row = 0; row < count; ++row)
    states_.insert(states_.end(), prompt_.state.begin(), prompt_.state.end());
  if (guide_) guide_->start(first_number_, Index(count));
}

Writing Generation::next_writing() {
  if (texts_.empty()) start_group();
  const LanguageSpec& spec = model_->spec();
  const Index rows = std::ssize(texts_), symbols = spec.shape.symbols, state = spec.shape.state_size();
  piece_size_ = std::min({piece_size_, largest_piece, symbols_at_once_ / rows, length_ - position_});
  out_.resize(std::size_t(rows * piece_size_));
  lengths_.resize(texts_.size());
  table_.resize(alternatives_ ? out_.size() * std::size_t(symbols) : 0);
  return {{std::span(previous_).first(texts_.size()), {states_.data(), rows, state, state}},
          sampling_,
          numbers_.data(),
          position_,
          spec.lines ? spec.start : -1,
          {out_.data(), rows, piece_size_, piece_size_},
          lengths_.data(),
          {alternatives_ ? table_.data() : nullptr, std::ssize(out_), symbols, symbols},
          guide_ ? &*guide_ : nullptr};
}

void Generation::advance(std::span<Generation* const> generations, int threads) {
  if (generations.empty()) return;
  try {
    std::vector<Writing> writings;
    Index streams = 0;
    for (Generation* own : generations) streams += writings.emplace_back(own->next_writing()).out.rows;
    const Generation& first = *generations.front();
    const auto weights = Index(first.model_->info()["parameters"].number());
    const Index steps = std::max<Index>(std::max(work_at_once / streams, least_work) / weights, 1);
    first.engine().write(writings, first.form_ == Results::texts ? largest_piece : steps, threads);
    for (std::size_t i = 0; i < writings.size(); ++i) generations[i]->collect(writings[i]);
  } catch (...) {
    for (Generation* own : generations) {
      own->texts_.clear();
      own->next_number_ = own->count_;
    }
    throw;
  }
}

void Generation::collect(const Writing& writing) {
  const LanguageSpec& spec = model_->spec();
  position_ += Index(std::ranges::max(lengths_));  // which is that of each stream that goes on
  std::size_t going = 0;
  for (std::size_t row = 0; row < texts_.size(); ++row) {
    const bool has_end = spec.lines && previous_[row] == spec.start && lengths_[row] > 0;
    Ending ending = guide_ ? guide_->ending(Index(numbers_[row])) : Ending::none;
    if (ending == Ending::none)
      ending = has_end ? Ending::stop : position_ == length_ ? Ending::length : Ending::none;
    blocked_ += ending == Ending::blocked;
    cut_items_ += spec.lines && ending == Ending::length;

    Text& text = texts_[row];
    for (Index step = 0; step < lengths_[row] - has_end; ++step) {
      const std::int32_t id = text.held.emplace_back(writing.out[Index(row)][step]);
      if (alternatives_)
        text.annotations.add(spec, writing.table[Index(row) * piece_size_ + step], id, *alternatives_);
    }
    give_out(row,
             ending == Ending::none     ? nullptr
             : ending == Ending::length ? "length"
                                        : "stop",
             lengths_[row]);
    if (ending != Ending::none) continue;
    move_row(texts_, row, going);
    move_row(numbers_, row, going);
    move_row(previous_, row, going);
    move_row(states_, row, going++, prompt_.state.size());
  }
  texts_.resize(going);
  piece_size_ *= 2;  // the first piece shows at once, and the later ones spread the cost of a call
  if (going) return;
  for (std::string& whole : std::exchange(wholes_, {})) results_.emplace_back(std::move(whole));
}

void Generation::give_out(std::size_t row, const char* finish, std::int64_t written) {
  const Vocabulary& vocabulary = model_->spec().vocabulary;
  auto& [held, annotations, decoder] = texts_[row];
  std::size_t whole = held.size();
  Index surplus = guide_ ? -guide_->held(Index(numbers_[row])) : 0;
  while (surplus < 0) surplus += std::ssize(vocabulary.spellings()[std::size_t(held[--whole])]);
  std::string text = decoder.add(vocabulary.spell(std::span(held).first(whole)), finish);
  // A stop string may begin inside a word, whose start is then the last symbol.
  std::string part;
  if (finish && surplus)
    part = Utf8Decoder().add(vocabulary.spellings()[std::size_t(held[whole])].substr(0, std::size_t(surplus)),
                             true);
  text += part;

  Json::Array symbols;
  for (std::size_t place = 0; alternatives_ && place < whole; ++place)
    symbols.emplace_back(vocabulary.symbols()[std::size_t(held[place])]);
  if (alternatives_ && !part.empty()) symbols.emplace_back(part);
  held.erase(held.begin(), held.begin() + Index(whole));
  if (form_ == Results::texts) {
    wholes_[std::size_t(numbers_[row] - first_number_)] += text;
    return;
  }
  auto take = [count = std::ssize(symbols)](Json::Array& from) {
    Json::Array taken(from.begin(), from.begin() + count);
    from.erase(from.begin(), from.begin() + count);
    return taken;
  };
  results_.push_back(Json::Object{{"index", numbers_[row]},
                                  {"text", std::move(text)},
                                  {"symbols", std::move(symbols)},
                                  {"logprobs", take(annotations.logprobs)},
                                  {"alternatives", take(annotations.alternatives)},
                                  {"finish", finish ? finish : Json()},
                                  {"written", written}});
}

std::vector<std::string> Generation::warnings() const {
  std::vector<std::string> all;
  // An item that may not end where the model would end it rambles on, however long it may be.
  if (cut_items_)
    all.push_back(
        sentence(cut_items_, " item(s) had not ended after ", length_, " symbols; ",
                 has_pattern_ ? "bound the pattern's repeats, as in {1,12}" : "raise " + flag("length")));
  if (blocked_)
    all.push_back(
        sentence(blocked_, " text(s) ended early, as any more would copy; raise ", flag("novel_span")));
  return all;
}

}  // namespace seqsmith
