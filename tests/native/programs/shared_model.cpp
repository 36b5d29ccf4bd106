// shared_model MODEL...: several threads use each model at once, and must all get what one thread does.
#include <future>
#include <vector>

#include "using.h"

int main(int count, char** paths) {
  constexpr std::string_view text = "The cat\tsat on 12 mats, \xe6\x88\x91\xe7\x88\xb1";
  for (int number = 1; number < count; ++number) {
    seqsmith_model* model;
    seqsmith_error error;
    if (seqsmith_load(paths[number], &model, &error)) return std::fputs(error.message, stderr), 1;
    // The threads go first, so that they meet whatever is made on first use.
    std::vector<std::future<std::string>> answers;
    for (const int threads : {1, 1, 2, 3})
      answers.push_back(std::async(std::launch::async, use, model, text, threads));
    const std::string alone = use(model, text);
    for (auto& answer : answers) {
      if (answer.get() != alone) return std::fprintf(stderr, "%s: the threads disagree\n", paths[number]), 1;
    }
    seqsmith_close(model);
    std::puts(paths[number]);
  }
}
