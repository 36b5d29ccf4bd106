#include "train/muon.h"

#include <algorithm>
#include <cmath>

namespace seqsmith {
namespace {

// training/optimizers.py has the same constants.
constexpr float linear = 3.4445f, cubic = -4.7750f, quintic = 2.0315f;
constexpr int iterations = 3;
constexpr Index strip = 32;

// out = left · right for a result that is known to be symmetric, so only half of it is worked out.
void symmetric_product(const Kernels& kernels, Format format, Threads threads, const Operand& left,
                       const Operand& right, Matrix<float> out) {
  const Index size = out.rows, strips = divide_up(size, strip);
  parallel_for(threads.worth(double(size * size * left.depth) / 2), strips, [&](Index job) {
    // The longest first, so that the threads end together.
    const Index first = (strips - 1 - job) * strip, count = std::min(strip, size - first),
                end = first + count;
    Operand rows = left, columns = right;
    rows.lines = end;
    columns.data += first * columns.line_stride;
    columns.lines = count;
    matmul(kernels, format, rows, columns, out.top(end).column_range(first, count), {});
    for (Index row = first; row < end; ++row) {
      for (Index column = 0; column < row; ++column) out[row][column] = out[column][row];
    }
  });
}

// X -> X · p(XᵀX) is followed on the small Gram matrix, and applied once. All the small matrices are
// polynomials in it, so their products are symmetric.
void update(const Kernels& kernels, Format format, Threads threads, const MuonMatrix& matrix) {
  const MuonStep& step = matrix.step;
  const Matrix<float> gradient = matrix.gradient, weight = matrix.weight;
  float* const velocity = matrix.velocity;
  const Index count = weight.rows * weight.columns, size = std::min(weight.rows, weight.columns);
  parallel_ranges(threads.worth(12.0 * double(count)), count, 64, [&, s = step](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const float scaled = gradient.data[i] * s.gradient_scale;
      velocity[i] = s.momentum * velocity[i] + scaled;
      gradient.data[i] = scaled + s.momentum * velocity[i];
    }
    if (s.shrink != 1) kernels.scale(weight.data + begin, end - begin, s.shrink, 0);
  });

  Scratch scratch;
  Matrix<float> gram = scratch.matrix(size, size), factor = scratch.matrix(size, size);
  Matrix<float> transform = scratch.matrix(size, size), spare = scratch.matrix(size, size);
  auto multiply = [&](Matrix<float> a, Matrix<float> b, Matrix<float> out) {
    symmetric_product(kernels, Format::fp32, threads, rows_of(a), columns_of(b), out);
  };
  const bool is_wide = weight.rows < weight.columns;
  const Operand vectors = is_wide ? rows_of(gradient) : columns_of(gradient);
  symmetric_product(kernels, format, threads, vectors, vectors, gram);

  // The Gram matrix's norm bounds the top singular value more tightly than the matrix's own does, which saves
  // an iteration. Dividing by its trace first keeps the squares within fp32's range.
  float trace = 1e-30f, squares = 1e-12f;
  for (Index i = 0; i < size; ++i) trace += gram[i][i];
  kernels.scale(gram.data, size * size, 1 / trace, 0);
  for (Index i = 0; i < size; ++i) {
    const float* row = gram[i];
    kernels.dots(row, {&row, 1, 0, size}, spare.data);
    squares += *spare.data;
  }
  const float norm = std::sqrt(squares);
  kernels.scale(gram.data, size * size, 1 / norm, 0);

  for (int iteration = 0; iteration < iterations; ++iteration) {
    if (iteration) {
      multiply(factor, gram, spare);
      multiply(spare, factor, gram);
    }
    multiply(gram, gram, factor);
    for (Index i = 0; i < size * size; ++i) factor.data[i] = quintic * factor.data[i] + cubic * gram.data[i];
    for (Index i = 0; i < size; ++i) factor[i][i] += linear;
    if (iteration) {
      multiply(transform, factor, spare);
      std::swap(transform, spare);
    } else {
      std::copy_n(factor.data, size * size, transform.data);
    }
  }
  kernels.scale(transform.data, size * size, -step.step / (std::sqrt(trace) * std::sqrt(norm)), 0);
  matmul(kernels, format, rows_of(is_wide ? transform : gradient), columns_of(is_wide ? gradient : transform),
         weight, {.accumulate = true, .threads = threads});
}

double cost_of(const MuonMatrix& own) {
  const auto [shorter, longer] = std::minmax(own.weight.rows, own.weight.columns);
  return double(shorter) * double(shorter) * (1.5 * double(longer) + 4.5 * double(shorter));
}

}  // namespace

// A thread for each matrix saves a dozen meetings, where there are enough of them to end together.
void muon(const Kernels& kernels, Format format, Threads threads, std::vector<MuonMatrix> matrices) {
  std::ranges::sort(matrices, std::greater{}, cost_of);
  double total = 0;
  for (const MuonMatrix& own : matrices) total += cost_of(own);
  const bool are_many = !matrices.empty() && 1.5 * threads.count * cost_of(matrices.front()) <= total;
  parallel_for(are_many ? threads.worth(total) : Threads{}, std::ssize(matrices), [&](Index number) {
    update(kernels, format, are_many ? Threads{} : threads, matrices[std::size_t(number)]);
  });
}

}  // namespace seqsmith
