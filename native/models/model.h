// A model, from text to result. Every language's binding calls these, and only converts values.
#pragma once

#include <functional>

#include "io/fields.h"
#include "io/model_file.h"

namespace seqsmith {

// What offsets into a text count.
enum class Offsets { bytes, characters, utf16 };

// One call's settings, and its way back to the caller.
struct Call {
  Fields settings;
  // Takes the next results. They come a part at a time, so that the caller can keep its memory level.
  // Work with another kind of result delivers empty parts, at which Python looks for Ctrl-C.
  std::function<void(Json::Array)> deliver;
  std::function<double()> memory_limit;  // in bytes
  int threads = 1;
  Offsets offsets = Offsets::bytes;
  Index first_number = 1;  // of the inputs, in messages
  std::vector<std::string> warnings = {};

  std::string place(Index input) const { return sentence("input ", first_number + input); }
  [[noreturn]] void refuse_input(Index input, const Json& value, std::string_view wanted) const;
  std::string_view text_of(Index input, const Json& value) const;
  // The two items of an input that is to be scored.
  const Json::Array& pair_of(Index input, const Json& value) const;

  // Refuses work that cannot fit. Left to try, it would be killed without a word: Linux overcommits.
  void require_memory(double bytes, const std::function<std::string()>& what, std::string_view remedy,
                      std::string_view setting = {}) const;
};

// Immutable, so threads may share it. Each input gets one result; docs/embedding.md has their forms.
class Model {
 public:
  virtual ~Model() = default;

  const Json& info() const { return info_; }
  virtual void predict(const Json::Array& inputs, Call& call) const;
  virtual void score(const Json::Array& inputs, Call& call) const = 0;

 protected:
  // Checks the keys that every header has.
  void describe(const ModelFile& file, Json::Object architecture, const Json::Object& details);

  Json info_;
};

// Throws Error unless the header and the tensors make a model. The file may go once it returns.
std::shared_ptr<Model> open_model(const Kernels& kernels, const ModelFile& file);
// The same for a file's content, which may be a checkpoint's or come from anywhere.
std::shared_ptr<Model> load_model(const Kernels& kernels, std::string_view content);

// Inputs in one part. This keeps memory level and Ctrl-C prompt, and changes no result.
inline constexpr Index inputs_at_once = 1024;

// Of the text in a value.
double bytes_in(const Json& value);

// Calls work(first, end) for runs of the inputs, within both bounds. One larger than `most_size` is alone.
void in_parts(Index count, auto size_of, double most_size, Index most_count, auto work) {
  for (Index first = 0, end; first < count; first = end) {
    double size = size_of(first);
    for (end = first + 1; end < count && end - first < most_count && (size += size_of(end)) <= most_size;)
      ++end;
    work(first, end);
  }
}

double sigmoid(double logit);
double log_sigmoid(double logit);
// Finite, also of 0 and 1.
double log_odds(double probability);

Json score_of(Json::Array per_symbol);
Error not_finite();
std::uint64_t random_seed();

// Turns offsets in bytes, which must not fall from one call to the next, into the caller's unit.
class OffsetCounter {
 public:
  OffsetCounter(std::string_view text, Offsets unit) : text_(text), unit_(unit) {}
  std::size_t operator()(const char* place);

 private:
  std::string_view text_;
  Offsets unit_;
  std::size_t bytes_ = 0, units_ = 0;
};

}  // namespace seqsmith
