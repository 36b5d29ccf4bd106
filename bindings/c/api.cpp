// The C API: it converts values, and turns exceptions into statuses.
#if defined(_WIN32)
#define SEQSMITH_API __declspec(dllexport)
#else
#define SEQSMITH_API __attribute__((visibility("default")))
#include <unistd.h>
#endif

#include <algorithm>
#include <cmath>
#include <cstring>

#include "files.h"
#include "include/seqsmith.h"
#include "kernels/dispatch.h"
#include "models/lm/generation.h"
#include "runtime/pause.h"

using namespace seqsmith;

struct seqsmith_model {
  std::shared_ptr<const Model> own;
};

namespace {

struct Cancelled {};

const Json& json_of(const seqsmith_value* value) {
  static const Json none;
  return value ? *reinterpret_cast<const Json*>(value) : none;
}

const seqsmith_value* value_of(const Json* json) { return reinterpret_cast<const seqsmith_value*>(json); }
seqsmith_value* new_value(Json json) { return reinterpret_cast<seqsmith_value*>(new Json(std::move(json))); }

void require(bool condition, std::string_view name) {
  if (!condition) throw Error(Fault::data, sentence("the argument `", name, "` is NULL"));
}

// Allocates nothing, so that it can report a lack of memory.
seqsmith_status report(seqsmith_error* error, seqsmith_status status, std::string_view message) noexcept {
  if (!error) return status;
  std::size_t size = 0;
  for (const auto [code, start, end] : Characters{message}) {
    if (size + end - start >= sizeof error->message) break;
    if (code == replacement || is_surrogate(code)) {  // a path need not be UTF-8
      error->message[size++] = '?';
    } else if (code != flag_mark) {
      size += message.copy(error->message + size, end - start, start);
    }
  }
  error->message[size] = '\0';
  return status;
}

// *out = make()
template <class Handle>
seqsmith_status guarded(Handle** out, seqsmith_error* error, auto make) noexcept {
  if (!out) return report(error, SEQSMITH_BAD_INPUT, "the place for the result is NULL");
  *out = nullptr;
  try {
    *out = make();
    return report(error, SEQSMITH_OK, "");
  } catch (const Error& failure) {
    constexpr seqsmith_status statuses[] = {SEQSMITH_BAD_INPUT, SEQSMITH_BAD_SETTING, SEQSMITH_BAD_MODEL,
                                            SEQSMITH_NEWER_FORMAT};
    return report(error, statuses[int(failure.fault)], failure.what());
  } catch (const Cancelled&) {
    return report(error, SEQSMITH_CANCELLED, "the call was cancelled");
  } catch (const std::bad_alloc&) {
    return report(error, SEQSMITH_NO_MEMORY, "there is not enough memory");
  } catch (const std::length_error&) {
    return report(error, SEQSMITH_NO_MEMORY, "the work is too large for this machine's memory");
  } catch (const std::exception& failure) {
    return report(error, SEQSMITH_INTERNAL_ERROR, failure.what());
  } catch (...) {
    return report(error, SEQSMITH_INTERNAL_ERROR, "a callback threw an exception");
  }
}

Json parsed(const char* text, Fault fault, std::string_view name) {
  try {
    return Json::parse(text);
  } catch (const std::invalid_argument& failure) {
    throw Error(fault, sentence("cannot read the ", name, ": ", failure.what()));
  }
}

std::string_view checked_text(const char* text, std::size_t size, std::string_view place) {
  require(text || !size, "text");
  const std::string_view view = size ? std::string_view(text, size) : "";
  if (!is_utf8(view)) throw Error(Fault::data, sentence(place, " is not UTF-8; convert it"));
  return view;
}

Json::Array texts_of(const char* const* texts, const size_t* sizes, size_t count) {
  require(texts || !count, "texts");
  Json::Array inputs;
  for (std::size_t i = 0; i < count; ++i) {
    require(texts[i] || sizes, "texts");
    inputs.emplace_back(
        checked_text(texts[i], sizes ? sizes[i] : std::strlen(texts[i]), sentence("input ", i + 1)));
  }
  return inputs;
}

double machine_memory() {
#if defined(__wasm32__)
  return 0x1p31;
#elif defined(_SC_PHYS_PAGES)
  return std::min(double(sysconf(_SC_PHYS_PAGES)) * double(sysconf(_SC_PAGESIZE)), double(PTRDIFF_MAX));
#else
  return double(PTRDIFF_MAX);
#endif
}

double memory_of(const Json& value) {
  double size = sizeof value + double(value.text().size());
  for (const Json& item : value.items()) size += memory_of(item);
  for (const auto& [name, member] : value.members()) size += sizeof name + memory_of(member);
  return size;
}

// One call into the core, under a caller's options.
class Request {
 public:
  explicit Request(const seqsmith_options* given)
      : options(given ? *given : seqsmith_options{}),
        call{{options.settings ? parsed(options.settings, Fault::setting, "settings") : Json(),
              Fault::setting},
             [this](Json::Array part) {
               for (const Json& result : part) size_ += memory_of(result);
               require_room(size_);
               std::ranges::move(part, std::back_inserter(results_));
               Pauses::offer();
             },
             [this] { return options.memory_limit ? double(options.memory_limit) : machine_memory(); },
             std::clamp(options.threads, 1, 1024)} {
    call.offsets = Offsets(call.settings.choice("offsets", {"bytes", "characters", "utf16"}, 0));
    if (!options.is_cancelled) return;
    auto check = [this] {
      if (options.is_cancelled(options.context)) throw Cancelled{};
    };
    check();
    pauses_.emplace(check);
  }

  seqsmith_value* reply() {
    for (std::string& warning : call.warnings) std::erase(warning, flag_mark);
    return new_value(
        Json::Object{{"results", std::move(results_)}, {"warnings", Json::array_of(call.warnings)}});
  }

  void require_room(double bytes) const {
    call.require_memory(bytes, [] { return "the reply"; }, "Ask for less in each call");
  }

  void warn(const std::vector<std::string>& more) {
    call.warnings.insert(call.warnings.end(), more.begin(), more.end());
  }

  const seqsmith_options options;
  Call call;

 private:
  Json::Array results_;
  double size_ = 0;
  std::optional<Pauses> pauses_;
};

std::shared_ptr<const LanguageModel> language_model(const seqsmith_model* model,
                                                    std::string_view remedy = {}) {
  require(model, "model");
  if (auto own = std::dynamic_pointer_cast<const LanguageModel>(model->own)) return own;
  throw Error(Fault::model, sentence("this needs a language model, and the model's task is ",
                                     model->own->info()["task"].text(), remedy));
}

void embed(const LanguageModel& model, const Json::Array& inputs, Request& request) {
  request.require_room(double(inputs.size()) * double(model.spec().shape.hidden + 1) *
                       (sizeof(Json) + sizeof(float)));
  Call& call = request.call;
  Buffer buffer;
  const Matrix<float> vectors = scratch_matrix(buffer, std::ssize(inputs), model.spec().shape.hidden);
  model.embed(inputs, call, vectors);
  for (Index row = 0; row < vectors.rows; ++row)
    call.deliver({Json::array_of(std::span(vectors[row], std::size_t(vectors.columns)))});
}

seqsmith_value* answer(const seqsmith_model* model, std::string_view method, const Json::Array& inputs,
                       const seqsmith_options* options) {
  require(model, "model");
  Request request(options);
  if (method == "predict") {
    model->own->predict(inputs, request.call);
  } else if (method == "score") {
    model->own->score(inputs, request.call);
  } else if (method == "embed") {
    embed(*language_model(model), inputs, request);
  } else {
    throw Error(Fault::setting,
                "there is no method " + quote(method) + "; choose among predict, score and embed");
  }
  return request.reply();
}

void advance(Generation& generation, Request& request) {
  Generation* const only = &generation;
  Generation::advance({&only, 1}, request.call.threads);
  request.call.deliver(generation.take_results());
  if (generation.is_done()) request.warn(generation.warnings());
}

}  // namespace

struct seqsmith_stream {
  std::optional<Generation> generation;  // none after an error
  seqsmith_options options;
  std::vector<std::string> warnings;  // of the prompt, until the first reply
};

size_t seqsmith_count(const seqsmith_value* value) {
  return json_of(value).items().size() + json_of(value).members().size();
}

const seqsmith_value* seqsmith_item(const seqsmith_value* list, size_t index) {
  return index < json_of(list).items().size() ? value_of(&json_of(list).items()[index]) : nullptr;
}

const char* seqsmith_name(const seqsmith_value* object, size_t index) {
  const Json::Object& members = json_of(object).members();
  return index < members.size() ? members[index].first.c_str() : nullptr;
}

const seqsmith_value* seqsmith_field(const seqsmith_value* object, const char* name) {
  return name ? value_of(json_of(object).find(name)) : nullptr;
}

const char* seqsmith_text(const seqsmith_value* value, size_t* size) {
  const std::string_view text = json_of(value).text();
  if (size) *size = text.size();
  return json_of(value).is(Json::Kind::text) ? text.data() : nullptr;
}

double seqsmith_number(const seqsmith_value* value) { return json_of(value).number(); }

seqsmith_value* seqsmith_to_json(const seqsmith_value* value) {
  seqsmith_value* text;
  guarded(&text, nullptr, [&] { return new_value(json_of(value).dump()); });
  return text;
}

void seqsmith_free(seqsmith_value* value) { delete reinterpret_cast<Json*>(value); }

seqsmith_status seqsmith_load(const char* path, seqsmith_model** model, seqsmith_error* error) {
  return guarded(model, error, [&] {
    require(path, "path");
    try {
      return new seqsmith_model{load_model(*supported_kernels().front(), read_model_file(path))};
    } catch (const Error& failure) {
      throw Error(failure.fault, sentence("cannot use ", path, " as a model: ", failure.what()));
    }
  });
}

seqsmith_status seqsmith_load_memory(const void* content, size_t size, seqsmith_model** model,
                                     seqsmith_error* error) {
  return guarded(model, error, [&] {
    require(content || !size, "content");
    try {
      return new seqsmith_model{
          load_model(*supported_kernels().front(), {static_cast<const char*>(content), size})};
    } catch (const Error& failure) {
      throw Error(failure.fault, sentence("cannot use the content as a model: ", failure.what()));
    }
  });
}

const seqsmith_value* seqsmith_info(const seqsmith_model* model) {
  return model ? value_of(&model->own->info()) : nullptr;
}

void seqsmith_close(seqsmith_model* model) { delete model; }

seqsmith_status seqsmith_predict(const seqsmith_model* model, const char* const* texts, const size_t* sizes,
                                 size_t count, const seqsmith_options* options, seqsmith_value** reply,
                                 seqsmith_error* error) {
  return guarded(reply, error,
                 [&] { return answer(model, "predict", texts_of(texts, sizes, count), options); });
}

seqsmith_status seqsmith_predict_image(const seqsmith_model* model, const uint8_t* pixels, size_t width,
                                       size_t height, const seqsmith_options* options, seqsmith_value** reply,
                                       seqsmith_error* error) {
  return guarded(reply, error, [&] {
    std::size_t size;
    if (__builtin_mul_overflow(width, height, &size)) throw std::bad_alloc();
    require(pixels || !size, "pixels");
    const Json grey(std::string(pixels, pixels + size), Json::Kind::bytes);
    return answer(model, "predict", {Json::Object{{"width", width}, {"height", height}, {"pixels", grey}}},
                  options);
  });
}

seqsmith_status seqsmith_score(const seqsmith_model* model, const char* const* texts, const size_t* sizes,
                               size_t count, const seqsmith_options* options, seqsmith_value** reply,
                               seqsmith_error* error) {
  return guarded(reply, error, [&] {
    language_model(model, "; give seqsmith_call its inputs with answers");
    return answer(model, "score", texts_of(texts, sizes, count), options);
  });
}

seqsmith_status seqsmith_call(const seqsmith_model* model, const char* method, const char* inputs,
                              const seqsmith_options* options, seqsmith_value** reply,
                              seqsmith_error* error) {
  return guarded(reply, error, [&] {
    require(method, "method");
    require(inputs, "inputs");
    const Json list = parsed(inputs, Fault::data, "inputs");
    if (!list.is(Json::Kind::array))
      throw Error(Fault::data, "the inputs must be a JSON list, not " + list.shown());
    return answer(model, method, list.items(), options);
  });
}

seqsmith_status seqsmith_generate(const seqsmith_model* model, const char* prompt, size_t size,
                                  const seqsmith_options* options, seqsmith_value** reply,
                                  seqsmith_error* error) {
  return guarded(reply, error, [&] {
    Request request(options);
    Generation generation(language_model(model), checked_text(prompt, size, "the prompt"), request.call,
                          Generation::Results::texts);
    while (!generation.is_done()) advance(generation, request);
    return request.reply();
  });
}

seqsmith_status seqsmith_open_stream(const seqsmith_model* model, const char* prompt, size_t size,
                                     const seqsmith_options* options, seqsmith_stream** stream,
                                     seqsmith_error* error) {
  return guarded(stream, error, [&] {
    Request request(options);
    auto own = std::make_unique<seqsmith_stream>();
    own->generation.emplace(language_model(model), checked_text(prompt, size, "the prompt"), request.call,
                            Generation::Results::pieces);
    own->options = request.options;
    own->options.settings = nullptr;
    own->warnings = request.call.warnings;
    return own.release();
  });
}

seqsmith_status seqsmith_next(seqsmith_stream* stream, seqsmith_value** reply, seqsmith_error* error) {
  const seqsmith_status status = guarded(reply, error, [&]() -> seqsmith_value* {
    require(stream, "stream");
    if (!stream->generation || stream->generation->is_done()) return nullptr;
    Request request(&stream->options);
    request.warn(std::exchange(stream->warnings, {}));
    advance(*stream->generation, request);
    return request.reply();
  });
  if (stream && status != SEQSMITH_OK) stream->generation.reset();
  return status;
}

void seqsmith_close_stream(seqsmith_stream* stream) { delete stream; }
