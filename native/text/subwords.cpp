#include "text/subwords.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "runtime/pause.h"
#include "text/unicode.h"

namespace seqsmith {
namespace {

// SentencePiece writes a space as U+2581, and so cannot tell the two apart. We spell that character in bytes.
constexpr std::string_view space_mark = "\xe2\x96\x81";

// The numbers of sentencepiece_model.proto.
enum ModelField { piece_field = 1, trainer_field = 2, normaliser_field = 3 };
enum PieceField { text_field = 1, score_field = 2, type_field = 3 };
enum TrainerField { model_type_field = 3, byte_fallback_field = 35 };
enum NormaliserField {
  rules_field = 2,
  adds_space_field = 3,
  drops_spaces_field = 4,
  marks_spaces_field = 5
};
enum PieceType { learnt_piece = 1, unknown_piece = 2, byte_piece = 6 };
constexpr std::uint64_t bpe_type = 2;

void require(bool condition, const char* fault = "the subword model cannot be read") {
  if (!condition) throw std::invalid_argument(fault);
}

std::uint64_t take_varint(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    require(!bytes.empty() && shift < 64);
    const auto byte = static_cast<unsigned char>(bytes[0]);
    bytes.remove_prefix(1);
    value |= std::uint64_t(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
}

// Calls visit(field's number, its value if that is a varint, its bytes if not).
template <class Visit>
void for_each_field(std::string_view message, Visit visit) {
  while (!message.empty()) {
    const std::uint64_t tag = take_varint(message), form = tag & 7;
    require(form <= 2 || form == 5);
    const std::uint64_t value = form == 0 ? take_varint(message) : 0;
    const std::uint64_t size = form == 0 ? 0 : form == 1 ? 8 : form == 5 ? 4 : take_varint(message);
    require(size <= message.size());
    visit(tag >> 3, value, message.substr(0, std::size_t(size)));
    message.remove_prefix(std::size_t(size));
  }
}

}  // namespace

Subwords::Subwords(std::string_view model) {
  bool is_bpe = false, has_bytes = false, has_rules = false, adds_space = true, drops_spaces = true,
       marks_spaces = true;
  for_each_field(model, [&](std::uint64_t part, std::uint64_t, std::string_view content) {
    if (part == piece_field) return add_piece(content);
    if (part != trainer_field && part != normaliser_field) return;
    for_each_field(content, [&](std::uint64_t field, std::uint64_t value, std::string_view bytes) {
      if (part == trainer_field) {
        if (field == model_type_field) is_bpe = value == bpe_type;
        if (field == byte_fallback_field) has_bytes = value;
        return;
      }
      if (field == rules_field) has_rules = !bytes.empty();
      if (field == adds_space_field) adds_space = value;
      if (field == drops_spaces_field) drops_spaces = value;
      if (field == marks_spaces_field) marks_spaces = value;
    });
  });
  require(has_bytes && std::count(byte_ids_.begin(), byte_ids_.end(), 0) == 0,
          "the subword model has no byte fallback");
  require(is_bpe && marks_spaces && !has_rules && !adds_space && !drops_spaces,
          "the subword model changes or loses text");
}

void Subwords::add_piece(std::string_view record) {
  std::string text;
  float score = 0;
  std::uint64_t type = learnt_piece;
  for_each_field(record, [&](std::uint64_t field, std::uint64_t value, std::string_view bytes) {
    if (field == text_field) text = bytes;
    if (field == score_field && bytes.size() == sizeof score) std::memcpy(&score, bytes.data(), sizeof score);
    if (field == type_field) type = value;
  });
  const auto id = std::int32_t(pieces_.size());
  require(!text.empty() && is_utf8(text) && std::isfinite(score) && (type == unknown_piece) == (id == 0));
  Piece& piece = pieces_.emplace_back(Piece{text, "", score});
  if (type == byte_piece) {
    unsigned char value = 0;
    require(text.size() == 6 && text.starts_with("<0x") && text.ends_with('>') &&
            std::from_chars(&text[3], &text[5], value, 16).ptr == &text[5] && byte_ids_[value] == 0);
    byte_ids_[value] = id;
    piece.spelling.assign(1, char(value));
    if (value == '\n') piece.symbol = piece.spelling;
  } else if (type != unknown_piece) {
    require(type == learnt_piece && text.find_first_of(" \n") == text.npos);
    for (const auto [code, start, end] : Characters{text})
      append(piece.spelling, code == U'\u2581' ? ' ' : code);
    piece.symbol = piece.spelling;
    require(std::exchange(ids_[piece.spelling], id) == StringMap::missing);
    spans_words_ |= piece.spelling.find(' ', piece.spelling.find_first_not_of(' ')) != text.npos;
  }
}

// Joins neighbours into the piece of the highest score, the leftmost among equals, for as long as any is
// left.
struct Subwords::Merger {
  struct Part {
    std::size_t before, end;  // each lies at its first byte's place; one that was merged away ends at 0
  };
  struct Merge {
    float score;
    std::size_t start, middle, end;
    bool operator<(const Merge& other) const {
      return score != other.score ? score < other.score : start > other.start;
    }
  };

  const Subwords& model;
  std::vector<std::int32_t>& ids;
  std::vector<Part> parts = {};
  std::vector<Merge> heap = {};

  void propose(std::string_view text, std::size_t middle) {
    if (middle == 0 || middle == text.size()) return;
    const std::size_t start = parts[middle].before, end = parts[middle].end;
    const std::int32_t id = model.ids_.find(text.substr(start, end - start));
    if (id == StringMap::missing) return;
    heap.push_back({model.pieces_[std::size_t(id)].score, start, middle, end});
    std::push_heap(heap.begin(), heap.end());
  }

  void spell(std::string_view bytes) {
    for (const char byte : bytes) ids.push_back(model.byte_ids_[static_cast<unsigned char>(byte)]);
  }

  void encode(std::string_view text) {
    parts.resize(text.size() + 1);
    for (const auto [code, start, end] : Characters{text}) {
      parts[start].end = end;
      parts[end].before = start;
      propose(text, start);
    }
    while (!heap.empty()) {
      if (heap.size() % 4096 == 0) Pauses::offer();
      std::pop_heap(heap.begin(), heap.end());
      const auto [score, start, middle, end] = heap.back();
      heap.pop_back();
      if (parts[start].end != middle || parts[middle].end != end) continue;  // a side has changed since
      parts[start].end = end;
      parts[middle].end = 0;
      parts[end].before = start;
      propose(text, start);
      propose(text, end);
    }
    for (std::size_t start = 0; start < text.size(); start = parts[start].end) {
      const std::string_view piece = text.substr(start, parts[start].end - start);
      const std::int32_t id = model.ids_.find(piece);
      id != StringMap::missing ? ids.push_back(id) : spell(piece == " " ? space_mark : piece);
    }
  }
};

void Subwords::encode(std::string_view text, std::vector<std::int32_t>& ids) const {
  // No merge crosses these cuts, and short stretches keep the heap small. No piece spells the mark itself.
  Merger merger{*this, ids};
  std::size_t start = 0;
  for (std::size_t end = 1; end <= text.size(); ++end) {
    const bool is_word_end = end < text.size() && text[end] == ' ' && text[end - 1] != ' ' && !spans_words_;
    if (!is_word_end && end < text.size() && text[end] != '\n') continue;
    merger.encode(text.substr(start, end - start));
    start = end;
  }
}

}  // namespace seqsmith
