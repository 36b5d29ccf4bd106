#include "models/encoder/network.h"

namespace seqsmith {
namespace {

// One thread takes about this many positions through the network at a time, which stay in its cache.
constexpr Index group_positions = 384;
// A longer sequence is worked through in blocks, which takes more time and next to no memory.
constexpr Index longest_whole = 8192;

}  // namespace

Encoder::Encoder(EncoderShape shape, const Tensors& tensors)
    : kernels_(tensors.kernels),
      shape_(std::move(shape)),
      embedding_(tensors.matrix("embedding", shape_.features, shape_.embedding), 1),
      inputs_(shape_.embedding + shape_.vector_width) {
  if (shape_.vector_width)
    vectors_.emplace(tensors.matrix("vectors", shape_.vectors, shape_.vector_width), 1);
  if (shape_.cell) {
    recurrent_.emplace(tensors, "layers.", *shape_.cell, inputs_, shape_.hidden, shape_.layers);
    outputs_ = shape_.hidden;
    operations_ =
        double(gate_count(*shape_.cell) * outputs_ * shape_.layers) * double(inputs_ + outputs_ / 2);
  } else {
    operations_ = 0;
    for (const Index width : shape_.widths) {
      const std::string prefix = "convolutions." + std::to_string(convolutions_.size()) + ".";
      convolutions_.push_back(tensors.dense(prefix, shape_.hidden, width * inputs_));
      operations_ += double(shape_.hidden * width * inputs_);
    }
    outputs_ = shape_.hidden * Index(convolutions_.size());
  }
  for (const std::string& prefix : shape_.heads)
    heads_.push_back(tensors.dense(prefix, shape_.head_outputs, outputs_));
}

void Encoder::embed(Matrix<const std::int32_t> ids, Matrix<float> out) const {
  const Index slots = ids.columns - Index(vectors_.has_value()), width = shape_.embedding;
  for (Index row = 0; row < ids.rows; ++row) {
    std::copy_n(embedding_[ids[row][0]], width, out[row]);
    for (Index slot = 1; slot < slots; ++slot) kernels_.add(embedding_[ids[row][slot]], out[row], width);
    if (vectors_) std::copy_n((*vectors_)[ids[row][slots]], inputs_ - width, out[row] + width);
  }
}

// An average is left as a sum. A NaN is passed on, so that an overflow is reported.
void Encoder::pool(Matrix<const float> rows, bool first, float* __restrict out) const {
  for (Index row = 0; row < rows.rows; ++row) {
    const float* __restrict values = rows[row];
    if (first && row == 0) {
      std::copy_n(values, rows.columns, out);
    } else if (shape_.pool == Pooling::average) {
      kernels_.add(values, out, rows.columns);
    } else {
      for (Index i = 0; i < rows.columns; ++i) {  // with no branch, so that it vectorises
        const float value = values[i], best = out[i];
        out[i] = ((value > best) | (value != value)) ? value : best;
      }
    }
  }
}

void Encoder::run_recurrent(Matrix<const std::int32_t> ids, std::span<const std::int64_t> lengths,
                            const Dense& head, Matrix<float> out) const {
  if (lengths.front() > longest_whole) {  // it is alone in its group
    return recurrent_->run_in_blocks(
        ids.rows, inputs_, [&](Index start, Matrix<float> in) { embed(ids.row_range(start, in.rows), in); },
        [&](Index start, Matrix<float> rows) {
          pools() ? pool(rows, start == 0, out[0]) : head.write(rows, out.row_range(start, rows.rows));
        });
  }
  Sequences embedded;
  for (const Index length : lengths) embedded.starts.push_back(embedded.starts.back() + length);
  embedded.allocate(inputs_);
  embed(ids, embedded.rows);
  const Sequences encoded = recurrent_->run(std::move(embedded));
  if (!pools()) return head.write(encoded.rows, out);
  for (Index sequence = 0; sequence < encoded.count(); ++sequence)
    pool(encoded.rows.row_range(encoded.start(sequence), encoded.length(sequence)), true, out[sequence]);
}

// A window of width w at position t begins at t - (w - 1) / 2, and finds zeros beyond the ends.
void Encoder::convolve(Matrix<const std::int32_t> ids, float* pooled) const {
  thread_local Buffer input_buffer, output_buffer;
  const Index margin = *std::max_element(shape_.widths.begin(), shape_.widths.end()) / 2;
  for (Index start = 0; start < ids.rows; start += group_positions) {
    const Index count = std::min(group_positions, ids.rows - start), padded = count + 2 * margin;
    // With no gap between rows, each window is a row of an overlapping matrix, and nothing is copied.
    const Matrix<float> in{input_buffer.reserve<float>(padded * inputs_), padded, inputs_, inputs_};
    const Index from = std::max<Index>(start - margin, 0), to = std::min(start + count + margin, ids.rows);
    const Matrix<float> real = in.row_range(from - (start - margin), to - from);
    std::fill(in[0], real[0], 0.0f);
    std::fill(real[real.rows], in[padded], 0.0f);
    embed(ids.row_range(from, to - from), real);
    const Matrix<float> out = scratch_matrix(output_buffer, count, outputs_);
    for (std::size_t i = 0; i < convolutions_.size(); ++i) {
      const Index width = shape_.widths[i];
      convolutions_[i].write({in[margin - (width - 1) / 2], count, width * inputs_, inputs_},
                             out.column_range(Index(i) * shape_.hidden, shape_.hidden));
    }
    if (shape_.pool == Pooling::average) rectify(out);
    pool(out, start == 0, pooled);
  }
  rectify({pooled, 1, outputs_, outputs_});  // the same before a maximum as after it
}

void Encoder::encode(Threads threads, Matrix<const std::int32_t> ids, std::span<const std::int64_t> lengths,
                     const Dense& head, Matrix<float> out) const {
  struct Group {
    Index first, count, start, positions;
  };
  std::vector<Group> groups;
  for (Index sequence = 0, start = 0; sequence < Index(lengths.size()); ++sequence) {
    if (groups.empty() || groups.back().positions + groups.back().count > group_positions ||
        lengths[std::size_t(sequence)] > longest_whole)
      groups.push_back({sequence, 0, start, 0});
    groups.back().count += 1;
    groups.back().positions += lengths[std::size_t(sequence)];
    start += lengths[std::size_t(sequence)];
  }
  parallel_for(threads.worth(operations_ * double(ids.rows)), Index(groups.size()), [&](Index number) {
    const auto [first, count, start, positions] = groups[std::size_t(number)];
    const auto own = lengths.subspan(std::size_t(first), std::size_t(count));
    if (!pools()) {
      if (positions)
        run_recurrent(ids.row_range(start, positions), own, head, out.row_range(start, positions));
      return;
    }
    std::vector<float> values(std::size_t(count * outputs_));  // an empty sequence pools to zeros
    const Matrix<float> pooled{values.data(), count, outputs_, outputs_};
    if (recurrent_ && positions) run_recurrent(ids.row_range(start, positions), own, head, pooled);
    for (Index row = 0, position = start; row < count; ++row) {
      const Index length = own[std::size_t(row)];
      if (!recurrent_) convolve(ids.row_range(position, length), pooled[row]);
      if (shape_.pool == Pooling::average && length)
        kernels_.scale(pooled[row], outputs_, 1 / float(length), 0);
      position += length;
    }
    head.write(pooled, out.row_range(first, count));
  });
}

}  // namespace seqsmith
