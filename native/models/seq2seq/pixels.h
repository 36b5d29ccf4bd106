// An image as a model reads it: at the model's height, with strokes of the same strength on a background of
// 0.
#pragma once

#include <string>

#include "layers/linear.h"

namespace seqsmith {

// grey [rows, columns], in any scale and not empty -> bytes [width, height], a column at a time.
// Dark on light and light on dark give the same, as do faint and strong print.
template <class Value>
std::string normalise_image(Matrix<const Value> grey, Index height);

}  // namespace seqsmith
