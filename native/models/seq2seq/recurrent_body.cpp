// A bidirectional recurrent encoder, and a decoder in which attention follows each recurrent layer.
#include <algorithm>

#include "layers/recurrent.h"
#include "models/seq2seq/body.h"

namespace seqsmith {
namespace {

thread_local Buffer input_buffer;

struct RecurrentBody : Body {
  const Kernels& kernels;
  Architecture shape;
  BidirectionalStack encoder;
  std::vector<RecurrentLayer> decoder;
  Dense bridge, keys, readout;

  RecurrentBody(const Architecture& a, const Tensors& tensors)
      : kernels(tensors.kernels),
        shape(a),
        encoder(tensors, "encoder.layers.", *a.cell, a.embedding, a.hidden, a.encoder_layers),
        bridge(tensors.dense("decoder.bridge.", a.layers * a.hidden, a.hidden)),
        keys(tensors.dense("decoder.keys.", a.layers * a.hidden, a.hidden, false)),
        readout(tensors.dense("decoder.readout.", a.embedding, 2 * a.hidden)) {
    for (Index depth = 0; depth < a.layers; ++depth) {
      decoder.emplace_back(tensors, "decoder.layers." + std::to_string(depth) + ".", *a.cell,
                           depth ? 2 * a.hidden : first_inputs(), a.hidden);
    }
  }

  Index first_inputs() const { return shape.embedding * (shape.input_feeding ? 2 : 1); }

  Sequences encode(Sequences embedded) const override { return encoder.run(std::move(embedded)); }

  std::unique_ptr<Decoder> start(const Sequences& encoded) const override;
};

// A row of the memory is the encoder's output, which is also the value, and then each layer's key.
// A row of the state is the embedded symbol, the last features, and then each layer's h, context and c.
class RecurrentDecoder : public Decoder {
 public:
  RecurrentDecoder(const RecurrentBody& body, Sequences encoded) : Decoder(std::move(encoded)), body_(body) {
    const Sequences& sources = memory_.sequences();
    const Index hidden = body.shape.hidden;
    const Matrix<float> means = scratch_matrix(buffers_[0], sources.count(), hidden);
    for (Index source = 0; source < sources.count(); ++source) {
      std::fill_n(means[source], hidden, 0.0f);
      for (Index row = sources.start(source); row < sources.start(source + 1); ++row)
        body.kernels.add(sources.rows[row], means[source], hidden);
      body.kernels.scale(means[source], hidden, 1 / float(sources.length(source)), 0);
    }
    const Matrix<float> bridged = body.bridge.apply(means, buffers_[1]);
    initial_ = scratch_matrix(initial_buffer_, sources.count(), layer_start(body.shape.layers));
    for (Index source = 0; source < sources.count(); ++source) {
      std::fill_n(initial_[source], initial_.columns, 0.0f);
      for (Index depth = 0; depth < body.shape.layers; ++depth) {
        float* h = initial_[source] + layer_start(depth);
        std::copy_n(bridged[source] + depth * hidden, hidden, h);
        std::copy_n(h, hidden, h + 2 * hidden);
        body.kernels.squash(h, hidden);
      }
    }
  }

  Matrix<float> advance(Index step, const Symbols& parents, Matrix<float> embedded) override {
    const Index hidden = body_.shape.hidden, width = body_.shape.embedding;
    const bool backwards = step % 2;
    memory_.assign_rows(step, parents);
    const Matrix<float> before = step ? states_ : initial_;
    states_ = scratch_matrix(buffers_[step % 2], embedded.rows, initial_.columns);
    for (Index row = 0; row < states_.rows; ++row) {
      std::copy_n(before[parents[std::size_t(row)]], states_.columns, states_[row]);
      std::copy_n(embedded[row], width, states_[row]);
    }
    Matrix<float> below = states_.column_range(0, body_.first_inputs());
    for (Index depth = 0; depth < body_.shape.layers; ++depth) {
      const RecurrentLayer& layer = body_.decoder[std::size_t(depth)];
      const Matrix<float> terms = layer.input.apply(below, input_buffer, backwards);
      const Matrix<float> h = states_.column_range(layer_start(depth), hidden);
      layer.step(h, h.column_range(2 * hidden, hidden), backwards, [&](Index row) { return terms[row]; });
      for (Index row = 0; row < h.rows; ++row)
        memory_.attend(body_.kernels, row, h[row], (depth + 1) * hidden, 0, 1, hidden, h[row] + hidden);
      below = h.column_range(0, 2 * hidden);
    }
    const Matrix<float> features = states_.column_range(width, width);
    body_.readout.write(below, features, backwards);
    for (Index row = 0; row < features.rows; ++row) body_.kernels.squash(features[row], width);
    return features;
  }

 private:
  Index layer_start(Index depth) const { return 2 * body_.shape.embedding + 3 * depth * body_.shape.hidden; }

  const RecurrentBody& body_;
  Buffer initial_buffer_, buffers_[2];
  Matrix<float> initial_, states_;
};

std::unique_ptr<Decoder> RecurrentBody::start(const Sequences& encoded) const {
  Sequences memory{{}, {}, encoded.starts};
  memory.allocate(shape.hidden + keys.outputs());
  for (Index row = 0; row < memory.rows.rows; ++row)
    std::copy_n(encoded.rows[row], shape.hidden, memory.rows[row]);
  keys.write(encoded.rows, memory.rows.column_range(shape.hidden, keys.outputs()));
  return std::make_unique<RecurrentDecoder>(*this, std::move(memory));
}

}  // namespace

std::unique_ptr<Body> recurrent_body(const Architecture& architecture, const Tensors& tensors) {
  return std::make_unique<RecurrentBody>(architecture, tensors);
}

}  // namespace seqsmith
