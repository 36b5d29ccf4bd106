#include "io/model_file.h"

#include <algorithm>
#include <cfloat>
#include <cstring>
#include <span>

#include "io/encodings.h"
#include "runtime/error.h"
#include "text/unicode.h"

namespace seqsmith {
namespace {

using Kind = Json::Kind;

constexpr std::uint64_t largest_index = 100'000'000;  // bytes; no reader of safetensors takes more
constexpr std::size_t most_axes = 32;

struct Type {
  std::string_view stored, name;
  std::size_t size;
};
constexpr Type types[] = {
    {"F32", "float32", 4},   {"I8", "int8", 1},     {"U8", "uint8", 1},    {"U16", "uint16", 2},
    {"U32", "uint32", 4},    {"U64", "uint64", 8},  {"I16", "int16", 2},   {"I32", "int32", 4},
    {"I64", "int64", 8},     {"F16", "float16", 2}, {"F64", "float64", 8}, {"BOOL", "bool", 1},
    {"C64", "complex64", 8},
};

void require(bool condition, std::string_view cause) {
  if (!condition)
    throw Error(Fault::model, sentence("it is cut short, damaged or not a safetensors file (", cause, ")"));
}

Json parse_object(std::string_view text) {
  try {
    const Json value = Json::parse(text);
    return value.is(Kind::object) ? value : Json();
  } catch (const std::invalid_argument&) {
    return {};
  }
}

// Sizes are kept to 64 bits until they are known to fit the file: WebAssembly's have 32.
std::uint64_t size_in(const Json& value) {
  require(value.is(Kind::whole) && 0 <= value.number() && value.number() < 1e15, "a size is not valid");
  return std::uint64_t(value.number());
}

Tensor tensor_in(const Json& entry, std::string_view data) {
  const Type* type = std::find_if(std::begin(types), std::end(types),
                                  [&](const Type& own) { return own.stored == entry["dtype"].text(); });
  const Json::Array &shape = entry["shape"].items(), &offsets = entry["data_offsets"].items();
  require(type != std::end(types) && entry["shape"].is(Kind::array) && shape.size() <= most_axes &&
              offsets.size() == 2,
          "a tensor's entry is not valid");
  Tensor tensor{std::string(type->name), {}, {}};
  double size = double(type->size);
  for (const Json& axis : shape) size *= double(tensor.shape.emplace_back(size_in(axis)));
  const std::uint64_t start = size_in(offsets[0]), end = size_in(offsets[1]);
  require(start <= end && end <= data.size(), "a tensor lies beyond its end");
  require(size == double(end - start), "a tensor's shape does not fit its size");
  tensor.bytes = data.substr(std::size_t(start), std::size_t(end - start));
  return tensor;
}

// Tensors that shared their bytes could make a small file take any amount of memory.
void require_end_to_end(const TensorMap& tensors, std::string_view data) {
  std::vector<std::pair<const char*, std::size_t>> places;
  for (const auto& [name, tensor] : tensors) places.emplace_back(tensor.bytes.data(), tensor.bytes.size());
  std::sort(places.begin(), places.end());
  const char* next = data.data();
  for (const auto& [start, size] : places) {
    require(start == next, "its tensors overlap, or leave a gap");
    next += size;
  }
  require(next == data.data() + data.size(), "bytes follow its last tensor");
}

Json without(const Json& object, std::string_view key) {
  Json::Object members = object.members();
  std::erase_if(members, [&](const auto& member) { return member.first == key; });
  return members;
}

bool fits_checksum(const ModelFile& file, const Json& checksum, int version) {
  Json::Object header = without(file.header, "format_version").members();
  header.emplace_back("format_version", version);
  std::uint32_t sum = crc32(Json(std::move(header)).canonical());
  for (const auto& [name, tensor] : file.tensors) sum = crc32(tensor.bytes, sum);
  return checksum.is_number() && checksum.number() == sum;
}

void check_version(const ModelFile& file, const Json& checksum) {
  const Json& version = file.header["format_version"];
  if (!version.is(Kind::whole) || version.number() < 1)
    throw Error(Fault::model, "it is damaged (it has no valid format version)");
  if (version.number() > latest_format_version) {
    // If the checksum fits one of our versions, it is the file's number that is damaged.
    bool is_ours = false;
    for (int own = 1; own <= latest_format_version; ++own) is_ours |= fits_checksum(file, checksum, own);
    if (!is_ours)
      throw Error(Fault::newer_format, sentence("its format version is ", version.shown(),
                                                ", and this Seqsmith reads up to version ",
                                                latest_format_version, "; install a newer Seqsmith"));
  } else if (checksum.is_null() || fits_checksum(file, checksum, int(version.number()))) {
    return;
  }
  throw Error(Fault::model, "it is damaged (its checksum does not match)");
}

// With no branch, so that it vectorises.
template <class T>
bool are_within(std::string_view bytes, T least, T most) {
  int outside = 0;
  for (const T value : std::span(reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)))
    outside |= !(value >= least) | !(value <= most);
  return !outside;
}

}  // namespace

bool Tensor::is_finite() const { return are_within(bytes, -FLT_MAX, FLT_MAX); }

ModelFile ModelFile::parse(std::string_view content) {
  require(may_begin(content), "it does not begin as one");
  std::uint64_t size = 0;
  std::memcpy(&size, content.data(), 8);
  require(size <= largest_index && size <= content.size() - 8, "its index lies beyond its end");
  const Json index = parse_object(content.substr(8, std::size_t(size)));
  require(!index.is_null(), "its index is not valid JSON");

  const std::string_view data = content.substr(8 + std::size_t(size));
  ModelFile file;
  for (const auto& [name, entry] : index.members()) {
    if (name == "__metadata__") continue;
    require(is_utf8(name) && file.tensors.emplace(name, tensor_in(entry, data)).second,
            "a name is not valid");
  }
  require_end_to_end(file.tensors, data);
  for (auto& [name, tensor] : file.tensors) {
    if (tensor.type.ends_with("t8") || reinterpret_cast<std::uintptr_t>(tensor.bytes.data()) % 4 == 0)
      continue;
    char* copy = file.copies.emplace_back(new char[tensor.bytes.size()]).get();
    tensor.bytes = {copy, tensor.bytes.copy(copy, tensor.bytes.size())};
  }

  const Json header = parse_object(index["__metadata__"]["seqsmith"].text());
  if (header.is_null()) throw Error(Fault::model, "it has no readable Seqsmith header");
  file.header = without(header, "checksum");
  check_version(file, header["checksum"]);
  return file;
}

void ModelFile::drop_training_state() {
  header = without(header, "training");
  std::erase_if(tensors, [](const auto& entry) { return entry.first.starts_with("training/"); });
}

void ModelFile::check_ranges() const {
  for (const auto& [name, tensor] : tensors) {
    auto refuse = [&own = name](std::string_view fault) {
      throw Error(Fault::model, sentence("its tensor ", quote(own), " holds numbers that are ", fault));
    };
    if (tensor.type == "int8" && !are_within<std::int8_t>(tensor.bytes, -127, 127))
      refuse("outside -127 to 127");
    if (tensor.type != "float32") continue;
    const bool is_scale = name.ends_with(scale_suffix);
    const float most = is_scale ? 1.001f * largest_weight / 127 : largest_weight;  // an export rounds
    if (are_within(tensor.bytes, is_scale ? 0 : -most, most)) continue;
    if (!tensor.is_finite()) refuse("not finite");
    refuse(is_scale ? "outside 0 to 7.88e+09" : "outside -1e+12 to 1e+12");
  }
}

}  // namespace seqsmith
