// Tag schemes, and the entities that tags mark.
#pragma once

#include <span>

#include "io/fields.h"

namespace seqsmith {

enum class Scheme { plain, iob1, bio, bioes };
inline Scheme scheme_in(Fields& stored) {
  return Scheme(stored.choice("scheme", {"plain", "iob1", "bio", "bioes"}));
}

// A tag of no scheme is an entity on its own. BMES and BILOU are BIOES in other letters.
struct Tag {
  explicit Tag(std::string_view name);

  char role;  // B, I, E, S or O
  std::string_view label;
};

// Whether the two lie in one entity.
bool continues(const Tag& first, const Tag& second);
// A sentence's start and end count as O.
bool may_follow(Scheme scheme, const Tag& first, const Tag& second);

struct Chunk {
  std::string_view label;
  std::size_t start, end;  // in tokens
};

// As conlleval reads them, in any scheme: a tag that cannot go on with an entity begins one.
std::vector<Chunk> chunks(std::span<const Tag> tags);

}  // namespace seqsmith
