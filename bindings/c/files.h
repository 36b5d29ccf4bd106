// Finds and reads a model file.
#pragma once

#include <string>

namespace seqsmith {

// The content of a model file, or of a run folder's model. Throws Error with the cause.
std::string read_model_file(const std::string& location);

}  // namespace seqsmith
