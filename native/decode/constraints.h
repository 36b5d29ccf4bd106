// What one request's texts must obey: the automaton, and being new.
#pragma once

#include <memory>

#include "decode/automaton.h"
#include "decode/originals.h"

namespace seqsmith {

struct Novelty {
  std::shared_ptr<const Originals> originals;  // null allows any copy
  std::size_t span = 0;                        // the most characters copied in a row; 0 for no limit
  bool items = false;                          // `prompt` and the text must not make an item
  std::string prompt;
};

class Constraints {
 public:
  // All that the constraints need to know of a text so far.
  struct Cursor {
    Automaton::Place place;
    Originals::Match item;      // the longest start of the line that starts an item
    std::size_t overshoot = 0;  // the bytes after that
    Originals::Spans spans;
  };

  // Cursors with the same mark allow the same continuations.
  struct Mark {
    std::int32_t state;
    Originals::Match item, longest_span;
    std::size_t overshoot;
    bool operator==(const Mark&) const = default;
  };

  struct Move {
    Mark from;
    std::int32_t symbol;
  };
  // A known way to a valid end, with the next move last.
  using Plan = std::vector<Move>;

  Constraints(std::shared_ptr<const Automaton> automaton, Novelty novelty)
      : automaton_(std::move(automaton)), novelty_(std::move(novelty)) {}

  const Automaton& automaton() const { return *automaton_; }
  bool wants_novelty() const { return novelty_.originals != nullptr; }

  Cursor start() const;
  // Returns false, and spoils the cursor, if the symbol breaks a constraint.
  bool advance(Cursor& cursor, std::int32_t symbol) const;
  bool can_end(const Cursor& cursor) const;
  // Sets to -infinity the score of each symbol that would copy too long a span.
  void mask_copies(const Cursor& cursor, std::span<float> scores) const;

  // Looks for a valid end within `remaining` symbols, and makes it the `plan`. The automaton's distances
  // cannot tell this alone, as every short way may be a copy. Gives up once it has spent all `credit`.
  bool find_plan(const Cursor& cursor, Index remaining, Plan& plan, Index& credit) const;

 private:
  Mark mark(const Cursor& cursor) const;

  std::shared_ptr<const Automaton> automaton_;
  Novelty novelty_;
};

}  // namespace seqsmith
