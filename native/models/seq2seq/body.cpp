#include "models/seq2seq/body.h"

#include <algorithm>

namespace seqsmith {

Memory::Memory(Sequences sequences)
    : sequences_(std::move(sequences)),
      pointers_(row_pointers(sequences_.rows)),
      longest_(sequences_.longest()) {}

void Memory::assign_rows(Index step, const Symbols& parents) {
  Symbols sources = parents;
  if (step > 0) {
    for (std::int32_t& source : sources) source = sources_[std::size_t(source)];
  }
  sources_ = std::move(sources);
  sums_.assign(sources_.size() * std::size_t(longest_), 0.0f);
}

void Memory::attend(const Kernels& kernels, Index row, const float* query, Index keys, Index values,
                    Index heads, Index size, float* out) {
  const Index source = sources_[std::size_t(row)], count = sequences_.length(source);
  const float* const* rows = pointers_.data() + sequences_.start(source);
  const Matrix<const float> weights =
      seqsmith::attend(kernels, query, {rows, count, keys, size}, {rows, count, values, size}, heads, out);
  float* sums = sums_.data() + row * longest_;
  for (Index head = 0; head < heads; ++head) {
    for (Index position = 0; position < count; ++position) sums[position] += weights[head][position];
  }
}

std::span<const float> Memory::attention(Index row) const {
  const auto first = sums_.begin() + row * longest_;
  mean_.assign(first, first + sequences_.length(sources_[std::size_t(row)]));
  float total = 0;
  for (const float weight : mean_) total += weight;
  for (float& weight : mean_) weight /= total;
  return mean_;
}

}  // namespace seqsmith
