#include "models/encoder/pretrained.h"

#include <cmath>
#include <numeric>

#include "models/model.h"

namespace seqsmith {
namespace {

constexpr Index pieces_at_once = 4096;

}  // namespace

Pretrained::Pretrained(Fields stored, const Tensors& tensors)
    : kernels_(tensors.kernels),
      pieces_(stored.object("tokenizer")),
      network_(stored, tensors, pieces_.size(), pieces_.window()),
      pools_first_(stored.choice("pool", {"average", "first"})) {
  Json::Object origin;
  for (const char* name : {"name", "revision", "licence"}) {
    if (!stored.any(name).is(Json::Kind::text)) stored.refuse(name, "a text");
    origin.emplace_back(name, stored.any(name));
  }
  origin_ = std::move(origin);
  stored.finish();
}

void Pretrained::for_states(const WordPieces::Windows& windows, int threads, const Engine& engine,
                            auto visit) const {
  Buffer buffer;
  Index done = 0;
  auto length_of = [&](Index window) { return double(windows.lengths[std::size_t(window)]); };
  in_parts(std::ssize(windows.lengths), length_of, pieces_at_once, pieces_at_once,
           [&](Index first, Index end) {
             const std::span lengths(windows.lengths.begin() + first, windows.lengths.begin() + end);
             const auto count = Index(std::accumulate(lengths.begin(), lengths.end(), std::int64_t(0)));
             const std::span ids(windows.ids.begin() + done, std::size_t(count));
             const Matrix<float> states{buffer.reserve<float>(count * hidden()), count, hidden(), hidden()};
             engine ? engine(ids, lengths, states) : network_.run({threads}, ids, lengths, states);
             visit(first, end, std::exchange(done, done + count), states);
           });
}

void Pretrained::embed(std::span<const std::string_view> texts, int threads, const Engine& engine,
                       Matrix<float> out) const {
  const WordPieces::Windows windows = pieces_.of_texts(texts);
  for_states(windows, threads, engine, [&](Index first, Index end, Index, Matrix<float> states) {
    for (Index window = first, row = 0; window < end; ++window) {
      const auto length = Index(windows.lengths[std::size_t(window)]);
      for (Index piece = 0; piece < (pools_first_ ? 1 : length); ++piece)
        kernels_.add(states[row + piece], out[Index(windows.places[std::size_t(window)])], hidden());
      row += length;
    }
  });
  for (Index text = 0; text < out.rows; ++text) {
    const double square = std::inner_product(out[text], out[text] + hidden(), out[text], 1e-24);
    kernels_.scale(out[text], hidden(), float(1 / std::sqrt(square)), 0);
  }
}

void Pretrained::encode(const Tokens& tokens, const Dense& head, int threads, const Engine& engine,
                        Matrix<float> out) const {
  const WordPieces::Windows windows = pieces_.of_tokens(tokens);
  Index token = 0;
  for_states(windows, threads, engine, [&](Index, Index, Index first_piece, Matrix<float> states) {
    Index count = 0;  // the tokens' rows move to the top
    for (; token + count < out.rows; ++count) {
      const Index row = Index(windows.places[std::size_t(token + count)]) - first_piece;
      if (row >= states.rows) break;
      std::copy_n(states[row], hidden(), states[count]);
    }
    head.write(states.top(count), out.row_range(std::exchange(token, token + count), count));
  });
}

}  // namespace seqsmith
