#include "models/encoder/network.h"

#include <numeric>

#include "runtime/pause.h"
#include "text/string_map.h"

namespace seqsmith {
namespace {

// One thread takes about this many positions through the network at a time, which stay in its cache.
constexpr Index group_positions = 768, window_positions = 32;
// A longer sequence is worked through in blocks, which takes more time and next to no memory.
constexpr Index longest_whole = 8192, block_positions = 512;
// The terms of a batch's types. A thread keeps a buffer of twice that, and no larger one.
constexpr Index batch_terms = 3 << 19;
constexpr Index widest = 64;

}  // namespace

Encoder::Encoder(EncoderShape shape, const Tensors& tensors)
    : kernels_(tensors.kernels),
      shape_(std::move(shape)),
      embedding_(tensors.matrix("embedding", shape_.features, shape_.embedding), 1),
      inputs_(shape_.embedding + shape_.vector_width) {
  if (shape_.vector_width)
    vectors_.emplace(tensors.matrix("vectors", shape_.vectors, shape_.vector_width), 1);
  if (shape_.cell) {
    term_count_ = recurrent_.emplace(tensors, "layers.", *shape_.cell, inputs_, shape_.hidden, shape_.layers)
                      .term_count();
    outputs_ = shape_.hidden;
    operations_ = double(term_count_ * shape_.layers) * double(inputs_ + outputs_ / 2);
  } else {
    read_convolutions(tensors);
  }
  for (const std::string& prefix : shape_.heads)
    heads_.push_back(tensors.dense(prefix, shape_.head_outputs, outputs_));
}

void Encoder::read_convolutions(const Tensors& tensors) {
  std::vector<Weights> all;
  for (const Index width : shape_.widths)
    all.push_back(
        tensors.linear("convolutions." + std::to_string(all.size()) + ".", shape_.hidden, width * inputs_));
  const bool has_taps = std::ranges::all_of(all, [](const Weights& own) { return own.values.data; });
  for (const Weights& weights : all) {
    if (!has_taps) convolutions_.emplace_back(kernels_, weights);
    // The tap at the window's own position is never beyond an end, so it has the bias.
    for (Index tap = 0, width = weights.columns() / inputs_; has_taps && tap < width; ++tap) {
      const auto bias = tap == (width - 1) / 2 ? weights.bias : std::span<const float>();
      taps_.emplace_back(kernels_,
                         Weights{weights.values.column_range(tap * inputs_, inputs_), {}, {}, bias});
    }
  }
  const Index tap_terms =
      shape_.hidden * std::accumulate(shape_.widths.begin(), shape_.widths.end(), Index(0));
  term_count_ = has_taps ? tap_terms : inputs_;
  outputs_ = shape_.hidden * std::ssize(all);
  margin_ = std::ranges::max(shape_.widths) / 2;
  operations_ = double(tap_terms) * double(inputs_);
}

void Encoder::embed(Matrix<const std::int32_t> ids, Matrix<float> out) const {
  const Index slots = ids.columns - Index(vectors_.has_value()), width = shape_.embedding;
  for (Index row = 0; row < ids.rows; ++row) {
    const float *parts[most_slots], one = 1;
    for (Index slot = 0; slot < slots; ++slot) parts[slot] = embedding_[ids[row][slot]];
    kernels_.blend(&one, 0, {parts, slots, 0, width}, out[row]);
    if (vectors_) std::copy_n((*vectors_)[ids[row][slots]], inputs_ - width, out[row] + width);
  }
}

Matrix<float> Encoder::terms_of(Matrix<const std::int32_t> ids, Buffer& buffer) const {
  const Matrix<float> terms = scratch_matrix(buffer, ids.rows, term_count_);
  if (!convolutions_.empty()) return embed(ids, terms), terms;
  thread_local Buffer input_buffer;
  for (Index first = 0, count; (count = std::min<Index>(96, ids.rows - first)); first += count) {
    const Matrix<float> inputs = scratch_matrix(input_buffer, count, inputs_),
                        own = terms.row_range(first, count);
    embed(ids.row_range(first, count), inputs);
    if (recurrent_) recurrent_->write_terms(inputs, own);
    for (Index column = 0; const Dense& tap : taps_)
      tap.write(inputs, own.column_range(shape_.hidden * column++, shape_.hidden));
  }
  return terms;
}

// An average is left as a sum. A NaN is passed on, so that an overflow is reported.
void Encoder::pool(Matrix<const float> rows, bool first, float* out) const {
  for (Index row = 0; row < rows.rows; ++row) {
    if (first && row == 0) {
      std::copy_n(rows[row], rows.columns, out);
    } else {
      (shape_.pool == Pooling::average ? kernels_.add : kernels_.maximum)(rows[row], out, rows.columns);
    }
  }
}

// A window of width w at position t begins at t - (w - 1) / 2, and finds zeros beyond the ends.
void Encoder::convolve(Matrix<const float> terms, std::span<const std::int32_t> types, Index first, Index end,
                       bool is_start, float* pooled) const {
  thread_local Buffer input_buffer, output_buffer;
  auto terms_at = [&](Index position) {
    return 0 <= position && position < std::ssize(types) ? terms[types[std::size_t(position)]] : nullptr;
  };
  for (Index start = first, count; (count = std::min(window_positions, end - start)); start += count) {
    Pauses::offer();
    const Matrix<float> out = scratch_matrix(output_buffer, count, outputs_);
    // With no gap between rows, each window is a row of an overlapping matrix.
    const Index padded = taps_.empty() ? count + 2 * margin_ : 0;
    const Matrix<float> in{input_buffer.reserve<float>(padded * inputs_), padded, inputs_, inputs_};
    for (Index row = 0; row < padded; ++row) {
      const float* own = terms_at(start - margin_ + row);
      own ? std::copy_n(own, inputs_, in[row]) : std::fill_n(in[row], inputs_, 0.0f);
    }
    for (Index number = 0, first_tap = 0; const Index width : shape_.widths) {
      const Matrix<float> own = out.column_range(number * shape_.hidden, shape_.hidden);
      const Index before = (width - 1) / 2;
      if (taps_.empty())
        convolutions_[std::size_t(number)].write({in[margin_ - before], count, width * inputs_, inputs_},
                                                 own);
      for (Index row = 0; !taps_.empty() && row < count; ++row) {
        const float *parts[widest], one = 1;
        Index found = 0;
        for (Index tap = 0; tap < width; ++tap) {
          if (const float* all = terms_at(start + row + tap - before))
            parts[found++] = all + (first_tap + tap) * shape_.hidden;
        }
        kernels_.blend(&one, 0, {parts, found, 0, shape_.hidden}, own[row]);
      }
      ++number;
      first_tap += width;
    }
    if (shape_.pool == Pooling::average) rectify(out);
    pool(out, is_start && start == first, pooled);
  }
}

void Encoder::run_recurrent(Batch& batch, Matrix<const float> terms, const Dense& head,
                            Matrix<float> out) const {
  // Texts of like length share a group, so that no step is left with few rows.
  std::ranges::sort(batch.texts, {}, &Text::length);
  std::vector<std::int32_t> rows;
  for (auto first = batch.texts.begin(), end = first; first != batch.texts.end(); first = end) {
    std::vector<Index> starts{0};
    for (rows.clear(); end != batch.texts.end() && std::ssize(rows) < group_positions; ++end) {
      rows.insert(rows.end(), batch.types.begin() + end->first_type,
                  batch.types.begin() + end->first_type + end->length);
      starts.push_back(std::ssize(rows));
    }
    const Sequences encoded = recurrent_->run(terms, rows.data(), std::move(starts));
    for (Index place = 0; const Text& text : std::span(first, end)) {
      const Matrix<float> own = encoded.rows.row_range(encoded.start(place++), text.length);
      pools() ? pool(own, true, out[text.number]) : head.write(own, out.row_range(text.start, text.length));
    }
  }
}

void Encoder::run(Batch& batch, Index columns, const Dense& head, Matrix<float> out) const {
  thread_local Buffer kept;
  Buffer own;
  const Index types = std::ssize(batch.ids) / columns;
  const Matrix<float> terms = terms_of({batch.ids.data(), types, columns, columns},
                                       types > 2 * batch_terms / term_count_ ? own : kept);
  if (recurrent_) return run_recurrent(batch, terms, head, out);
  for (const Text& text : batch.texts)
    convolve(terms, {batch.types.data() + text.first_type, std::size_t(text.length)}, 0, text.length, true,
             out[text.number]);
}

// The same bits for one text of any length. `out` begins at its own rows.
void Encoder::run_long(Matrix<const std::int32_t> ids, const Dense& head, Matrix<float> out) const {
  if (recurrent_) {
    return recurrent_->run_in_blocks(
        ids.rows, inputs_, [&](Index start, Matrix<float> in) { embed(ids.row_range(start, in.rows), in); },
        [&](Index start, Matrix<float> rows) {
          pools() ? pool(rows, start == 0, out[0]) : head.write(rows, out.row_range(start, rows.rows));
        });
  }
  Buffer buffer;
  std::vector<std::int32_t> types(std::size_t(block_positions + 2 * margin_));
  std::iota(types.begin(), types.end(), 0);
  for (Index start = 0; start < ids.rows; start += block_positions) {
    const Index end = std::min(start + block_positions, ids.rows), from = std::max<Index>(start - margin_, 0),
                to = std::min(end + margin_, ids.rows);
    convolve(terms_of(ids.row_range(from, to - from), buffer), std::span(types).first(std::size_t(to - from)),
             start - from, end - from, start == 0, out[0]);
  }
}

void Encoder::encode(Threads threads, Matrix<const std::int32_t> ids, std::span<const std::int64_t> lengths,
                     const Dense& head, Matrix<float> out) const {
  std::vector<Index> starts(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
  const Index most_types = std::max<Index>(batch_terms / term_count_, 1);
  const Index longest = recurrent_ ? longest_whole : std::min(most_types, longest_whole);
  threads = threads.worth(operations_ * double(ids.rows));

  // Each thread takes the texts that begin in its share of the positions.
  auto first_of = [&](Index share) {
    const auto position = Index(double(ids.rows) * double(share) / threads.count);
    return share == threads.count ? std::ssize(lengths)
                                  : std::ranges::lower_bound(starts, position) - starts.begin();
  };
  parallel_for(threads, threads.count, [&](Index share) {
    const Index last = first_of(share + 1);
    std::vector<float> values;
    for (Index first = first_of(share), end; first < last; first = end) {
      Batch batch;
      std::vector<Text> long_texts;
      StringMap types;
      // A batch's pooled rows are bounded as its terms are.
      for (end = first; end < last && Index(types.size()) < most_types &&
                        (end == first || end - first < batch_terms / outputs_);
           ++end) {
        const Text text{end - first, starts[std::size_t(end)], Index(lengths[std::size_t(end)]),
                        std::ssize(batch.types)};
        if (text.length) (text.length > longest ? long_texts : batch.texts).push_back(text);
        for (Index position = text.start; text.length <= longest && position < text.start + text.length;
             ++position) {
          std::int32_t& type =
              types[{reinterpret_cast<const char*>(ids[position]), 4 * std::size_t(ids.columns)}];
          if (type == StringMap::missing) {
            type = std::int32_t(types.size()) - 1;
            batch.ids.insert(batch.ids.end(), ids[position], ids[position] + ids.columns);
          }
          batch.types.push_back(type);
        }
      }
      values.assign(pools() ? std::size_t((end - first) * outputs_) : 0, 0);  // an empty text pools to zeros
      const Matrix<float> rows =
          pools() ? Matrix<float>{values.data(), end - first, outputs_, outputs_} : out;
      run(batch, ids.columns, head, rows);
      for (const Text& text : long_texts)
        run_long(ids.row_range(text.start, text.length), head,
                 rows.row_range(pools() ? text.number : text.start, text.length));
      if (!pools()) continue;
      if (!recurrent_) rectify(rows);  // the same before a maximum as after it
      for (Index row = 0; shape_.pool == Pooling::average && row < rows.rows; ++row)
        kernels_.scale(rows[row], outputs_,
                       1 / float(std::max<std::int64_t>(lengths[std::size_t(first + row)], 1)), 0);
      head.write(rows, out.row_range(first, rows.rows));
    }
  });
}

}  // namespace seqsmith
