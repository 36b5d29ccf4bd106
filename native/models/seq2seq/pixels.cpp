#include "models/seq2seq/pixels.h"

#include <cmath>
#include <numeric>

#include "models/seq2seq/convolutions.h"
#include "runtime/pause.h"

namespace seqsmith {
namespace {

constexpr Index widest = 1 << 16;

// Resizes each row with a triangular filter, which widens as the row shrinks, and transposes the result.
// It rounds as Pillow's bilinear filter does, which earlier releases used.
template <class Value>
std::vector<float> resized_rows(Matrix<const Value> in, Index size) {
  const double scale = double(in.columns) / double(size), reach = std::max(scale, 1.0);
  std::vector<float> out(std::size_t(size) * std::size_t(in.rows));
  std::vector<double> weights;
  for (Index place = 0; place < size; ++place) {
    Pauses::offer();
    const double centre = (double(place) + 0.5) * scale;
    const Index first = std::max<Index>(Index(centre - reach + 0.5), 0),
                end = std::min(Index(centre + reach + 0.5), in.columns);
    weights.clear();
    for (Index source = first; source < end; ++source)
      weights.push_back(std::max(1 - std::abs((double(source) - centre + 0.5) * (1 / reach)), 0.0));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) weight /= total;
    for (Index row = 0; row < in.rows; ++row)
      out[std::size_t(place * in.rows + row)] =
          float(std::inner_product(weights.begin(), weights.end(), in[row] + first, 0.0));
  }
  return out;
}

// The values of this rank and of the next.
std::pair<float, float> ranked(std::vector<float> values, std::size_t rank) {
  const auto at = values.begin() + Index(rank);
  std::nth_element(values.begin(), at, values.end());
  return {*at, *std::min_element(at + 1, values.end())};
}

float quantile(const std::vector<float>& values, double share) {
  const double place = double(values.size() - 1) * share, part = place - std::floor(place);
  const auto [low, high] = ranked(values, std::size_t(place));
  return part < 0.5 ? low + (high - low) * float(part) : high - (high - low) * float(1 - part);
}

}  // namespace

template <class Value>
std::string normalise_image(Matrix<const Value> grey, Index height) {
  constexpr Index unit = ImageEncoder::position_width;
  const double positions = std::nearbyint(double(grey.columns) * double(height) / double(grey.rows) / unit);
  const Index width = unit * Index(std::clamp<double>(positions, 1, widest / unit));
  const std::vector<float> columns = resized_rows(grey, width);
  const std::vector<float> rows = resized_rows<float>({columns.data(), width, grey.rows, grey.rows}, height);

  // Most of an image is background. The number of values is even.
  const auto [low, high] = ranked(rows, rows.size() / 2 - 1);
  const float background = float((double(low) + high) / 2);
  std::vector<float> values;
  for (Index x = 0; x < width; ++x) {
    for (Index y = 0; y < height; ++y)
      values.push_back(std::clamp(rows[std::size_t(y * width + x)] - background, -1e37f, 1e37f));
  }
  if (std::accumulate(values.begin(), values.end(), 0.0) < 0)
    std::ranges::transform(values, values.begin(), std::negate());
  const float strongest = std::max({quantile(values, 0.995), std::ranges::max(values) / 2, 1e-3f});
  std::string pixels;
  for (const float value : values)
    pixels += char(int(std::nearbyint(std::clamp(value / strongest, 0.0f, 1.0f) * 255)));
  return pixels;
}

template std::string normalise_image(Matrix<const float>, Index);
template std::string normalise_image(Matrix<const std::uint8_t>, Index);

}  // namespace seqsmith
