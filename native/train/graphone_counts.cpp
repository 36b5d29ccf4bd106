#include "train/graphone_counts.h"

#include <numeric>
#include <utility>

#include "io/varint.h"

namespace seqsmith {
namespace {

using Places = std::span<std::uint32_t>;  // where each occurrence of an n-gram begins

constexpr double discounts[] = {0, 0.8, 1.2, 1.5};  // of a count of 1, 2, and more

// Calls visit(run) for each run of places with the same key.
void for_each_run(Places places, auto key, auto visit) {
  for (auto first = places.begin(), end = first; first != places.end(); first = end) {
    while (end != places.end() && key(*end) == key(*first)) ++end;
    visit(Places(first, end));
  }
}

// The commonest first, so that most take one byte. Writes their list.
std::vector<std::uint32_t> numbered(std::span<const Graphones::Graphone> paths, std::string& bytes) {
  std::map<Graphones::Graphone, std::uint32_t> numbers;
  for (const auto& graphone : paths) ++numbers[graphone];
  std::vector<std::pair<Graphones::Graphone, std::uint32_t>> counted(numbers.begin(), numbers.end());
  std::ranges::stable_sort(counted, std::greater{}, [](const auto& own) { return own.second; });
  put_varint(bytes, counted.size());
  for (std::uint32_t token = 0; const auto& [graphone, count] : counted) {
    put_varint(bytes, std::size_t(graphone.first));
    put_varint(bytes, std::size_t(graphone.second));
    numbers[graphone] = token++;
  }
  std::vector<std::uint32_t> tokens;
  for (const auto& graphone : paths) tokens.push_back(numbers[graphone]);
  tokens.push_back(numbers[Graphones::start]);
  return tokens;
}

}  // namespace

std::string count_graphones(std::span<const Graphones::Graphone> paths, std::span<const std::int32_t> owners,
                            Index order) {
  std::string bytes;
  const std::vector<std::uint32_t> tokens = numbered(paths, bytes);
  const std::uint32_t start = tokens.back();
  std::vector<std::uint32_t> all(paths.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<const std::uint32_t*> last_seen(*std::ranges::max_element(tokens) + 1);

  // Breadth first. A context's places are sorted by the next token, which parts them among its children.
  std::vector<Places> contexts{all};
  for (Index length = 0; !contexts.empty(); ++length) {
    auto next = [&](std::uint32_t place) { return tokens[place + std::size_t(length)]; };
    std::ranges::fill(last_seen, nullptr);
    // Kneser and Ney count what came before an n-gram, unless nothing longer can speak for it.
    auto count_of = [&](Places run) {
      if (length + 1 == order || tokens[run[0]] == start) return std::ssize(run);
      return std::ranges::count_if(run, [&](std::uint32_t place) {
        return std::exchange(last_seen[tokens[place - 1]], run.data()) != run.data();
      });
    };
    std::vector<Places> longer;
    for (const Places context : contexts) {
      std::vector<std::pair<Places, Index>> kept;
      Index total = 0;
      if (length < order) {
        std::ranges::sort(context, {}, next);
        for_each_run(context, next, [&](Places run) {
          if (length && next(run[0]) == start) return;
          const Index count = next(run[0]) == start ? 1 : count_of(run);
          total += count;
          auto is_anothers = [&](std::uint32_t place) { return owners[place] != owners[run[0]]; };
          if (!length || std::ranges::any_of(run, is_anothers)) kept.emplace_back(run, count);
        });
      }
      put_varint(bytes, kept.size());
      for (std::uint32_t before = 0; const auto& [run, count] : kept) {
        put_varint(bytes, next(run[0]) - before);
        before = next(run[0]);
        const double share = (double(count) - discounts[std::min<Index>(count, 3)]) / double(total);
        // Rounded down, so that the shares stay below 1.
        bytes += char(int(std::min(std::ceil(-std::log(share) / Graphones::step), 255.0)));
        longer.push_back(run);
      }
    }
    contexts = std::move(longer);
  }
  return bytes;
}

}  // namespace seqsmith
