// What a sequence-to-sequence model's header says.
#pragma once

#include "models/model.h"
#include "models/seq2seq/network.h"
#include "models/seq2seq/side.h"

namespace seqsmith {

// The bytes that a search takes. It follows the buffers of the bodies and of decode/search.cpp.
struct Footprint {
  double position = 0;  // of a source
  double hypothesis = 0;
  double symbol = 0;  // that a hypothesis has written

  double size(Index positions, Index hypotheses, Index length) const;
};

struct Seq2SeqSpec {
  explicit Seq2SeqSpec(const Json& header);

  // A normalised line or, for a model of images, the columns of pixels. Either may be empty.
  std::string source_of(const Json& given, const Call& call, Index input) const;
  // Adds one that is not empty. Returns whether it was cut to the most symbols that a model reads.
  bool add_source(std::string_view source, Sources& sources, Unseen* unseen = nullptr) const;
  // For an image, in each band.
  Index positions(const Sources& sources, Index number) const;
  Index longest_output(Index positions) const;
  void add_footprint(Footprint& footprint) const;

  Architecture architecture;
  std::optional<Side> source;  // none for images
  Side target;
  double length_ratio;  // an output may have this many symbols for each position of its source, and a margin
  Index beam;
  double length_penalty;
};

}  // namespace seqsmith
