// The convolutional front end, which turns an image into one sequence for each band of its height.
#pragma once

#include "models/seq2seq/body.h"

namespace seqsmith {

class ImageEncoder {
 public:
  // The pixels that become one position.
  static constexpr Index band_height = 32, position_width = 4;

  ImageEncoder(const Architecture& architecture, const Tensors& tensors);

  Index bands() const { return bands_.rows(); }
  // pixels [width, height], a column at a time -> out [bands · width / position_width, embedding]
  void embed(Matrix<const std::uint8_t> pixels, Matrix<float> out) const;

 private:
  const Kernels& kernels_;
  std::vector<Dense> convolutions_;
  Dense projection_;
  Table bands_;
};

}  // namespace seqsmith
