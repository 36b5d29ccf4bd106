// For libFuzzer: any bytes pass through the tokenisers, and through one of the models in the folder $MODELS.
#include <algorithm>
#include <filesystem>
#include <vector>

#include "text/normalisation.h"
#include "text/tokens.h"
#include "text/vocabulary.h"
#include "using.h"

namespace {

using namespace seqsmith;

auto& models = *new std::vector<seqsmith_model*>;  // never destroyed, so the models are no leak

void expect(bool condition, const char* what) {
  if (!condition) std::fputs(what, stderr), std::abort();
}

void check_text(const std::string& text) {
  const std::string composed = to_nfc(text), parts = to_nfd(text);
  expect(is_utf8(composed) && to_nfc(parts) == composed && to_nfd(composed) == parts,
         "the normal forms disagree");
  expect(is_utf8(to_lower(text)) && is_utf8(quote(text)), "a result is not UTF-8");
  expect(Json::parse(Json(text).canonical()).text() == text, "JSON changes a text");
  for (const Unit unit : {Unit::character, Unit::word, Unit::symbols}) {
    std::string joined;
    for (const std::string_view piece : split_pieces(unit, text)) joined += piece;
    expect(joined == text, "the pieces do not add up");
  }
  auto content = [&](auto split) {
    std::vector<Token> tokens;
    split(text, tokens);
    std::string joined;
    for (const Token& token : tokens) joined += token.text;
    return joined;
  };
  expect(content(split_words) == content(split_at_spaces) &&
             content(split_characters) == content(split_at_spaces),
         "a token is lost");
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(std::getenv("MODELS")), {});
  std::sort(paths.begin(), paths.end());
  for (const auto& path : paths) {
    seqsmith_model* model;
    if (seqsmith_load(path.c_str(), &model, nullptr) == SEQSMITH_OK) models.push_back(model);
  }
  expect(!models.empty(), "there is no model");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  if (!size) return 0;
  const seqsmith_model* model = models[static_cast<unsigned char>(data[0]) % models.size()];
  const std::string bytes(data + 1, size - 1), text = Utf8Decoder().add(bytes, true);
  check_text(text);
  use(model, text);
  // As JSON, which can also hold lone surrogates, and as a request's settings.
  seqsmith_value* reply;
  seqsmith_error error;
  const std::string list = "[\"" + bytes + "\"]";
  for (const char* method : {"predict", "score"}) {
    expect(seqsmith_call(model, method, list.c_str(), nullptr, &reply, &error) < SEQSMITH_CANCELLED,
           error.message);
    seqsmith_free(reply);
  }
  const seqsmith_options options{bytes.c_str(), 1, 1 << 28, nullptr, nullptr};
  expect(seqsmith_call(model, "predict", "[]", &options, &reply, &error) < SEQSMITH_CANCELLED, error.message);
  seqsmith_free(reply);
  return 0;
}
