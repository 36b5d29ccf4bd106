// The serial hot loops, as a table of functions. kernels/ is compiled once for each instruction set and
// fills one table; everything else is compiled once and calls through it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace seqsmith {

using Index = std::ptrdiff_t;

// Products read their operands as 32-bit words: one fp32, two bf16 or four int8 neighbours along the
// summed axis. That lets one loop nest serve all three formats.
using Word [[gnu::may_alias]] = std::uint32_t;
enum class Format { fp32, bf16, int8 };
inline constexpr int format_count = 3;

// Int8 activations are kept to 7 bits, 64 + [-63, 63]: two products with weights then fit an int16, so
// instruction sets that saturate there give the same integers as those that do not.
inline constexpr int activation_zero = 64;

// A product's operand: `lines` rows of the left matrix or columns of the right, each `depth` long.
// One of the two strides is 1.
struct Operand {
  const float* data;
  Index lines, depth;
  Index line_stride, depth_stride;
};

// out = left · right, plus `bias` and the old `out` if asked. Every element is summed in one fixed order,
// so it does not depend on the rows or columns that are computed with it.
struct Product {
  Index rows, columns, words;
  const Word* left;  // [rows, words]
  Index left_stride;
  const Word* right;  // [columns / lanes, words, lanes]
  Index strip_stride;
  float* out;  // [rows, columns]
  Index out_stride;
  const float* bias = nullptr;
  bool accumulate = false;
  // Visit the columns last to first. Alternating this finds the weights read last still in cache.
  bool backwards = false;
  // Int8 only.
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
  const std::int32_t* column_offsets = nullptr;  // activation_zero × the column's sum
};

struct FormatKernels {
  void (*pack_left)(const Operand&, Word* out, Index row_stride);
  void (*pack_right)(const Operand&, Word* out, Index strip_stride);
  void (*multiply)(const Product&);
};

enum class Cell { lstm, gru, rnn };
inline constexpr int cell_count = 3;
constexpr Index gate_count(Cell cell) { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }

// One time step of one sequence. Gates are in PyTorch's order.
struct CellStep {
  Index hidden;
  const float* input;      // [gates · hidden], the input's term with its bias
  const float* recurrent;  // [gates · hidden], the old h's term
  float* h;                // [hidden], updated
  float* c;                // [hidden], updated; LSTM only
  // Saved for the backward pass unless null.
  float* gates = nullptr;  // [gates · hidden], activated
  float* kept = nullptr;   // [hidden]: the LSTM's old c, or the GRU's recurrent candidate term
};

struct CellGradient {
  Index hidden;
  float* gates;  // in: as saved; out: gradient of the input's term
  float* kept;   // in: as saved; out, GRU only: gradient of the recurrent candidate term
  const float* previous_h;
  const float* d_output;
  float* d_h;          // in: from the later step; out: the part that bypasses the recurrent product
  float* d_c;          // in: from the later step; out: for the earlier step
  float* d_recurrent;  // out: [gates · hidden]
};

struct CellKernels {
  void (*forward)(const CellStep&);
  void (*backward)(const CellGradient&);
};

// weight = weight · shrink - step · mean / (sqrt(square) + epsilon), once the moments have moved.
struct AdamStep {
  float gradient_scale, mean_weight, square_weight, epsilon, step, shrink;
};

struct Exponentials {
  float largest, sum;
};

// Columns `offset` to `offset + size` of rows that may lie anywhere, as those of a beam's ancestors do.
struct Scattered {
  const float* const* rows;
  Index count, offset, size;
};

// One query's attention. The keys' and values' columns are those of the first head; the others' follow.
struct Query {
  const float* query;  // [heads, size]
  Scattered keys, values;
  Index heads;
  float* weights;       // out: [heads, keys], the softmax
  Index weight_stride;  // has room for whole vectors
  float* out;           // [heads, size]
};

struct Kernels {
  const char* name;
  int lanes;
  FormatKernels formats[format_count];  // null where the instruction set lacks the format
  CellKernels cells[cell_count];
  // Writes contiguous rows as int8 activations, and each one's scale.
  void (*quantise)(const Operand&, Word* out, Index row_stride, float* scales);
  // out = exp((in - largest) · sharpness), with exactly 0 for -infinity.
  Exponentials (*exponentiate)(const float* in, float* out, Index size, float sharpness);
  void (*scale)(float* values, Index size, float factor, float shift);
  float (*sum)(const float* values, Index size);
  void (*squash)(float* values, Index size);  // tanh
  void (*gelu)(float* values, Index size);
  void (*normalise)(const float* in, float* out, Index size, const float* gain, const float* bias,
                    float epsilon);
  // out[row] = vector · row
  void (*dots)(const float* vector, const Scattered&, float* out);
  // out = the sum of weights[row · stride] × row
  void (*blend)(const float* weights, Index stride, const Scattered&, float* out);
  void (*attend)(const Query&);
  void (*add)(const float* in, float* out, Index size);
  // out = the larger of in and out. A NaN in either is passed on.
  void (*maximum)(const float* in, float* out, Index size);
  // out[to] = the largest before[from] + moves[from · stride + to]
  void (*best_steps)(const float* before, const float* moves, Index stride, float* out, Index size);
  // out = weights · matrix, which is square
  void (*mix)(const double* weights, const double* matrix, double* out, Index size);
  // value = exp(max(value, least)), with exactly 0 for -infinity
  void (*raise)(double* values, Index size, double least);
  void (*adam)(const AdamStep&, const float* gradient, float* mean, float* square, float* weight, Index size);
  // Element i is dropped or kept by a hash of (key, first + i), so no mask has to be stored.
  void (*dropout)(const float* in, float* out, Index size, float rate, std::uint64_t key,
                  std::uint32_t first);
};

}  // namespace seqsmith
