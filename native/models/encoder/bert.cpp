#include "models/encoder/bert.h"

#include <cmath>

#include "layers/attention.h"
#include "runtime/pause.h"

namespace seqsmith {
namespace {

// One thread takes about this many pieces through all layers, which stay in its cache.
constexpr Index group_pieces = 128;
// From this many pieces, attention is faster as whole products than a query at a time.
constexpr Index fewest_multiplied = 24;

}  // namespace

Bert::Bert(Fields& stored, const Tensors& tensors, Index pieces, Index window)
    : kernels_(tensors.kernels),
      hidden_(stored.whole("hidden", 1, 16384)),
      heads_(stored.whole("heads", 1, hidden_)),
      feedforward_(stored.whole("feedforward", 1, 65536)),
      epsilon_(float(stored.number("epsilon", 1e-20, 1))),
      positions_(tensors.matrix("pretrained.positions", window, hidden_), 1),
      norm_(norm_in(tensors, "pretrained.norm.")) {
  if (hidden_ % heads_) stored.refuse("heads", "a divisor of the hidden units");
  const Weights table = tensors.matrix("pretrained.pieces", pieces, hidden_);
  if (table.values.data) {
    pieces_.assign(table.values[0], table.values[pieces]);
  } else {
    quantised_pieces_.assign(table.quantised[0], table.quantised[pieces]);
    scales_.assign(table.scales.begin(), table.scales.end());
  }
  for (Index depth = 0, count = stored.whole("layers", 0, 64); depth < count; ++depth) {
    const std::string prefix = sentence("pretrained.layers.", depth, ".");
    layers_.push_back(
        {tensors.dense(prefix + "inputs.", 3 * hidden_, hidden_),
         tensors.dense(prefix + "output.", hidden_, hidden_), norm_in(tensors, prefix + "attention_norm."),
         tensors.dense(prefix + "expand.", feedforward_, hidden_),
         tensors.dense(prefix + "contract.", hidden_, feedforward_), norm_in(tensors, prefix + "norm.")});
  }
}

Bert::Norm Bert::norm_in(const Tensors& tensors, const std::string& prefix) const {
  return {tensors.vector(prefix + "weight", hidden_), tensors.vector(prefix + "bias", hidden_)};
}

void Bert::normalise(const Norm& norm, Matrix<float> states) const {
  for (Index row = 0; row < states.rows; ++row)
    kernels_.normalise(states[row], states[row], hidden_, norm.gain.data(), norm.bias.data(), epsilon_);
}

void Bert::embed(std::int32_t id, Index position, float* out) const {
  if (scales_.empty()) {
    std::copy_n(pieces_.data() + id * hidden_, hidden_, out);
  } else {
    std::copy_n(quantised_pieces_.data() + id * hidden_, hidden_, out);
    kernels_.scale(out, hidden_, scales_[std::size_t(id)], 0);
  }
  kernels_.add(positions_[position], out, hidden_);
}

void Bert::attend_within(Matrix<const float> terms, Matrix<float> out) const {
  const Index length = terms.rows, size = hidden_ / heads_;
  if (length < fewest_multiplied) {
    const std::vector<const float*> rows = row_pointers(terms);
    const Scattered keys{rows.data(), length, hidden_, size}, values{rows.data(), length, 2 * hidden_, size};
    for (Index row = 0; row < length; ++row) attend(kernels_, terms[row], keys, values, heads_, out[row]);
    return;
  }
  thread_local Buffer buffer;
  const Matrix<float> weights = scratch_matrix(buffer, length, length);
  for (Index first = 0; first < hidden_; first += size) {
    Pauses::offer();
    auto part = [&](Index number) { return terms.column_range(number * hidden_ + first, size); };
    matmul(kernels_, Format::fp32, rows_of(part(0)), rows_of(part(1)), weights, {});
    for (Index row = 0; row < length; ++row) {
      const float sum =
          kernels_.exponentiate(weights[row], weights[row], length, 1 / std::sqrt(float(size))).sum;
      kernels_.scale(weights[row], length, 1 / sum, 0);
    }
    matmul(kernels_, Format::fp32, rows_of(weights), columns_of(part(2)), out.column_range(first, size), {});
  }
}

void Bert::run_group(const std::int32_t* ids, std::span<const std::int64_t> lengths,
                     Matrix<float> states) const {
  thread_local Buffer term_buffer, mixed_buffer, unit_buffer;
  for (Index row = 0; const std::int64_t length : lengths) {
    for (Index position = 0; position < length; ++position, ++row) embed(ids[row], position, states[row]);
  }
  normalise(norm_, states);
  const Matrix<float> terms = scratch_matrix(term_buffer, states.rows, 3 * hidden_),
                      mixed = scratch_matrix(mixed_buffer, states.rows, hidden_),
                      units = scratch_matrix(unit_buffer, states.rows, feedforward_);
  for (const Layer& layer : layers_) {
    layer.inputs.write(states, terms);
    for (Index first = 0; const std::int64_t own : lengths) {
      const auto length = Index(own);
      attend_within(terms.row_range(first, length), mixed.row_range(first, length));
      first += length;
    }
    layer.output.add(mixed, states);
    normalise(layer.attention_norm, states);
    layer.expand.write(states, units);
    for (Index row = 0; row < units.rows; ++row) kernels_.gelu(units[row], feedforward_);
    layer.contract.add(units, states);
    normalise(layer.norm, states);
  }
}

void Bert::run(Threads threads, std::span<const std::int32_t> ids, std::span<const std::int64_t> lengths,
               Matrix<float> out) const {
  const double operations = double(std::ssize(layers_) * hidden_) * double(4 * hidden_ + 2 * feedforward_);
  threads = threads.worth(operations * double(out.rows));
  const Index most = std::min(group_pieces, divide_up(out.rows, Index(threads.count)));
  std::vector<std::pair<Index, Index>> starts{{0, 0}};  // each group's first window and first piece
  for (Index window = 0, piece = 0; window < std::ssize(lengths);) {
    piece += Index(lengths[std::size_t(window++)]);
    if (piece - starts.back().second >= most || window == std::ssize(lengths))
      starts.emplace_back(window, piece);
  }
  parallel_for(threads, std::ssize(starts) - 1, [&](Index group) {
    const auto [window, piece] = starts[std::size_t(group)];
    const auto [next_window, next_piece] = starts[std::size_t(group) + 1];
    run_group(ids.data() + piece, {lengths.begin() + window, lengths.begin() + next_window},
              out.row_range(piece, next_piece - piece));
  });
}

}  // namespace seqsmith
