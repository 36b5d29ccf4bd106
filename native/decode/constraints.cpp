#include "decode/constraints.h"

#include <algorithm>
#include <limits>

#include "runtime/pause.h"

namespace seqsmith {
namespace {

// Credit is counted in look-ups in the automaton. One in the corpus costs about this many.
constexpr Index corpus_cost = 16;
// A search mostly joins the old plan within a few moves, and can keep the rest of it.
constexpr Index moves_compared = 64;

}  // namespace

Constraints::Cursor Constraints::start() const {
  Cursor cursor;
  if (novelty_.items) {
    cursor.item = novelty_.originals->everywhere();
    cursor.overshoot = novelty_.originals->extend(cursor.item, '\n' + novelty_.prompt);
  }
  return cursor;
}

bool Constraints::advance(Cursor& cursor, std::int32_t symbol) const {
  cursor.place = automaton_->after(cursor.place.state, symbol);
  if (cursor.place.state == Automaton::dead) return false;
  const std::string_view text = automaton_->spelling(symbol);
  if (novelty_.span) {
    if (novelty_.originals->would_copy(cursor.spans, text, novelty_.span)) return false;
    novelty_.originals->follow(cursor.spans, text);
  }
  if (novelty_.items)
    cursor.overshoot += cursor.overshoot ? text.size() : novelty_.originals->extend(cursor.item, text);
  return cursor.place.state != Automaton::stopped || can_end(cursor);
}

bool Constraints::can_end(const Cursor& cursor) const {
  if (automaton_->distance(cursor.place.state) > 0) return false;
  const std::size_t bytes = cursor.item.bytes + cursor.overshoot - std::size_t(cursor.place.cut);
  return !novelty_.items || !novelty_.originals->is_item(cursor.item, bytes);
}

void Constraints::mask_copies(const Cursor& cursor, std::span<float> scores) const {
  if (!novelty_.span) return;
  constexpr float masked = -std::numeric_limits<float>::infinity();
  const std::size_t room = novelty_.span - (cursor.spans.empty() ? 0 : cursor.spans.front().characters);
  for (std::size_t id = 0; id < scores.size(); ++id) {
    const std::string_view text = automaton_->spelling(Index(id));
    if (text.size() > room && scores[id] != masked &&
        novelty_.originals->would_copy(cursor.spans, text, novelty_.span))
      scores[id] = masked;
  }
}

Constraints::Mark Constraints::mark(const Cursor& cursor) const {
  // A stop string can take back no more than the held bytes.
  const bool may_be_item = cursor.overshoot <= std::size_t(automaton_->held(cursor.place));
  return {cursor.place.state, may_be_item ? cursor.item : Originals::Match{},
          cursor.spans.empty() ? Originals::Match{} : cursor.spans.front(),
          may_be_item ? cursor.overshoot : 0};
}

bool Constraints::find_plan(const Cursor& cursor, Index remaining, Plan& plan, Index& credit) const {
  // How many moves of the old plan lead from `here` to an end, or -1 if it does not pass there.
  auto moves_left = [&](const Cursor& here, Index most) -> Index {
    if (can_end(here)) return 0;
    const Mark wanted = mark(here);
    for (Index moves = std::min(Index(plan.size()), most);
         moves > std::max<Index>(0, Index(plan.size()) - moves_compared); --moves) {
      if (plan[moves - 1].from == wanted) return moves;
    }
    return -1;
  };

  // Depth first: the automaton's shortest way, then every other symbol.
  struct Step {
    Cursor from;
    std::int32_t tried = -1, symbol = 0;
  };
  std::vector<Step> path;
  Cursor next = cursor;
  Index kept;
  while ((kept = moves_left(next, remaining - Index(path.size()))) < 0) {
    path.push_back({next});
    for (bool moved = false; !moved;) {
      if (path.empty() || --credit < 0) return false;
      Step& step = path.back();
      if (step.tried == automaton_->symbols()) {
        path.pop_back();
        continue;
      }
      const std::int32_t state = step.from.place.state, shortest = automaton_->way_out(state);
      step.symbol = step.tried < 0 ? shortest : step.tried;
      if (step.tried++ == shortest) continue;
      const std::int32_t distance = automaton_->distance(automaton_->after(state, step.symbol).state);
      if (distance == Automaton::unreachable || distance > remaining - Index(path.size())) continue;
      Pauses::offer();
      credit -= corpus_cost + Index(step.from.spans.size());
      next = step.from;
      moved = advance(next, step.symbol);
    }
  }
  plan.resize(std::size_t(kept));
  for (; !path.empty(); path.pop_back()) plan.push_back({mark(path.back().from), path.back().symbol});
  return true;
}

}  // namespace seqsmith
