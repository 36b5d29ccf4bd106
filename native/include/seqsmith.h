/* Runs Seqsmith models from C, or from any language that calls C. See docs/embedding.md.
 *
 * Text is UTF-8, and offsets count its bytes. The library has no global state and needs no setting up. No
 * function throws or aborts, and each takes NULL for a handle: as an error, or as nothing to free.
 */
#ifndef SEQSMITH_H
#define SEQSMITH_H

#include <stddef.h>
#include <stdint.h>

#ifndef SEQSMITH_API
#define SEQSMITH_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum seqsmith_status {
  SEQSMITH_OK = 0,
  SEQSMITH_BAD_INPUT = 1,
  SEQSMITH_BAD_SETTING = 2,
  SEQSMITH_BAD_MODEL = 3,    /* missing, damaged, or of another task than the call needs */
  SEQSMITH_NEWER_FORMAT = 4, /* the model needs a later release */
  SEQSMITH_CANCELLED = 5,
  SEQSMITH_NO_MEMORY = 6,
  SEQSMITH_INTERNAL_ERROR = 7
} seqsmith_status;

/* The caller's own, and optional. A call that fails names the cause here, and sets its result to NULL. */
typedef struct seqsmith_error {
  char message[512];
} seqsmith_error;

/* ---- Values: every result is a tree, as `seqsmith predict --json` prints it ---- */

typedef struct seqsmith_value seqsmith_value;

/* Asked for what is not there, these give NULL or 0, so calls can be chained. What they return lives as long
 * as the tree. A truth is the number 0 or 1. A text ends in a NUL, and `size` is optional. */
SEQSMITH_API size_t seqsmith_count(const seqsmith_value* list_or_object);
SEQSMITH_API const seqsmith_value* seqsmith_item(const seqsmith_value* list, size_t index);
SEQSMITH_API const char* seqsmith_name(const seqsmith_value* object, size_t index);
SEQSMITH_API const seqsmith_value* seqsmith_field(const seqsmith_value* object, const char* name);
SEQSMITH_API const char* seqsmith_text(const seqsmith_value* value, size_t* size);
SEQSMITH_API double seqsmith_number(const seqsmith_value* value);

/* A text that holds the value as JSON, with null for an infinity. NULL if there is no memory for it. */
SEQSMITH_API seqsmith_value* seqsmith_to_json(const seqsmith_value* value);
/* Frees a value that is not const: a reply, or the result of seqsmith_to_json. */
SEQSMITH_API void seqsmith_free(seqsmith_value* value);

/* ---- Models: immutable, so any number of threads may share one ---- */

typedef struct seqsmith_model seqsmith_model;

/* From a model file, a checkpoint or a run folder. */
SEQSMITH_API seqsmith_status seqsmith_load(const char* path, seqsmith_model** model, seqsmith_error* error);
/* From a file's content, which the model does not keep. */
SEQSMITH_API seqsmith_status seqsmith_load_memory(const void* content, size_t size, seqsmith_model** model,
                                                  seqsmith_error* error);
/* Its `task`, its sizes, its labels and so on. It lives as long as the model. */
SEQSMITH_API const seqsmith_value* seqsmith_info(const seqsmith_model* model);
/* No call may be running on it. Its replies and streams stay valid. */
SEQSMITH_API void seqsmith_close(seqsmith_model* model);

/* ---- Calls: each gives a reply, {"results": [one for each input], "warnings": [texts]} ---- */

/* NULL, or a field of 0, means the default. It will not grow: new options become settings. */
typedef struct seqsmith_options {
  const char* settings; /* a JSON object, such as {"beam": 3} */
  int threads;          /* that this call may use; 1 by default */
  /* A search or a reply that needs more bytes is refused, unless it is under 32 MiB. By default, the
   * machine's memory. */
  size_t memory_limit;
  /* Is called often, mostly every few milliseconds, on the caller's thread. Anything but 0 ends the call. */
  int (*is_cancelled)(void* context);
  void* context;
} seqsmith_options;

/* For every task but a language model. `sizes` is NULL if the texts end in a NUL. */
SEQSMITH_API seqsmith_status seqsmith_predict(const seqsmith_model* model, const char* const* texts,
                                              const size_t* sizes, size_t count,
                                              const seqsmith_options* options, seqsmith_value** reply,
                                              seqsmith_error* error);
/* For a model of images: one of any size, with a byte of grey for each pixel, row by row. */
SEQSMITH_API seqsmith_status seqsmith_predict_image(const seqsmith_model* model, const uint8_t* pixels,
                                                    size_t width, size_t height,
                                                    const seqsmith_options* options, seqsmith_value** reply,
                                                    seqsmith_error* error);
/* A language model's log-probability of each text. */
SEQSMITH_API seqsmith_status seqsmith_score(const seqsmith_model* model, const char* const* texts,
                                            const size_t* sizes, size_t count,
                                            const seqsmith_options* options, seqsmith_value** reply,
                                            seqsmith_error* error);
/* "predict", "score" or "embed", for a JSON list of inputs: texts, lists of tokens, or inputs with answers.
 */
SEQSMITH_API seqsmith_status seqsmith_call(const seqsmith_model* model, const char* method,
                                           const char* inputs, const seqsmith_options* options,
                                           seqsmith_value** reply, seqsmith_error* error);
/* A language model's continuations of the prompt's `size` bytes: one, or as many as the setting `count`. */
SEQSMITH_API seqsmith_status seqsmith_generate(const seqsmith_model* model, const char* prompt, size_t size,
                                               const seqsmith_options* options, seqsmith_value** reply,
                                               seqsmith_error* error);

/* ---- Streams: the texts of seqsmith_generate, as they are written. One thread at a time may use each. ----
 */

typedef struct seqsmith_stream seqsmith_stream;

/* The stream keeps `is_cancelled` and `context` until it is closed. */
SEQSMITH_API seqsmith_status seqsmith_open_stream(const seqsmith_model* model, const char* prompt,
                                                  size_t size, const seqsmith_options* options,
                                                  seqsmith_stream** stream, seqsmith_error* error);
/* Works for a few milliseconds. Each result is a piece, with the `index` of its text and more of that `text`.
 * After the last piece, or after an error, the reply is NULL. */
SEQSMITH_API seqsmith_status seqsmith_next(seqsmith_stream* stream, seqsmith_value** reply,
                                           seqsmith_error* error);
/* At any point: nothing is written between calls of seqsmith_next. */
SEQSMITH_API void seqsmith_close_stream(seqsmith_stream* stream);

#ifdef __cplusplus
}
#endif

#endif
