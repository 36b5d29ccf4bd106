// The model file: one safetensors file whose metadata holds a JSON header. See docs/formats.md.
#pragma once

#include <map>

#include "io/json.h"

namespace seqsmith {

inline constexpr int latest_format_version = 4;
// No training that works comes near this. Below it, no sum in a language model of any size can overflow fp32.
inline constexpr float largest_weight = 1e12f;
inline constexpr std::string_view scale_suffix = ".scale";

struct Tensor {
  std::string type;  // as NumPy names it
  std::vector<std::uint64_t> shape;
  std::string_view bytes;  // aligned for any type that a built-in task has

  bool is_finite() const;  // of float32
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

// Its tensors are views of memory that the caller keeps alive.
struct ModelFile {
  Json header;
  TensorMap tensors;
  std::vector<std::unique_ptr<char[]>> copies = {};  // of the tensors that did not lie aligned

  // Throws Error unless the content is whole and of a known version. The header loses its checksum.
  static ModelFile parse(std::string_view content);
  // Whether these first 9 bytes can begin one. It spares reading a large file that was named by mistake.
  static bool may_begin(std::string_view start) { return start.size() > 8 && start[8] == '{'; }

  void drop_training_state();
  // Throws Error for weights, or their int8 parts, that no training or export gives.
  void check_ranges() const;
};

}  // namespace seqsmith
