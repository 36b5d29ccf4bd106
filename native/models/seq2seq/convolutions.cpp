#include "models/seq2seq/convolutions.h"

#include <algorithm>

namespace seqsmith {
namespace {

// A 3×3 convolution, a ReLU and a pool. tasks/seq2seq/spec.py has the same list.
struct Stage {
  Index widening;  // its channels, as a multiple of the first stage's
  Index pool_width, pool_height;
  bool average;
};
constexpr Stage stages[] = {{1, 2, 2, false}, {2, 2, 2, false}, {4, 1, 2, true}, {4, 1, 1, true}};
constexpr Index band_features = 4 * 4;  // the rows that are left of a band × the last widening

// [width, height, channels]
struct Features {
  Index width, height, channels;
  std::vector<float> values = std::vector<float>(std::size_t(width * height * channels));

  float* at(Index x, Index y) { return values.data() + (x * height + y) * channels; }
};

// The 3×3 neighbourhood of each pixel in `count` columns from `first`, with zeros beyond the edges.
Matrix<float> patches(Features& in, Index first, Index count, Buffer& buffer) {
  const Matrix<float> out = scratch_matrix(buffer, count * in.height, 9 * in.channels);
  for (Index row = 0; row < out.rows; ++row) {
    for (Index tap = 0; tap < 9; ++tap) {
      const Index x = first + row / in.height + tap / 3 - 1, y = row % in.height + tap % 3 - 1;
      float* target = out[row] + tap * in.channels;
      if (0 <= x && x < in.width && 0 <= y && y < in.height) {
        std::copy_n(in.at(x, y), in.channels, target);
      } else {
        std::fill_n(target, in.channels, 0.0f);
      }
    }
  }
  return out;
}

Features convolve(Features& in, const Dense& convolution, const Stage& stage) {
  thread_local Buffer patch_buffer, result_buffer;
  Features out{in.width / stage.pool_width, in.height / stage.pool_height, convolution.outputs()};
  const float share = 1 / float(stage.pool_width * stage.pool_height);
  for (Index x = 0; x < out.width; ++x) {
    const Matrix<float> results =
        convolution.apply(patches(in, x * stage.pool_width, stage.pool_width, patch_buffer), result_buffer);
    rectify(results);
    for (Index row = 0; row < results.rows; ++row) {
      float* pooled = out.at(x, row % in.height / stage.pool_height);
      std::transform(pooled, pooled + out.channels, results[row], pooled, [&](float so_far, float value) {
        return stage.average ? so_far + share * value : std::max(so_far, value);
      });
    }
  }
  return out;
}

}  // namespace

ImageEncoder::ImageEncoder(const Architecture& a, const Tensors& tensors)
    : kernels_(tensors.kernels),
      projection_(tensors.dense("source.projection.", a.embedding, band_features * a.channels)),
      bands_(tensors.matrix("source.bands", a.image_height / band_height, a.embedding), 1) {
  Index inputs = 1;
  for (const Stage& stage : stages) {
    const std::string prefix = "source.convolutions." + std::to_string(convolutions_.size()) + ".";
    convolutions_.push_back(tensors.dense(prefix, stage.widening * a.channels, 9 * inputs));
    inputs = convolutions_.back().outputs();
  }
}

void ImageEncoder::embed(Matrix<const std::uint8_t> pixels, Matrix<float> out) const {
  Features features{pixels.rows, pixels.columns, 1};
  for (Index x = 0; x < pixels.rows; ++x) {
    std::transform(pixels[x], pixels[x] + pixels.columns, features.at(x, 0),
                   [](std::uint8_t ink) { return float(ink) / 255; });
  }
  for (std::size_t i = 0; i < convolutions_.size(); ++i)
    features = convolve(features, convolutions_[i], stages[i]);

  const Index column_size = features.height * features.channels, band_size = column_size / bands();
  for (Index band = 0; band < bands(); ++band) {
    const Matrix<float> own = out.row_range(band * features.width, features.width);
    projection_.write({features.values.data() + band * band_size, features.width, band_size, column_size},
                      own);
    for (Index x = 0; x < own.rows; ++x) kernels_.add(bands_[band], own[x], own.columns);
  }
}

}  // namespace seqsmith
