#include "files.h"

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "io/model_file.h"
#include "runtime/error.h"

namespace seqsmith {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(std::error_code cause = {errno, std::generic_category()}) {
  throw Error(Fault::model, cause.message());
}

std::string read_file(const fs::path& path) {
  std::error_code failure;
  const std::uintmax_t size = fs::file_size(path, failure);
  if (failure) fail(failure);
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.string().c_str(), "rb"), close);
  if (!file) fail();
  std::string content;
  auto read_up_to = [&](std::size_t end) {
    const std::size_t start = content.size();
    content.resize(std::max(start, end));
    content.resize(start + std::fread(content.data() + start, 1, content.size() - start, file.get()));
    if (std::ferror(file.get())) fail();
  };
  read_up_to(9);
  if (ModelFile::may_begin(content)) read_up_to(std::size_t(size));
  return content;
}

}  // namespace

std::string read_model_file(const std::string& location) {
  const fs::path path(std::u8string(location.begin(), location.end()));
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return read_file(path);
  if (!fs::exists(path / "model.safetensors", ignored))
    throw Error(Fault::model, "the folder holds no model.safetensors");
  std::string content = read_file(path / "model.safetensors");
  if (fs::exists(path / "previous.safetensors", ignored) &&
      ModelFile::parse(content).header.find("unfinished"))
    throw Error(
        Fault::model,
        "its run has not finished; name its previous.safetensors, or the unfinished model.safetensors");
  return content;
}

}  // namespace seqsmith
