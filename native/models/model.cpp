#include "models/model.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "text/unicode.h"

namespace seqsmith {
namespace {

using Kind = Json::Kind;

constexpr double surely_there = 32 << 20;  // bytes that are not worth asking the system about

std::string amount(double bytes) {
  if (bytes < 1e10) return sentence(std::llround(bytes / 1e6), " MB");
  const long long tenths = std::llround(std::min(bytes / 1e8, 1e18));
  return sentence(tenths / 10, ".", tenths % 10, " GB");
}

bool is_metric(const Json::Object::value_type& member) {
  const Json& value = member.second;
  return value.is(Kind::number) || (value.is(Kind::whole) && std::abs(value.number()) < 0x1p63);
}

}  // namespace

void Call::refuse_input(Index input, const Json& value, std::string_view wanted) const {
  throw Error(Fault::data, sentence(place(input), " is ", value.shown(), "; give ", wanted));
}

std::string_view Call::text_of(Index input, const Json& value) const {
  if (!value.is(Kind::text)) refuse_input(input, value, "strings");
  return value.text();
}

const Json::Array& Call::pair_of(Index input, const Json& value) const {
  if (value.items().size() != 2) refuse_input(input, value, "a list of (input, answer) pairs");
  return value.items();
}

void Call::require_memory(double bytes, const std::function<std::string()>& what, std::string_view remedy,
                          std::string_view setting) const {
  if (bytes <= surely_there || bytes <= memory_limit()) return;
  const std::string needed = amount(bytes), there = amount(memory_limit());
  throw Error(setting.empty() ? Fault::data : Fault::setting,
              sentence(what(), " needs ", needed == there ? "over " : "about ", needed,
                       " of memory, and this process can have ", there, ". ", remedy),
              setting);
}

void Model::predict(const Json::Array&, Call&) const {
  throw Error(Fault::model, "a language model does not predict; call generate or score");
}

void Model::describe(const ModelFile& file, Json::Object architecture, const Json::Object& details) {
  const Json& header = file.header;
  if (header["normalisation"].text() != "NFC")
    throw Error(Fault::model,
                "this Seqsmith does not know its normalisation, " + header["normalisation"].shown());
  const Json metrics = header.find("metrics") ? header["metrics"] : Json::Object{};
  if (!metrics.is(Kind::object) || !std::ranges::all_of(metrics.members(), is_metric))
    throw Error(Fault::model, "its metrics are malformed");

  std::size_t parameters = 0;
  bool is_int8 = false;
  for (const auto& [name, tensor] : file.tensors) {
    is_int8 |= tensor.type == "int8";
    if (tensor.type == "int8") parameters += tensor.bytes.size();
    if (tensor.type == "float32" && !name.ends_with(scale_suffix)) parameters += tensor.bytes.size() / 4;
  }
  Json::Object info = std::move(architecture);
  info.insert(info.begin(), {{"task", header["task"]}, {"format_version", header["format_version"]}});
  info.insert(info.end(), {{"parameters", parameters}, {"weights", is_int8 ? "int8" : "fp32"}});
  info.insert(info.end(), details.begin(), details.end());
  info.emplace_back("metrics", metrics);
  info_ = std::move(info);
}

double bytes_in(const Json& value) {
  double size = double(value.text().size());
  for (const Json& item : value.items()) size += 1 + bytes_in(item);
  for (const auto& [name, member] : value.members()) size += bytes_in(member);
  return size;
}

double sigmoid(double logit) { return logit == -HUGE_VAL ? 0 : 1 / (1 + std::exp(std::min(-logit, 700.0))); }

double log_sigmoid(double logit) {
  return 0 - (std::max(-logit, 0.0) + std::log1p(std::exp(-std::abs(logit))));
}

double log_odds(double probability) {
  const double own = std::clamp(probability, 1e-30, 1 - 1e-6);
  return std::log(own) - std::log1p(-own);
}

Json score_of(Json::Array per_symbol) {
  double total = 0;
  for (const Json& part : per_symbol) total += part.number();
  Json::Object score{{"logprob", total}};
  score.emplace_back("per_symbol", std::move(per_symbol));
  return score;
}

Error not_finite() {
  return {Fault::model, "the model's scores are not finite; train it again, at a lower --rate"};
}

std::uint64_t random_seed() {
  std::random_device source;
  return std::uint64_t(source()) << 32 | source();
}

std::size_t OffsetCounter::operator()(const char* place) {
  const auto offset = std::size_t(place - text_.data());
  if (unit_ == Offsets::bytes) return offset;
  for (; bytes_ < offset; ++bytes_) {
    const bool is_pair = unit_ == Offsets::utf16 && static_cast<unsigned char>(text_[bytes_]) >= 0xf0;
    units_ += !is_continuation(text_[bytes_]) + is_pair;
  }
  return units_;
}

}  // namespace seqsmith
