// What a sequence-to-sequence model's header says.
#pragma once

#include "models/model.h"
#include "models/seq2seq/alphabet.h"
#include "models/seq2seq/transducer.h"
#include "text/conditions.h"

namespace seqsmith {

// The bytes that a search takes. It follows the buffers of the bodies and of decode/search.cpp.
struct Footprint {
  double position = 0;  // of a source
  double hypothesis = 0;
  double symbol = 0;  // that a hypothesis has written

  double size(Index positions, Index hypotheses, Index length) const;
};

struct Source {
  std::string typed;  // a normalised line
  std::string read;   // the same in the model's alphabet or, for an image, the columns of pixels
  std::vector<Stranger> strangers;
  Symbols condition;
};

// The chance that a result is right: a logistic function of the model's own odds, and of the output's length.
struct Calibration {
  double slope = 1, bias = 0, length = 0;

  double operator()(double logprob, Index symbols) const;
};

struct Seq2SeqSpec {
  explicit Seq2SeqSpec(const Json& header);

  // Refuses a setting that this model cannot take.
  void check_condition(const Json& setting) const;
  // `read` may be empty. The columns that `condition` names are taken from it, and not from the input.
  Source source_of(const Json& given, std::string_view condition, const Call& call, Index input) const;
  // The text of an input that may have a condition, and that condition.
  std::pair<std::string_view, Symbols> parts_of(const Json& given, std::string_view condition,
                                                const Call& call, Index input) const;
  Source source_of(std::string_view text, Symbols condition) const;
  // Adds one that is not empty. Returns whether it was cut to the most symbols that a model reads.
  bool add_source(const Source& given, Sources& sources) const;
  // For an image, in each band.
  Index positions(const Sources& sources, Index number) const;
  Index longest_output(Index positions) const;
  void add_footprint(Footprint& footprint) const;

  // The output, with the source's own words and letters where the model stood others in for them.
  std::string restore(const Source& given, std::span<const std::int32_t> ids, Alignment& alignment,
                      bool copies_words) const;

  Architecture architecture;
  std::optional<Side> source;  // none for images
  std::optional<Alphabet> alphabet;
  Conditions conditions;
  Side target;
  std::optional<EditRules> edits;  // of a transducer
  bool copies;                     // most of a source comes again in its target
  double length_ratio;  // an output may have this many symbols for each position of its source, and a margin
  Index beam;
  double length_penalty, ngram_weight, min_probability;
  Calibration calibration;
};

// For each source symbol, the same one among the target's, or the unknown one.
Symbols shared_symbols(const Side& source, const Side& target);

}  // namespace seqsmith
