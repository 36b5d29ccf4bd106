// One side of a sequence-to-sequence model, and the alignment between the two.
#pragma once

#include "text/vocabulary.h"

namespace seqsmith {

// Texts are single normalised lines. Each is encoded with the newline, which is its end symbol.
class Side {
 public:
  static constexpr Index most_symbols = 4096;  // in a source or an output

  // From a header's `source` or `target`.
  explicit Side(const Json& stored);

  // The text that is cut into symbols, with its end.
  static std::string prepared(std::string_view line, Unit unit, bool decomposes);

  void encode(std::string_view line, Symbols& ids, Unseen* unseen = nullptr) const;
  // What each symbol but the end stands for, also where it is unknown.
  std::vector<std::string> pieces(std::string_view line) const;
  // The text of each symbol. The last byte of a character has all of it.
  std::vector<std::string> spell(std::span<const std::int32_t> ids) const;
  std::string decode(std::span<const std::int32_t> ids) const;

  Vocabulary vocabulary;
  bool decomposes;
};

struct Alignment {
  using Attention = std::vector<std::vector<float>>;

  // `source` is null for an image. `weights` has a row for each of `ids`.
  Alignment(const Side* source_side, std::string_view line, const Side& target_side,
            std::span<const std::int32_t> ids, Attention weights);

  // Each unknown word becomes the whole source word in which its link lies. Returns the output.
  std::string copy_unknown(std::span<const std::int32_t> ids);
  std::string output() const;
  Json to_json() const;

  std::vector<std::string> source, target;
  Attention attention;             // in text, a row's last position is the source's end
  std::vector<std::size_t> links;  // for each target symbol, the source symbol that it attends to most
};

}  // namespace seqsmith
