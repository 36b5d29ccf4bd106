#include "models/seq2seq/spec.h"

#include <cmath>

#include "io/encodings.h"
#include "models/seq2seq/graphones.h"
#include "models/seq2seq/pixels.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

using Kind = Json::Kind;

constexpr Index length_margin = 10, widest_default_beam = 64;
constexpr Index position_width = ImageEncoder::position_width;

Architecture architecture_in(Fields sizes, bool reads_images) {
  Architecture a{};
  const int arch = sizes.choice("arch", {"lstm", "gru", "transformer", "transducer"});
  a.hidden = sizes.whole("hidden", 2, 16384);
  a.embedding = sizes.whole("embedding", 1, 16384);
  a.layers = sizes.whole("layers", 1, 64);
  a.encoder_layers = sizes.whole("encoder_layers", 1, 64);
  a.input_feeding = sizes.truth("input_feeding", false);
  if (a.hidden % 2) sizes.refuse("hidden", "even");
  if (arch < 2) {
    a.cell = Cell(arch);
  } else if (arch == 3) {
    a.members = sizes.whole("members", 1, 64);
    a.ngrams = sizes.whole("ngrams", 0, Graphones::longest, 0);
    if (reads_images || a.input_feeding) sizes.refuse("arch", "a network with attention");
  } else {
    a.heads = sizes.whole("heads", 1, 256);
    a.feed_forward = sizes.whole("feed_forward", 1, 65536);
    if (a.hidden % a.heads) sizes.refuse("heads", "a divisor of the width");
    if (a.embedding != a.hidden) sizes.refuse("embedding", "a Transformer's width");
    if (a.input_feeding) sizes.refuse("input_feeding", "false in a Transformer");
  }
  if (reads_images) {
    a.image_height = sizes.whole("image_height", ImageEncoder::band_height, 512);
    a.channels = sizes.whole("channels", 1, 512);
    if (a.image_height % ImageEncoder::band_height) sizes.refuse("image_height", "a multiple of 32");
  }
  sizes.finish();
  return a;
}

// {"width": W, "height": H, "pixels": W × H bytes of grey, row by row, as they are or in Base64}
std::optional<std::string> image_in(const Json& given, Index wanted_height) {
  const Json &width = given["width"], &height = given["height"], &stored = given["pixels"];
  const std::optional<std::string> decoded =
      stored.is(Kind::text) ? from_base64(stored.text()) : std::nullopt;
  const std::string_view pixels = decoded ? *decoded : stored.text();
  if (!width.is(Kind::whole) || !height.is(Kind::whole) || !(decoded || stored.is(Kind::bytes)) ||
      width.number() < 0 || height.number() < 0 || width.number() * height.number() != double(pixels.size()))
    return {};
  if (pixels.empty()) return "";
  const auto* values = reinterpret_cast<const std::uint8_t*>(pixels.data());
  return normalise_image<std::uint8_t>(
      {values, Index(height.number()), Index(width.number()), Index(width.number())}, wanted_height);
}

// Of a capital that was read as its small letter.
void keep_capital(const Stranger& own, Alignment& alignment) {
  const auto link = std::ranges::find(alignment.links, own.position);
  if (own.symbol == to_lower(own.symbol) || *own.read_as != to_lower(*own.read_as) ||
      link == alignment.links.end())
    return;
  std::string& letter = alignment.target[std::size_t(link - alignment.links.begin())];
  const char32_t capital = to_upper(character_at(letter, 0).code);
  if (count_characters(letter) == 1) letter.clear(), append(letter, capital);
}

}  // namespace

double Footprint::size(Index positions, Index hypotheses, Index length) const {
  // Each hypothesis also has a weight of attention for each position.
  return double(positions) * position +
         double(hypotheses) * (hypothesis + 4 * double(positions) + double(length) * symbol);
}

double Calibration::operator()(double logprob, Index symbols) const {
  const double own = std::min(logprob, -1e-6), odds = own - std::log(-std::expm1(own));
  return 1 / (1 + std::exp(-(slope * odds + bias + length * double(symbols))));
}

Symbols shared_symbols(const Side& source, const Side& target) {
  StringMap ids;
  for (std::int32_t id = 1; id < target.vocabulary.size(); ++id) {
    if (id != target.vocabulary.newline()) ids[target.vocabulary.symbols()[std::size_t(id)]] = id;
  }
  Symbols shared{Vocabulary::unknown};
  for (const std::string& symbol : std::span(source.vocabulary.symbols()).subspan(1))
    shared.push_back(ids.find(symbol, Vocabulary::unknown));
  return shared;
}

Seq2SeqSpec::Seq2SeqSpec(const Json& header) : conditions(header["conditions"]), target(header["target"]) {
  Fields stored(header, Fault::model), decoding = stored.object("decoding");
  if (header["source"]["unit"].text() != "image") source.emplace(header["source"]);
  architecture = architecture_in(stored.object("architecture"), !source);
  length_ratio = stored.number("length_ratio", 0, Side::most_symbols);
  beam = decoding.count("beam", 1);
  length_penalty = decoding.number("length_penalty", 0, 10);
  min_probability = decoding.number("min_probability", 0, 1, 0);
  decoding.finish();
  ngram_weight = stored.number("ngram_weight", 0, 1, 0);
  copies = stored.truth("copies", false);
  if (stored.has("calibration")) {
    Fields fitted = stored.object("calibration");
    calibration = {fitted.number("slope", 0, 100), fitted.number("bias", -100, 100),
                   fitted.number("length", -100, 100)};
  }
  if (!source && (copies || conditions.size()))
    throw Error(Fault::model, "a model of images has no conditions, and copies nothing");
  if (source)
    alphabet.emplace(*source, header["cases"], copies,
                     architecture.members && target.vocabulary.unit() != Unit::character);
  if (architecture.members)
    edits.emplace(copies ? shared_symbols(*source, target) : Symbols(source->vocabulary.symbols().size()),
                  target.vocabulary.newline());
  if (beam > widest_default_beam)
    throw Error(Fault::model, sentence("its default beam is wider than ", widest_default_beam));
}

void Seq2SeqSpec::check_condition(const Json& setting) const {
  if (!conditions.size() && bytes_in(setting) > double(setting.items().size()))
    throw Error(Fault::setting,
                sentence("this model was trained without conditions; drop ", flag("condition")), "condition");
}

std::pair<std::string_view, Symbols> Seq2SeqSpec::parts_of(const Json& given, std::string_view condition,
                                                           const Call& call, Index input) const {
  if (!conditions.size()) return {call.text_of(input, given), {}};
  const bool is_list = given.items().size() > 1 && are_texts(given);
  std::string_view text = call.text_of(input, is_list ? given.items()[0] : given);
  std::string cells;
  if (is_list) {
    for (const Json& cell : std::span(given.items()).subspan(1)) cells.append(cell.text()).append("\t");
    cells.pop_back();
  } else if (const std::size_t tab = text.find('\t'); tab != text.npos) {
    cells = text.substr(tab + 1);
    text = text.substr(0, tab);
  }
  if (one_line(text).empty()) return {text, {}};
  try {
    return {text, conditions.encode(cells, condition)};
  } catch (const Error& error) {
    throw Error(Fault::data, sentence(call.place(input), ": ", error.what()));
  }
}

Source Seq2SeqSpec::source_of(std::string_view text, Symbols condition) const {
  Source own{one_line(text), {}, {}, std::move(condition)};
  own.read = alphabet->read(*source, own.typed, own.strangers);
  return own;
}

Source Seq2SeqSpec::source_of(const Json& given, std::string_view condition, const Call& call,
                              Index input) const {
  if (source) {
    auto [text, ids] = parts_of(given, condition, call, input);
    return source_of(text, std::move(ids));
  }
  if (given.is(Kind::text) && is_blank(given.text())) return {};
  // Raw bytes are an image that has been normalised already.
  if (given.is(Kind::bytes) && std::ssize(given.text()) % (position_width * architecture.image_height) == 0)
    return {{}, std::string(given.text()), {}, {}};
  if (std::optional<std::string> pixels = image_in(given, architecture.image_height))
    return {{}, std::move(*pixels), {}, {}};
  call.refuse_input(input, given, "an image, with a width, a height and a byte of grey for each pixel");
}

std::string Seq2SeqSpec::restore(const Source& given, std::span<const std::int32_t> ids, Alignment& alignment,
                                 bool copies_words) const {
  if (!source) return target.decode(ids);
  const Unit unit = target.vocabulary.unit();
  if (unit == Unit::word && copies_words) return alignment.copy_unknown(ids);
  auto has_capital = [](const std::string& text) { return text != to_lower(text); };
  const bool is_cased =
      unit == Unit::character && edits && std::ranges::any_of(target.vocabulary.symbols(), has_capital);
  for (const Stranger& own : given.strangers) {
    if (!copies && own.read_as && is_cased) keep_capital(own, alignment);
    // What has no stand-in passes into any text, but among phones it stays the unknown symbol.
    if (own.position >= alignment.source.size() || !(copies || (!own.read_as && unit == Unit::character)))
      continue;
    std::optional<std::size_t> best;
    float most = 0.1f;
    for (std::size_t step = 0; step < ids.size(); ++step) {
      const bool stands_in =
          own.read_as ? alignment.target[step] == *own.read_as : ids[step] == Vocabulary::unknown;
      if (stands_in && alignment.attention[step][own.position] >= most)
        best = step, most = alignment.attention[step][own.position];
    }
    if (best) alignment.target[*best] = (unit == Unit::character ? "" : " ") + own.symbol;
  }
  return alignment.output();
}

bool Seq2SeqSpec::add_source(const Source& given, Sources& sources) const {
  sources.conditions.push_back(given.condition);
  // The last position stays: a model has never read a text that lacks its end symbol.
  auto end_source = [&](auto& values, Index in_a_column, Index columns) {
    const Index start = sources.starts.back() * in_a_column, size = columns * in_a_column;
    const bool is_long = std::ssize(values) - start > (Side::most_symbols + 1) * size;
    if (is_long) values.erase(values.begin() + start + Side::most_symbols * size, values.end() - size);
    sources.starts.push_back(std::ssize(values) / in_a_column);
    return is_long;
  };
  if (source) {
    source->encode(given.read, sources.ids);
    return end_source(sources.ids, 1, 1);
  }
  sources.pixels.insert(sources.pixels.end(), given.read.begin(), given.read.end());
  return end_source(sources.pixels, architecture.image_height, position_width);
}

Index Seq2SeqSpec::positions(const Sources& sources, Index number) const {
  return sources.length(number) / (source ? 1 : position_width);
}

Index Seq2SeqSpec::longest_output(Index positions) const {
  return std::min(Index(std::ceil(length_ratio * double(positions))) + length_margin, Side::most_symbols);
}

void Seq2SeqSpec::add_footprint(Footprint& footprint) const {
  const Architecture& a = architecture;
  Index position = (4 + a.layers) * a.hidden, state = 4 * a.embedding + (6 * a.layers + 8) * a.hidden,
        kept = 0;
  if (a.members) {
    position = (6 + 5 * a.members) * a.hidden;
    state = a.members * (4 * a.layers * a.hidden + 2 * target.vocabulary.size()) + 10 * a.hidden;
    kept = 4;
  } else if (!a.cell) {  // a Transformer keeps each step's keys and values
    position = (6 + 2 * a.layers) * a.hidden + a.feed_forward;
    state = 6 * a.hidden + a.feed_forward;
    kept = 2 * a.layers * a.hidden + 20;
  }
  const Index bands = std::max<Index>(a.image_height / ImageEncoder::band_height, 1);
  footprint.position += 4 * (double(position) * double(bands) + double(a.image_height * a.channels));
  footprint.hypothesis += 4 * double(state + target.vocabulary.size());
  footprint.symbol += 4 * double(kept + 2);
}

}  // namespace seqsmith
