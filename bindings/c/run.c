/* seqsmith-run MODEL [SETTINGS]: answers each line of its input, as `seqsmith predict --json` does or, for a
 * language model, `seqsmith score --json`. SETTINGS is a JSON object, such as '{"n_best": 3}'. */
#include <seqsmith.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void quit(int status, const char* message) {
  fprintf(stderr, "seqsmith-run: %s\n", message);
  exit(status);
}

static void* grown(void* memory, size_t size) {
  if (!(memory = realloc(memory, size))) quit(1, "there is not enough memory");
  return memory;
}

/* Without its line end, and without the byte order mark that Windows puts before the first. */
static int read_line(char** line, size_t* size, size_t* room, int is_first) {
  int byte;
  for (*size = 0; (byte = getchar()) != EOF && byte != '\n';) {
    if (*size == *room) *line = grown(*line, *room = 2 * *room + 256);
    (*line)[(*size)++] = (char)byte;
    if (is_first && *size == 3 && memcmp(*line, "\xef\xbb\xbf", 3) == 0) *size = 0;
  }
  const int has_line = byte != EOF || *size > 0;
  while (*size > 0 && (*line)[*size - 1] == '\r') --*size;
  if (is_first && *size > 0 && memchr(*line, '\r', *size))
    quit(2, "the lines seem to end at CR; convert them to LF");
  return has_line;
}

/* The library counts offsets in bytes, and the command that this one mirrors in characters. */
static char* with_character_offsets(const char* settings) {
  settings += strspn(settings, " \t\r\n");
  if (*settings++ != '{') quit(2, "the settings must be a JSON object, such as '{\"n_best\": 3}'");
  const size_t size = strlen(settings) + 32;
  const int is_empty = settings[strspn(settings, " \t\r\n")] == '}';
  char* both = grown(NULL, size);
  snprintf(both, size, "{\"offsets\": \"characters\"%s%s", is_empty ? "" : ",", settings);
  return both;
}

int main(int count, char** arguments) {
  if (count < 2 || count > 3 || arguments[1][0] == '-')
    quit(2, "usage: seqsmith-run MODEL ['{\"setting\": value}'] < lines");
  seqsmith_model* model;
  seqsmith_error error;
  if (seqsmith_load(arguments[1], &model, &error)) quit(2, error.message);
  const int scores = strcmp(seqsmith_text(seqsmith_field(seqsmith_info(model), "task"), NULL), "lm") == 0;
  char *settings = with_character_offsets(count > 2 ? arguments[2] : "{}"), *line = NULL;
  const seqsmith_options options = {.settings = settings};

  for (size_t number = 1, size, room = 0; read_line(&line, &size, &room, number == 1); ++number) {
    const char* text = line;
    seqsmith_value* reply;
    const seqsmith_status status =
        (scores ? seqsmith_score : seqsmith_predict)(model, &text, &size, 1, &options, &reply, &error);
    if (status) {
      fprintf(stderr, "seqsmith-run: line %zu: %s\n", number, error.message);
      exit(status < SEQSMITH_CANCELLED ? 2 : 1);
    }
    const seqsmith_value* warnings = seqsmith_field(reply, "warnings");
    for (size_t i = 0; i < seqsmith_count(warnings); ++i)
      fprintf(stderr, "warning: line %zu: %s\n", number, seqsmith_text(seqsmith_item(warnings, i), NULL));
    seqsmith_value* json = seqsmith_to_json(seqsmith_item(seqsmith_field(reply, "results"), 0));
    if (!json) quit(1, "there is not enough memory");
    if (puts(seqsmith_text(json, NULL)) == EOF || fflush(stdout)) quit(1, "cannot write the results");
    seqsmith_free(json);
    seqsmith_free(reply);
  }
  if (ferror(stdin)) quit(1, "cannot read the input");
  free(line);
  free(settings);
  seqsmith_close(model);
  return 0;
}
