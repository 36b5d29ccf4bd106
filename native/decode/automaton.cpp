#include "decode/automaton.h"

#include <algorithm>
#include <limits>
#include <map>
#include <stdexcept>
#include <unordered_map>

#include "runtime/pause.h"

namespace seqsmith {
namespace {

// Patterns may come from strangers. These bound the memory and the time that one can cost.
constexpr std::size_t most_states = 1 << 16, most_cells = 1 << 21, most_edges = 1 << 20, most_walks = 1 << 25;

void require_small(bool is_small) {
  if (!is_small) throw std::length_error("the automaton is too large");
}

// A node of Aho and Corasick's automaton: the longest end of the text that begins a stop string.
struct StopNode {
  std::string text;
  std::vector<std::int32_t> next;  // by class
  std::size_t found = 0;           // the length of the longest stop string that ends here
};

std::vector<StopNode> stop_nodes(const std::vector<std::string>& stops, const std::uint8_t* classes,
                                 std::size_t columns) {
  const std::vector<std::int32_t> to_root(columns);
  std::vector<StopNode> nodes{{"", to_root}};
  for (const std::string& stop : stops) {
    std::int32_t node = 0;
    for (const char byte : stop) {
      const std::size_t column = classes[std::uint8_t(byte)];
      if (!nodes[node].next[column]) {
        nodes[node].next[column] = std::int32_t(nodes.size());
        nodes.push_back({nodes[node].text + byte, to_root});
      }
      node = nodes[node].next[column];
    }
    nodes[node].found = stop.size();
  }
  std::vector<std::pair<std::int32_t, std::int32_t>> queue{{0, 0}};  // a node, and its longest proper suffix
  for (std::size_t i = 0; i < queue.size(); ++i) {
    const auto [node, suffix] = queue[i];
    nodes[node].found = std::max(nodes[node].found, nodes[suffix].found);
    for (std::size_t column = 0; column < columns; ++column) {
      const std::int32_t fallback = node ? nodes[suffix].next[column] : 0;
      std::int32_t& next = nodes[node].next[column];
      if (next) {
        queue.emplace_back(next, fallback);
      } else {
        next = fallback;
      }
    }
  }
  return nodes;
}

}  // namespace

Automaton::Automaton(std::vector<std::string> spellings, const Pattern& pattern,
                     const std::vector<std::string>& stops)
    : spellings_(std::move(spellings)),
      has_pattern_(pattern.next != Pattern::anything().next || !pattern.accepting[0]) {
  combine(pattern, stops);
  group_symbols();
  measure_distances();
}

// A state pairs the held bytes with the pattern's state before them: the pattern reads a byte only once it
// is known not to be part of a stop string.
void Automaton::combine(const Pattern& pattern, const std::vector<std::string>& stops) {
  bool in_stops[256] = {};
  for (const std::string& stop : stops) {
    for (const char byte : stop) in_stops[std::uint8_t(byte)] = true;
  }
  std::map<std::int32_t, std::size_t> column_of;
  std::string examples;
  for (int byte = 0; byte < 256; ++byte) {
    const auto [entry, is_new] =
        column_of.emplace(in_stops[byte] ? ~byte : pattern.classes[byte], examples.size());
    if (is_new) examples += char(byte);
    classes_[byte] = std::uint8_t(entry->second);
  }
  columns_ = examples.size();

  const std::size_t width = pattern.next.size() / pattern.accepting.size();
  std::size_t work = 0;
  auto read = [&](std::int32_t state, std::string_view text) {
    require_small((work += text.size()) <= most_walks);
    for (std::size_t i = 0; i < text.size() && state != dead; ++i)
      state = pattern.next[state * width + pattern.classes[std::uint8_t(text[i])]];
    return state;
  };
  auto accepts = [&](std::int32_t state) { return state != dead && pattern.accepting[state]; };

  const std::vector<StopNode> nodes = stop_nodes(stops, classes_, columns_);
  std::vector<std::pair<std::int32_t, std::int32_t>> pairs{{0, 0}};
  std::unordered_map<std::size_t, std::int32_t> numbers{{0, 0}};
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    Pauses::offer();
    require_small(pairs.size() <= most_states && pairs.size() * columns_ <= most_cells);
    const auto [before, node] = pairs[i];
    std::string text = nodes[node].text;
    states_.push_back({std::int32_t(text.size()), accepts(read(before, text)) ? 0 : unreachable});
    text += ' ';
    for (std::size_t column = 0; column < columns_; ++column) {
      text.back() = examples[column];
      const std::int32_t next_node = nodes[node].next[column];
      const std::size_t found = nodes[next_node].found, kept = found ? found : nodes[next_node].text.size();
      const std::int32_t state = read(before, {text.data(), text.size() - kept});
      if (found || state == dead) {
        next_.push_back(accepts(state) ? dead - std::int32_t(found) : dead);
        continue;
      }
      const auto [entry, is_new] =
          numbers.try_emplace(state * nodes.size() + next_node, std::int32_t(pairs.size()));
      if (is_new) pairs.emplace_back(state, next_node);
      next_.push_back(entry->second);
    }
  }
  next_.shrink_to_fit();
}

void Automaton::group_symbols() {
  std::unordered_map<std::string, std::int32_t> groups;
  for (std::string columns : spellings_) {
    for (char& byte : columns) byte = char(classes_[std::uint8_t(byte)]);
    const auto [entry, is_new] = groups.try_emplace(std::move(columns), std::int32_t(delegates_.size()));
    if (is_new) delegates_.push_back(std::int32_t(group_of_.size()));
    group_of_.push_back(entry->second);
  }
}

void Automaton::measure_distances() {
  struct Edge {
    std::int32_t from, symbol;
  };
  // Only the states that whole symbols lead to are visited. The last entry of each list is for `stopped`.
  const std::int32_t end = std::int32_t(states_.size());
  std::vector<std::vector<Edge>> into(states_.size() + 1);
  std::vector<std::int32_t> queue{0};
  for (std::size_t i = 0, edges = 0; i < queue.size(); ++i) {
    Pauses::offer();
    require_small(queue.size() * delegates_.size() <= most_walks && edges <= most_edges);
    for (const std::int32_t symbol : delegates_) {
      const std::int32_t to = after(queue[i], symbol).state;
      if (to == dead) continue;
      std::vector<Edge>& known = into[to == stopped ? end : to];
      if (known.empty() && to > 0) queue.push_back(to);
      if (!known.empty() && known.back().from == queue[i]) continue;
      known.push_back({queue[i], symbol});
      ++edges;
    }
  }

  std::erase_if(queue, [&](std::int32_t state) { return states_[state].distance > 0; });
  queue.push_back(end);
  for (std::size_t i = 0; i < queue.size(); ++i) {
    const std::int32_t to = queue[i], steps = 1 + (to == end ? 0 : states_[to].distance);
    for (const auto [from, symbol] : into[to]) {
      State& state = states_[from];
      state.closed = false;
      if (state.distance != unreachable) continue;
      state.distance = steps;
      state.way_out = symbol;
      queue.push_back(from);
    }
  }
}

std::size_t Automaton::bytes() const {
  return sizeof(std::int32_t) * (next_.size() + group_of_.size() + delegates_.size()) +
         sizeof(State) * states_.size() + sizeof(std::string) * spellings_.size();
}

Automaton::Place Automaton::after(std::int32_t state, Index symbol) const {
  const std::string_view text = spelling(symbol);
  if (text.empty()) return {dead};
  for (std::size_t i = 0; i < text.size(); ++i) {
    state = next_[state * columns_ + classes_[std::uint8_t(text[i])]];
    if (state == dead) break;
    if (state < dead) return {stopped, dead - state + std::int32_t(text.size() - 1 - i)};
  }
  return {state};
}

std::int32_t Automaton::distance(std::int32_t state) const {
  return state == dead ? unreachable : state == stopped ? 0 : states_[state].distance;
}

void Automaton::mask(std::int32_t state, Index remaining, std::span<float> scores) const {
  thread_local std::vector<float> ceilings;
  ceilings.resize(delegates_.size());
  constexpr float infinity = std::numeric_limits<float>::infinity();
  remaining = std::min<Index>(remaining, unreachable - 1);
  for (std::size_t group = 0; group < delegates_.size(); ++group)
    ceilings[group] = distance(after(state, delegates_[group]).state) <= remaining ? infinity : -infinity;
  for (std::size_t id = 0; id < scores.size(); ++id)
    scores[id] = std::min(ceilings[group_of_[id]], scores[id]);
}

}  // namespace seqsmith
