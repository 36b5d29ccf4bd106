// A Transformer that normalises before each block. The decoder keeps its keys and values.
#include <cmath>

#include "models/seq2seq/body.h"
#include "runtime/pause.h"

namespace seqsmith {
namespace {

thread_local Buffer normal_buffer, projected_buffer, attended_buffer, expanded_buffer;

// The encoder takes about this many positions through all its layers at a time.
constexpr Index rows_in_cache = 96;

// Sines, then cosines, of wavelengths up to 10,000 · 2π.
std::vector<float> position_code(Index position, Index width) {
  std::vector<float> code(std::size_t(width), 0.0f);
  const Index half = width / 2;
  const double ratio = std::pow(1e-4, 1 / double(half));
  double angle = double(position);
  for (Index i = 0; i < half; ++i, angle *= ratio) {
    code[std::size_t(i)] = float(std::sin(angle));
    code[std::size_t(half + i)] = float(std::cos(angle));
  }
  return code;
}

struct Norm {
  const Kernels& kernels;
  std::vector<float> gain, bias;

  Norm(const Tensors& tensors, const std::string& prefix, Index width)
      : kernels(tensors.kernels),
        gain(tensors.vector(prefix + "weight", width)),
        bias(tensors.vector(prefix + "bias", width)) {}

  Matrix<float> write(Matrix<float> in, Matrix<float> out) const {
    for (Index row = 0; row < in.rows; ++row)
      kernels.normalise(in[row], out[row], in.columns, gain.data(), bias.data(), 1e-5f);
    return out;
  }
  Matrix<float> apply(Matrix<float> in) const {
    return write(in, scratch_matrix(normal_buffer, in.rows, in.columns));
  }
};

// The stream gains outward(something of inward(norm(stream))).
struct Block {
  Norm norm;
  Dense inward, outward;

  Block(const Tensors& tensors, const std::string& prefix, Index width, Index projected, Index inner)
      : norm(tensors, prefix + "norm.", width),
        inward(tensors.dense(prefix + "inward.", projected, width, prefix.ends_with("feed."))),
        outward(tensors.dense(prefix + "outward.", width, inner, false)) {}
};

struct Layer {
  Block attention, feed;
  std::optional<Block> source;

  Layer(const Tensors& tensors, const std::string& prefix, const Architecture& a, bool reads_source)
      : attention(tensors, prefix + "attention.", a.hidden, 3 * a.hidden, a.hidden),
        feed(tensors, prefix + "feed.", a.hidden, a.feed_forward, a.feed_forward) {
    if (reads_source) source.emplace(tensors, prefix + "source.", a.hidden, a.hidden, a.hidden);
  }

  void feed_forward(Matrix<float> stream) const {
    const Matrix<float> expanded = feed.inward.apply(feed.norm.apply(stream), expanded_buffer);
    rectify(expanded);
    feed.outward.add(expanded, stream);
  }
};

struct TransformerBody : Body {
  const Kernels& kernels;
  Architecture shape;
  std::vector<Layer> encoder, decoder;
  Norm encoder_norm, decoder_norm;
  Dense keys;  // a key and a value for each layer of the decoder

  TransformerBody(const Architecture& a, const Tensors& tensors)
      : kernels(tensors.kernels),
        shape(a),
        encoder_norm(tensors, "encoder.norm.", a.hidden),
        decoder_norm(tensors, "decoder.norm.", a.hidden),
        keys(tensors.dense("decoder.keys.", 2 * a.layers * a.hidden, a.hidden, false)) {
    for (Index depth = 0; depth < a.encoder_layers; ++depth)
      encoder.emplace_back(tensors, "encoder.layers." + std::to_string(depth) + ".", a, false);
    for (Index depth = 0; depth < a.layers; ++depth)
      decoder.emplace_back(tensors, "decoder.layers." + std::to_string(depth) + ".", a, true);
  }

  // Each of `rows` holds a key and then a value, from column `first` on.
  void attend_to_self(const float* query, const float* const* rows, Index count, Index first,
                      float* out) const {
    const Index size = shape.hidden / shape.heads;
    Pauses::offer();
    attend(kernels, query, {rows, count, first, size}, {rows, count, first + shape.hidden, size}, shape.heads,
           out);
  }

  Sequences encode(Sequences in) const override {
    const Matrix<float> stream = in.rows;
    for (Index position = 0, longest = in.longest(); position < longest; ++position) {
      const std::vector<float> code = position_code(position, shape.hidden);
      for (Index sequence = 0; sequence < in.count(); ++sequence) {
        if (position < in.length(sequence))
          kernels.add(code.data(), stream[in.start(sequence) + position], shape.hidden);
      }
    }
    for (Index first = 0, last = 0; first < in.count(); first = last) {
      while (last < in.count() && in.start(last) - in.start(first) < rows_in_cache) ++last;
      encode_part(stream, std::span(in.starts).subspan(std::size_t(first), std::size_t(last - first + 1)));
    }
    return in;
  }

  // The sequences that lie between these `starts`, in place.
  void encode_part(Matrix<float> all, std::span<const Index> starts) const {
    const Matrix<float> stream = all.row_range(starts.front(), starts.back() - starts.front());
    const Matrix<float> attended = scratch_matrix(attended_buffer, stream.rows, shape.hidden);
    for (const Layer& layer : encoder) {
      const Block& block = layer.attention;
      const auto rows = row_pointers(block.inward.apply(block.norm.apply(stream), projected_buffer));
      for (std::size_t sequence = 0; sequence + 1 < starts.size(); ++sequence) {
        const Index first = starts[sequence] - starts.front(),
                    count = starts[sequence + 1] - starts[sequence];
        for (Index row = first; row < first + count; ++row)
          attend_to_self(rows[std::size_t(row)], rows.data() + first, count, shape.hidden, attended[row]);
      }
      block.outward.add(attended, stream);
      layer.feed_forward(stream);
    }
    encoder_norm.write(stream, stream);
  }

  std::unique_ptr<Decoder> start(const Sequences& encoded) const override;
};

class TransformerDecoder : public Decoder {
 public:
  TransformerDecoder(const TransformerBody& body, Sequences encoded)
      : Decoder(std::move(encoded)), body_(body) {}

  Matrix<float> advance(Index step, const Symbols& parents, Matrix<float> stream) override {
    const Index width = body_.shape.hidden, heads = body_.shape.heads;
    memory_.assign_rows(step, parents);
    const Matrix<float> kept = extend_ancestries(step, parents);
    const std::vector<float> code = position_code(step, width);
    for (Index row = 0; row < stream.rows; ++row) body_.kernels.add(code.data(), stream[row], width);

    const Matrix<float> attended = scratch_matrix(attended_buffer, stream.rows, width);
    for (Index depth = 0; depth < body_.shape.layers; ++depth) {
      const Layer& layer = body_.decoder[std::size_t(depth)];
      const Matrix<float> projected =
          layer.attention.inward.apply(layer.attention.norm.apply(stream), projected_buffer);
      const Index key = 2 * depth * width;
      for (Index row = 0; row < stream.rows; ++row)
        std::copy_n(projected[row] + width, 2 * width, kept[row] + key);
      for (Index row = 0; row < stream.rows; ++row)
        body_.attend_to_self(projected[row], ancestries_.data() + row * (step + 1), step + 1, key,
                             attended[row]);
      layer.attention.outward.add(attended, stream);

      const Matrix<float> queries =
          layer.source->inward.apply(layer.source->norm.apply(stream), projected_buffer);
      for (Index row = 0; row < stream.rows; ++row)
        memory_.attend(body_.kernels, row, queries[row], key, key + width, heads, width / heads,
                       attended[row]);
      layer.source->outward.add(attended, stream);
      layer.feed_forward(stream);
    }
    return body_.decoder_norm.write(stream, stream);
  }

 private:
  struct alignas(64) CacheLine {
    float values[16];
  };

  // Keys and values stay where they were written, and a row inherits only pointers to them.
  // Returns the room for this step's: [rows, layers · (key, value)].
  Matrix<float> extend_ancestries(Index step, const Symbols& parents) {
    const Index rows = Index(parents.size()), columns = 2 * body_.shape.layers * body_.shape.hidden;
    steps_.resize(std::size_t(step));
    const Index stride = padded_stride(columns);
    steps_.emplace_back(new CacheLine[std::size_t(rows * stride) * sizeof(float) / sizeof(CacheLine)]);
    const Matrix<float> kept{reinterpret_cast<float*>(steps_.back().get()), rows, columns, stride};
    std::vector<const float*> next;
    next.reserve(std::size_t(rows * (step + 1)));
    for (Index row = 0; row < rows; ++row) {
      const auto inherited = ancestries_.begin() + parents[std::size_t(row)] * step;
      next.insert(next.end(), inherited, inherited + step);
      next.push_back(kept[row]);
    }
    ancestries_ = std::move(next);
    return kept;
  }

  const TransformerBody& body_;
  std::vector<std::unique_ptr<CacheLine[]>> steps_;  // a Buffer would round each up to a huge page
  std::vector<const float*> ancestries_;             // [rows, steps]
};

std::unique_ptr<Decoder> TransformerBody::start(const Sequences& encoded) const {
  Sequences memory{{}, {}, encoded.starts};
  memory.rows = keys.apply(encoded.rows, memory.memory);
  return std::make_unique<TransformerDecoder>(*this, std::move(memory));
}

}  // namespace

std::unique_ptr<Body> transformer_body(const Architecture& architecture, const Tensors& tensors) {
  return std::make_unique<TransformerBody>(architecture, tensors);
}

}  // namespace seqsmith
