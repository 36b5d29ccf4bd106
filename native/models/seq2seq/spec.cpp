#include "models/seq2seq/spec.h"

#include <cmath>

#include "io/encodings.h"
#include "models/seq2seq/pixels.h"
#include "text/normalisation.h"

namespace seqsmith {
namespace {

using Kind = Json::Kind;

constexpr Index length_margin = 10, widest_default_beam = 64;
constexpr Index position_width = ImageEncoder::position_width;

Architecture architecture_in(Fields sizes, bool reads_images) {
  Architecture a{};
  const int arch = sizes.choice("arch", {"lstm", "gru", "transformer"});
  a.hidden = sizes.whole("hidden", 2, 16384);
  a.embedding = sizes.whole("embedding", 1, 16384);
  a.layers = sizes.whole("layers", 1, 64);
  a.encoder_layers = sizes.whole("encoder_layers", 1, 64);
  a.input_feeding = sizes.truth("input_feeding", false);
  if (a.hidden % 2) sizes.refuse("hidden", "even");
  if (arch < 2) {
    a.cell = Cell(arch);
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

}  // namespace

double Footprint::size(Index positions, Index hypotheses, Index length) const {
  // Each hypothesis also has a weight of attention for each position.
  return double(positions) * position +
         double(hypotheses) * (hypothesis + 4 * double(positions) + double(length) * symbol);
}

Seq2SeqSpec::Seq2SeqSpec(const Json& header) : target(header["target"]) {
  Fields stored(header, Fault::model), decoding = stored.object("decoding");
  if (header["source"]["unit"].text() != "image") source.emplace(header["source"]);
  architecture = architecture_in(stored.object("architecture"), !source);
  length_ratio = stored.number("length_ratio", 0, Side::most_symbols);
  beam = decoding.count("beam", 1);
  length_penalty = decoding.number("length_penalty", 0, 10);
  decoding.finish();
  if (beam > widest_default_beam)
    throw Error(Fault::model, sentence("its default beam is wider than ", widest_default_beam));
}

std::string Seq2SeqSpec::source_of(const Json& given, const Call& call, Index input) const {
  if (source) return one_line(call.text_of(input, given));
  if (given.is(Kind::text) && is_blank(given.text())) return "";
  // Raw bytes are an image that has been normalised already.
  if (given.is(Kind::bytes) && std::ssize(given.text()) % (position_width * architecture.image_height) == 0)
    return std::string(given.text());
  if (std::optional<std::string> pixels = image_in(given, architecture.image_height))
    return std::move(*pixels);
  call.refuse_input(input, given, "an image, with a width, a height and a byte of grey for each pixel");
}

bool Seq2SeqSpec::add_source(std::string_view given, Sources& sources, Unseen* unseen) const {
  // The last position stays: a model has never read a text that lacks its end symbol.
  auto end_source = [&](auto& values, Index in_a_column, Index columns) {
    const Index start = sources.starts.back() * in_a_column, size = columns * in_a_column;
    const bool is_long = std::ssize(values) - start > (Side::most_symbols + 1) * size;
    if (is_long) values.erase(values.begin() + start + Side::most_symbols * size, values.end() - size);
    sources.starts.push_back(std::ssize(values) / in_a_column);
    return is_long;
  };
  if (source) {
    source->encode(given, sources.ids, unseen);
    return end_source(sources.ids, 1, 1);
  }
  sources.pixels.insert(sources.pixels.end(), given.begin(), given.end());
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
  if (!a.cell) {  // a Transformer keeps each step's keys and values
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
