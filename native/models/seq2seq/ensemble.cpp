#include "models/seq2seq/ensemble.h"

#include <bit>

namespace seqsmith {
namespace {

// Hypotheses that one thread advances together: what stays in a CPU's cache, and what keeps a GPU busy.
constexpr Index native_rows = 72, device_rows = 1024, most_rows = 8192;

// Some of the sources, as all members read them together.
struct Selection : Reading {
  Selection(const Ensemble& own, const Sources& read, std::span<const std::unique_ptr<Reading>> all,
            std::span<const Index> some)
      : ensemble(own), encoded(read), wholes(all), chosen(some) {}

  Index sources() const override { return std::ssize(chosen); }
  std::unique_ptr<Scorer> open(std::span<const Index> group) const override {
    std::vector<Index> own;
    for (const Index place : group) own.push_back(chosen[std::size_t(place)]);
    std::vector<std::unique_ptr<Scorer>> members;
    for (const auto& whole : wholes) members.push_back(whole->open(own));
    std::unique_ptr<Scorer> mean = mean_of(ensemble.kernels(), std::move(members));
    const std::optional<EditRules>& edits = ensemble.spec().edits;
    return edits ? edits->apply(std::move(mean), encoded, own) : std::move(mean);
  }

  const Ensemble& ensemble;
  const Sources& encoded;
  std::span<const std::unique_ptr<Reading>> wholes;
  std::span<const Index> chosen;
};

}  // namespace

Ensemble::Ensemble(const Kernels& kernels, std::vector<Member> members)
    : kernels_(&kernels), members_(std::move(members)) {
  for (const Member& member : members_) {
    is_native_ &= member.is_native;
    member.spec->add_footprint(footprint_);
  }
}

double Ensemble::bytes_for(Index positions, Index beam, Index length) const {
  return is_native_ ? footprint_.size(positions, beam, length) : 0;
}

Ensemble::Encoded Ensemble::encode(std::span<const Source* const> sources) const {
  Encoded encoded{std::vector<Sources>(members_.size()), std::vector<bool>(sources.size())};
  for (std::size_t member = 0; member < members_.size(); ++member) {
    for (std::size_t row = 0; row < sources.size(); ++row) {
      const Seq2SeqSpec& own = *members_[member].spec;
      // Transducers must agree on the positions. Others may have been trained on another alphabet.
      const bool rereads = member && own.source && !own.edits;
      if (own.add_source(
              rereads ? own.source_of(sources[row]->typed, sources[row]->condition) : *sources[row],
              encoded.sources[member]))
        encoded.was_cut[row] = true;
    }
  }
  return encoded;
}

// Each source has a task, whose outputs have length(task) symbols at most. work(decoding, tasks) gives their
// results.
template <class Task, class Length, class Work>
auto Ensemble::run(const Encoded& encoded, const std::vector<Task>& tasks, Length length, Index beam,
                   Index batch, const Call& call, Work work) const {
  const Index most = std::max<Index>(
      std::min(batch ? batch : (is_native_ ? native_rows : device_rows) / beam, most_rows / beam), 1);
  // By how many of them fit a group, so that a few large sources do not slow the rest.
  struct Class {
    std::vector<Index> sources;
    std::vector<Task> tasks;
    double largest = 1;
  };
  std::map<Index, Class> classes;
  for (Index source = 0; const Task& task : tasks) {
    const double size = bytes_for(spec().positions(encoded.sources.front(), source), beam, length(task));
    const auto fitting = std::size_t(std::max(group_bytes / std::max(size, 1.0), 1.0));
    Class& own = classes[Index(fitting) >= most ? most : Index(std::bit_floor(fitting))];
    own.sources.push_back(source++);
    own.tasks.push_back(task);
    own.largest = std::max(own.largest, size);
  }

  std::vector<std::unique_ptr<Reading>> wholes;
  for (std::size_t member = 0; member < members_.size(); ++member)
    wholes.push_back(members_[member].engine->read(encoded.sources[member]));
  std::invoke_result_t<Work, const Decoding&, std::vector<Task>> results(tasks.size());
  for (const auto& [group, own] : classes) {
    const Selection selection(*this, encoded.sources.front(), wholes, own.sources);
    Decoding decoding{*kernels_,
                      selection,
                      spec().target.vocabulary.newline(),
                      spec().edits.has_value(),
                      group,
                      is_native_ ? call.threads : 1};
    if (group < most || own.largest > group_bytes)
      decoding.threads =
          int(std::clamp<double>(call.memory_limit() / 2 / (double(group) * own.largest), 1, call.threads));
    for (std::size_t place = 0; auto& found : work(decoding, own.tasks))
      results[std::size_t(own.sources[place++])] = std::move(found);
  }
  return results;
}

std::vector<std::vector<Hypothesis>> Ensemble::search(const Encoded& encoded, const Search& settings,
                                                      const std::vector<Request>& requests, Index batch,
                                                      const Call& call) const {
  auto results = run(
      encoded, requests, [](const Request& request) { return request.limit; }, settings.beam, batch, call,
      [&](const Decoding& decoding, const std::vector<Request>& own) {
        return seqsmith::search(decoding, settings, own);
      });
  for (std::size_t source = 0; source < results.size(); ++source) {
    if (results[source].empty()) throw not_finite();
    for (Hypothesis& found : results[source]) found.cut |= encoded.was_cut[source];
  }
  return results;
}

std::vector<Followed> Ensemble::follow(const Encoded& encoded, const std::vector<Symbols>& outputs,
                                       bool attention, const Call& call) const {
  return run(
      encoded, outputs, [](const Symbols& output) { return std::ssize(output); }, 1, 0, call,
      [&](const Decoding& decoding, const std::vector<Symbols>& own) {
        return seqsmith::follow(decoding, own, attention);
      });
}

}  // namespace seqsmith
