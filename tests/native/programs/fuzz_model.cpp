// For libFuzzer: any bytes are a model that works, or an error.
#include <cstring>

#include "using.h"

namespace {

void try_loading(std::string_view content) {
  seqsmith_model* model;
  seqsmith_error error;
  const seqsmith_status status = seqsmith_load_memory(content.data(), content.size(), &model, &error);
  if (status == SEQSMITH_OK) use(model, "Abc d\xc3\xa9 12");
  if (status != SEQSMITH_OK && status != SEQSMITH_BAD_MODEL && status != SEQSMITH_NEWER_FORMAT)
    std::fputs(error.message, stderr), std::abort();
  seqsmith_close(model);
}

}  // namespace

// Few changes to a header would keep the length that stands before it. So an input may mark the header's end
// with a line break instead.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string_view given(data, size);
  const std::uint64_t end = given.find('\n');
  if (!given.starts_with('{') || end == given.npos) return try_loading(given), 0;
  std::string content(reinterpret_cast<const char*>(&end), sizeof end);
  try_loading(content.append(given.substr(0, end)).append(given.substr(end + 1)));
  return 0;
}
