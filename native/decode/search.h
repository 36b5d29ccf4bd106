// Beam search, sampling and the scoring of given outputs, over scores from any source.
#pragma once

#include <cmath>
#include <memory>
#include <optional>

#include "decode/edits.h"
#include "decode/sampling.h"
#include "layers/linear.h"

namespace seqsmith {

using Symbols = std::vector<std::int32_t>;

// A decoder at work on a group of sources.
class Scorer {
 public:
  virtual ~Scorer() = default;
  // Row i reads symbols[i] after row parents[i] of the step before. At step 0, which may come again, the
  // parents are places in the group. Returns logits [rows, symbols], the caller's until the next call.
  virtual Matrix<float> advance(Index step, const Symbols& parents, const Symbols& symbols) = 0;
  // Over the source's positions, at the latest step; empty if unknown.
  virtual std::span<const float> attention(Index /*row*/) const { return {}; }
};

// A model and the sources that it is to read. Several threads may open groups at once.
class Reading {
 public:
  virtual ~Reading() = default;
  virtual Index sources() const = 0;
  virtual std::unique_ptr<Scorer> open(std::span<const Index> group) const = 0;
};

// Averages the probabilities of scorers with the same sources and symbols. Attention is the first one's.
std::unique_ptr<Scorer> mean_of(const Kernels& kernels, std::vector<std::unique_ptr<Scorer>> members);

struct Decoding {
  const Kernels& kernels;
  const Reading& reading;
  std::int32_t end;  // read before an output's first symbol, and written after its last
  bool edits;        // the scorer reads and scores the actions of Edits, in place of symbols
  Index group_size;
  int threads;

  // The end, as the scorer has it.
  std::int32_t stop() const { return edits ? Edits::insertion(end) : end; }
};

struct Search {
  Index beam = 1, n_best = 1;
  double length_penalty = 0;  // score = log-probability / (symbols + 1) ^ this
  Index no_repeat = 0;        // no run of this many symbols comes twice; 0 allows all
  double margin = HUGE_VAL;   // with no length penalty: results this far below the best are not wanted
  Symbols banned;
  std::optional<Sampling> sampling;  // draws one output instead of searching
};

struct Request {
  Index limit;           // on the symbols before the end
  Symbols prefix;        // if it has the end, it is the whole output
  std::uint64_t stream;  // for the sampler
};

struct Hypothesis {
  Symbols symbols;  // without the end
  Symbols actions;  // that wrote them, if they are edits
  double logprob, score;
  bool cut;  // it reached the limit while the end was not its likeliest symbol, and `logprob` has no end
};

// For each source, up to `n_best` hypotheses, the best first. None only if the scores are not finite.
std::vector<std::vector<Hypothesis>> search(const Decoding& decoding, const Search& settings,
                                            const std::vector<Request>& requests);

struct Followed {
  std::vector<float> logprobs;                // for each symbol
  std::vector<std::vector<float>> attention;  // likewise, if asked for
};

// Reads each source's given output, which should include its end.
std::vector<Followed> follow(const Decoding& decoding, const std::vector<Symbols>& outputs, bool attention);

}  // namespace seqsmith
