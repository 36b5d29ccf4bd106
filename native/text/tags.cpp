#include "text/tags.h"

namespace seqsmith {
namespace {

bool is_open(const Tag& tag) { return tag.role == 'B' || tag.role == 'I'; }
bool is_inner(const Tag& tag) { return tag.role == 'I' || tag.role == 'E'; }

}  // namespace

bool continues(const Tag& first, const Tag& second) {
  return is_open(first) && is_inner(second) && first.label == second.label;
}

Tag::Tag(std::string_view name) : role('S'), label(name) {
  constexpr std::string_view letters = "BIMELSU", roles = "BIIEESS";
  if (name == "O") {
    role = 'O';
    label = "";
  } else if (const std::size_t found = name.empty() ? letters.npos : letters.find(name[0]);
             found != letters.npos) {
    role = roles[found];
    label.remove_prefix(name.size() > 1 && (name[1] == '-' || name[1] == '_') ? 2 : 1);
  }
}

bool may_follow(Scheme scheme, const Tag& first, const Tag& second) {
  if (scheme == Scheme::plain) return true;
  if (scheme == Scheme::bioes) return continues(first, second) || (!is_open(first) && !is_inner(second));
  return second.role != (scheme == Scheme::bio ? 'I' : 'B') ||
         (is_open(first) && first.label == second.label);
}

std::vector<Chunk> chunks(std::span<const Tag> tags) {
  std::vector<Chunk> found;
  for (std::size_t place = 0; place < tags.size(); ++place) {
    if (place && continues(tags[place - 1], tags[place])) {
      ++found.back().end;
    } else if (tags[place].role != 'O') {
      found.push_back({tags[place].label, place, place + 1});
    }
  }
  return found;
}

}  // namespace seqsmith
