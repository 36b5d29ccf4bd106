// Puts a model of any task through the C API.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

#include "include/seqsmith.h"

// All its replies and errors, as one text. Any other failure than the caller's or the model's aborts.
inline std::string use(const seqsmith_model* model, std::string_view text, int threads = 1) {
  std::string all;
  seqsmith_value* reply;
  seqsmith_error error;
  auto record = [&](seqsmith_status status) {
    if (status >= SEQSMITH_CANCELLED) std::fputs(error.message, stderr), std::abort();
    seqsmith_value* json = seqsmith_to_json(reply);
    all += status ? error.message : seqsmith_text(json, nullptr);
    seqsmith_free(json);
    seqsmith_free(reply);
  };
  auto with = [&, options = seqsmith_options{nullptr, threads, 1 << 28, nullptr, nullptr}](
                  const char* settings) mutable {
    options.settings = settings;
    return &options;
  };
  const char* texts[] = {text.data(), "the cat\tcaf\xc3\xa9 \xe5\x8c\x97\xe4\xba\xac"};
  const std::size_t sizes[] = {text.size(), std::string_view(texts[1]).size()};
  const seqsmith_value* info = seqsmith_info(model);
  const std::string_view task = seqsmith_text(seqsmith_field(info, "task"), nullptr);
  if (task == "lm") {
    record(seqsmith_score(model, texts, sizes, 2, with(nullptr), &reply, &error));
    record(seqsmith_call(model, "embed", R"(["a", ""])", with(nullptr), &reply, &error));
    const char* settings =
        R"({"length": 6, "count": 2, "seed": 1, "stop": "e ", "novel": ["a b"], "novel_span": 2})";
    record(seqsmith_generate(model, text.data(), text.size(), with(settings), &reply, &error));
  } else if (task != "seq2seq") {
    record(seqsmith_predict(model, texts, sizes, 2, with(nullptr), &reply, &error));
  } else {
    const seqsmith_options* options =
        with(R"({"max_length": 4, "beam": 2, "n_best": 2, "alignments": true})");
    const auto* pixels = reinterpret_cast<const std::uint8_t*>(text.data());
    const std::size_t height = text.size() / 3 + 1;
    record(seqsmith_field(info, "image_height")
               ? seqsmith_predict_image(model, pixels, text.size() / height, height, options, &reply, &error)
               : seqsmith_predict(model, texts, sizes, 2, options, &reply, &error));
  }
  const char* answers = R"([["a b", "a"], ["a b", ["O", "O"]], ["a b", ["a", "b"]], ["a\tb", true]])";
  record(seqsmith_call(model, "score", answers, with(nullptr), &reply, &error));
  return all;
}
