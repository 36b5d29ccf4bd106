// Feeds sources to the searches, for one model or several, in bounded memory.
#pragma once

#include "models/seq2seq/spec.h"

namespace seqsmith {

// Models whose probabilities are averaged, or a single one. The first one's spec stands for all.
class Ensemble {
 public:
  static constexpr double group_bytes = 64 << 20;  // of the sources that one thread decodes together

  struct Member {
    std::shared_ptr<const Seq2SeqSpec> spec;
    std::shared_ptr<const Seq2SeqEngine> engine;
    bool is_native = true;
  };
  // Sources as each member reads them.
  struct Encoded {
    std::vector<Sources> sources;
    std::vector<bool> was_cut;  // by any member
  };

  Ensemble(const Kernels& kernels, std::vector<Member> members);

  const Kernels& kernels() const { return *kernels_; }
  const std::vector<Member>& members() const { return members_; }
  const Seq2SeqSpec& spec() const { return *members_.front().spec; }
  // What one source's search takes here; nothing on a GPU.
  double bytes_for(Index positions, Index beam, Index length) const;

  // None of `sources` is empty.
  Encoded encode(std::span<const Source* const> sources) const;
  // `batch` is the most sources in a group, or 0.
  std::vector<std::vector<Hypothesis>> search(const Encoded& encoded, const Search& settings,
                                              const std::vector<Request>& requests, Index batch,
                                              const Call& call) const;
  // Forced decoding. Only a single native model has attention.
  std::vector<Followed> follow(const Encoded& encoded, const std::vector<Symbols>& outputs, bool attention,
                               const Call& call) const;

 private:
  template <class Task, class Length, class Work>
  auto run(const Encoded& encoded, const std::vector<Task>& tasks, Length length, Index beam, Index batch,
           const Call& call, Work work) const;

  const Kernels* kernels_;
  std::vector<Member> members_;
  bool is_native_ = true;
  Footprint footprint_;
};

}  // namespace seqsmith
