#include "train/aligner.h"

#include <array>
#include <numeric>

#include "decode/edits.h"

namespace seqsmith {
namespace {

constexpr std::int32_t unknown = 0;
// Paths that differ by less are equal. Then the one that writes first wins, so that like words align alike.
constexpr double tie = 1e-4;
// Ending a run of copies costs this many nats, or a stem would be scattered over the letters of its affixes.
constexpr double gap = 5;

}  // namespace

Aligner::Aligner(Symbols copies, Index target_symbols, std::int32_t end)
    : copies_(std::move(copies)), actions_(2 * target_symbols), end_(end) {
  // It begins by expecting one symbol for each, and above all the same one.
  std::vector<double> overall(static_cast<std::size_t>(actions_));
  for (std::int32_t action = 0; action < actions_; ++action)
    overall[std::size_t(action)] = (Edits::moves(action) ? 0.6 : 0.2) / double(target_symbols);
  overall[std::size_t(Edits::substitution(end))] = 0.2;
  overall[Edits::copy] = 1;
  estimate(std::vector<double>(copies_.size() * overall.size()), overall);
}

std::int32_t Aligner::replacement(std::int32_t read, std::int32_t written) const {
  // An unknown symbol can only be inserted, since its other action is the copy. The end's place has no
  // chance.
  if (written == unknown) return Edits::insertion(end_);
  return written == copies_[std::size_t(read)] ? Edits::copy : Edits::substitution(written);
}

// Each source symbol gets one more occurrence, which behaves as all do together.
void Aligner::estimate(const std::vector<double>& counts, std::vector<double> overall) {
  overall[std::size_t(Edits::insertion(end_))] = 0;
  const double total = std::accumulate(overall.begin(), overall.end(), 0.0);
  chances_.clear();
  costs_.clear();
  for (auto own = counts.begin(); own != counts.end(); own += actions_) {
    const double seen = std::accumulate(own, own + actions_, 1.0);
    for (Index action = 0; action < actions_; ++action) {
      chances_.push_back(float((own[action] + overall[std::size_t(action)] / total) / seen));
      costs_.push_back(-std::log(chances_.back()));
    }
  }
}

void Aligner::refine(std::span<const Pair> pairs) {
  std::vector<double> counts(chances_.size()), overall(std::size_t(actions_), 0.1);
  for (const Pair pair : pairs) count(pair, counts);
  for (std::size_t i = 0; i < counts.size(); ++i) overall[i % overall.size()] += counts[i];
  estimate(counts, std::move(overall));
}

// Cell (i, j) has read i symbols and written j. Each row is scaled, or a long pair would underflow.
void Aligner::count(Pair pair, std::vector<double>& counts) const {
  const Index rows = std::ssize(pair.source), columns = std::ssize(pair.target);
  std::vector<double> cells(std::size_t(2 * rows * columns)), scales(std::size_t(rows), 1);
  const Matrix<double> before{cells.data(), rows, columns, columns}, after = before.row_range(rows, rows);
  // Calls visit(the action's place, the row and the column that it leads to).
  auto for_each_edit = [&](Index i, Index j, auto visit) {
    const std::int32_t read = pair.source[std::size_t(i)], written = pair.target[std::size_t(j)];
    if (j + 1 < columns) visit(place(read, Edits::insertion(written)), i, j + 1);
    if (i + 1 < rows) visit(place(read, Edits::substitution(end_)), i + 1, j);
    if (i + 1 < rows && j + 1 < columns) visit(place(read, replacement(read, written)), i + 1, j + 1);
  };
  before[0][0] = 1;
  for (Index i = 0; i < rows; ++i) {
    const double scale = scales[std::size_t(i)] = 1 / *std::max_element(before[i], before[i] + columns);
    for (Index j = 0; j < columns; ++j) before[i][j] *= scale;
    for (Index j = 0; j < columns; ++j)
      for_each_edit(i, j, [&](std::size_t edit, Index row, Index column) {
        before[row][column] += before[i][j] * chances_[edit];
      });
  }
  if (!(before[rows - 1][columns - 1] > 1e-250)) return;
  after[rows - 1][columns - 1] = 1 / before[rows - 1][columns - 1];
  for (Index i = rows; i-- > 0;) {
    for (Index j = columns; j-- > 0;) {
      for_each_edit(i, j, [&](std::size_t edit, Index row, Index column) {
        const double onward = chances_[edit] * after[row][column] * (row > i ? scales[std::size_t(row)] : 1);
        after[i][j] += onward;
        if (const double share = before[i][j] * onward; share < 2)
          counts[edit] += share;  // else it overflowed
      });
    }
  }
}

void Aligner::align(Pair pair, Symbols& actions) const {
  const Index rows = std::ssize(pair.source), columns = std::ssize(pair.target);
  const std::int32_t deletion = Edits::substitution(end_);
  // The cheapest way from each cell to the end, and its first action: after another edit, and after a copy.
  std::vector<std::array<std::int32_t, 2>> firsts(std::size_t(rows * columns));
  std::vector<std::array<double, 2>> below(static_cast<std::size_t>(columns)), costs = below;
  for (Index i = rows; i-- > 0; std::swap(below, costs)) {
    const std::int32_t read = pair.source[std::size_t(i)];
    for (auto j = std::size_t(columns); j-- > 0;) {
      const bool can_move = i + 1 < rows, can_write = j + 1 < costs.size();
      costs[j] = can_move || can_write ? std::array{HUGE_VAL, HUGE_VAL} : std::array{0.0, gap};
      auto consider = [&](std::int32_t action, const std::array<double, 2>& rest) {
        const bool is_copy = action == Edits::copy;
        for (const bool follows_copy : {false, true}) {
          const double cost = costs_[place(read, action)] + rest[is_copy] + gap * (follows_copy && !is_copy);
          if (cost < costs[j][follows_copy] - tie)
            costs[j][follows_copy] = cost, firsts[std::size_t(i * columns) + j][follows_copy] = action;
        }
      };
      if (can_move && can_write) consider(replacement(read, pair.target[j]), below[j + 1]);
      if (can_move) consider(deletion, below[j]);
      if (can_write) consider(Edits::insertion(pair.target[j]), costs[j + 1]);
    }
  }
  std::int32_t action = deletion;
  for (Index cell = 0; cell + 1 < rows * columns;
       cell += Edits::moves(action) * columns + (action != deletion))
    action = actions.emplace_back(firsts[std::size_t(cell)][action == Edits::copy]);
  actions.push_back(Edits::insertion(end_));
}

}  // namespace seqsmith
