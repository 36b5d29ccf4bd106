#include "decode/guide.h"

#include <limits>

namespace seqsmith {
namespace {

constexpr float masked = -std::numeric_limits<float>::infinity();

// What the search for novel texts may spend: once for a request, at the start of each text, and for each
// symbol. Work is counted rather than timed, so that a seed gives the same text on a busy machine.
constexpr Index request_credit = 1 << 24, text_credit = 1 << 18, symbol_credit = 1 << 12;
// A second draw at one position takes its random number from this far on.
constexpr std::uint64_t redraw_stride = std::uint64_t(1) << 44;

bool all_masked(std::span<const float> logits) {
  return std::all_of(logits.begin(), logits.end(), [](float logit) { return logit == masked; });
}

}  // namespace

Guide::Guide(std::optional<Constraints> constraints, Repetition repetition, Index symbols, std::int32_t end,
             Index length)
    : constraints_(std::move(constraints)),
      symbols_(symbols),
      length_(length),
      end_(end),
      fresh_{std::move(repetition)} {
  if (!constraints_) return;
  fresh_.cursor = constraints_->start();
  fresh_.credit = text_credit;
  const std::int32_t distance = constraints_->automaton().distance(0);
  Index credit = request_credit;
  satisfiable_ =
      distance != Automaton::unreachable && distance <= length &&
      (!constraints_->wants_novelty() || constraints_->find_plan(fresh_.cursor, length, fresh_.plan, credit));
}

void Guide::start(Index first, Index count) {
  first_ = first;
  streams_.assign(satisfiable_ ? std::size_t(count) : 0, fresh_);
}

bool Guide::is_running(Index number) const {
  return number >= first_ && number - first_ < Index(streams_.size()) && ending(number) == Ending::none;
}

Index Guide::held(Index number) const {
  const Stream& stream = streams_.at(std::size_t(number - first_));
  const bool is_released = stream.ending != Ending::none && stream.cursor.place.state != Automaton::stopped;
  return constraints_ && !is_released ? constraints_->automaton().held(stream.cursor.place) : 0;
}

std::int32_t Guide::draw(const Kernels& kernels, const Sampling& sampling, std::span<float> logits,
                         Index number) {
  Stream& stream = streams_[std::size_t(number - first_)];
  stream.repetition.apply(logits);
  if (constraints_ && (stream.ending = mask(stream, logits)) != Ending::none) return nothing;

  std::int32_t id;
  if (constraints_ && constraints_->wants_novelty()) {
    id = draw_novel(kernels, sampling, logits, number, stream);
  } else {
    id = sample(kernels, sampling, logits, std::uint64_t(number), std::uint64_t(stream.position));
    if (constraints_ && id != end_) constraints_->advance(stream.cursor, id);
  }
  if (id == nothing) {
    stream.ending = Ending::blocked;
    return id;
  }
  stream.repetition.push(id);
  if (++stream.position >= length_) stream.ending = Ending::length;
  if (id == end_ || (constraints_ && constraints_->automaton().is_closed(stream.cursor.place.state)))
    stream.ending = Ending::stop;
  return id;
}

// Rules out what is known at once to be invalid. If that leaves nothing, returns why.
Ending Guide::mask(const Stream& stream, std::span<float> logits) const {
  // Scores that overflowed must not look masked, nor make the sampler take a symbol that is.
  for (float& logit : logits) logit = std::min(1e30f, std::max(-1e30f, logit));
  const Automaton& automaton = constraints_->automaton();
  if (!automaton.has_pattern() && !constraints_->wants_novelty()) return Ending::none;

  const std::int32_t state = stream.cursor.place.state;
  const float end_logit =
      end_ >= 0 && constraints_->can_end(stream.cursor) ? logits[std::size_t(end_)] : masked;
  automaton.mask(state, length_ - stream.position - 1, logits);
  if (end_ >= 0) logits[std::size_t(end_)] = end_logit;
  if (all_masked(logits)) return automaton.is_closed(state) ? Ending::stop : Ending::length;
  constraints_->mask_copies(stream.cursor, logits);
  return all_masked(logits) ? Ending::blocked : Ending::none;
}

// Searching on from every symbol would be slow, so only the one that was drawn is checked. If it leads
// nowhere it is masked, and another is drawn.
std::int32_t Guide::draw_novel(const Kernels& kernels, const Sampling& sampling, std::span<float> logits,
                               Index number, Stream& stream) const {
  thread_local std::vector<float> weights;
  thread_local Constraints::Cursor next;
  stream.credit += symbol_credit + 8 * symbols_;
  for (auto position = std::uint64_t(stream.position); stream.credit > 0 && !all_masked(logits);
       position += redraw_stride) {
    weights.assign(logits.begin(), logits.end());
    const std::int32_t id = sample(kernels, sampling, weights, std::uint64_t(number), position);
    if (id == end_) return id;
    next = stream.cursor;
    if (constraints_->advance(next, id) &&
        constraints_->find_plan(next, length_ - stream.position - 1, stream.plan, stream.credit)) {
      std::swap(stream.cursor, next);
      return id;
    }
    logits[std::size_t(id)] = masked;
    stream.credit -= symbols_;
  }
  if (stream.plan.empty()) return end_ >= 0 ? end_ : nothing;
  const std::int32_t id = stream.plan.back().symbol;
  stream.plan.pop_back();
  constraints_->advance(stream.cursor, id);
  return id;
}

}  // namespace seqsmith
