// The one table of tasks.
#include "models/classifier/model.h"
#include "models/lm/model.h"
#include "models/ranker/model.h"
#include "models/segmenter/model.h"
#include "models/seq2seq/model.h"
#include "models/tagger/model.h"

namespace seqsmith {
namespace {

template <class Task>
std::shared_ptr<Model> open(const ModelFile& file, const Tensors& tensors) {
  return std::make_shared<Task>(file, tensors);
}

constexpr std::pair<std::string_view, decltype(&open<Tagger>)> tasks[] = {
    {"lm", open<LanguageModel>},    {"seq2seq", open<Seq2SeqModel>},  {"tagger", open<Tagger>},
    {"segmenter", open<Segmenter>}, {"classifier", open<Classifier>}, {"ranker", open<Ranker>},
};

}  // namespace

std::shared_ptr<Model> open_model(const Kernels& kernels, const ModelFile& file) {
  const Json& task = file.header["task"];
  for (const auto& [name, open_task] : tasks) {
    if (name != task.text()) continue;
    const Tensors tensors(kernels, file.tensors);
    std::shared_ptr<Model> model = open_task(file, tensors);
    tensors.finish();
    return model;
  }
  if (task.text() == "custom")
    throw Error(Fault::model, "it holds the weights of a custom task, which only its own code can run");
  throw Error(Fault::model, "this Seqsmith does not know its task, " + task.shown());
}

std::shared_ptr<Model> load_model(const Kernels& kernels, std::string_view content) {
  ModelFile file = ModelFile::parse(content);
  file.drop_training_state();
  file.check_ranges();
  return open_model(kernels, file);
}

}  // namespace seqsmith
