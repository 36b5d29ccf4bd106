// A classifier's n-grams: training them, and looking them up for an ONNX graph.
#include "models/classifier/model.h"
#include "train/ngram_svm.h"
#include "values.h"

namespace seqsmith::bindings {
namespace {

using Texts = std::vector<Text>;

void create_svm(NgramSvm* place, Index labels, const Classifier* parent, std::vector<std::int32_t> columns) {
  require(labels > 0, "labels", "must be above 0");
  if (parent) {
    require(parent->ngrams() && std::ssize(columns) == labels, "parent", "does not fit");
    for (const std::int32_t column : columns)
      require(column < std::ssize(parent->ngrams()->bias), "columns", "are out of range");
  }
  new (place) NgramSvm(labels, {parent ? parent->ngrams() : nullptr, std::move(columns)});
}

void add_texts(NgramSvm& svm, const TextTokenizer& tokenizer, const Texts& texts,
               const Grid<const std::uint8_t>& truths, const Vector<const float>& weights) {
  const auto rows = matrix(truths, "truths", std::ssize(texts), svm.labels());
  const auto own_weights = vector(weights, "weights", rows.rows);
  require(!svm.has_chosen(), "the n-grams", "have been chosen");
  for (std::size_t row = 0; row < texts.size(); ++row) {
    Tokens tokens;
    tokenizer.add(texts[row], tokens);
    svm.add(tokens.all, rows[Index(row)], own_weights[row]);
  }
}

// The header's `ngrams`, and the tensors.
nb::tuple result_of(const NgramSvm& svm) {
  require(svm.has_chosen(), "the n-grams", "have not been chosen");
  NgramSvm::Result found = svm.result();
  const std::size_t rows = found.keys.size();
  nb::dict header, tensors;
  header["unknown_word"] = found.unknown_word;
  header["unknown_run"] = found.unknown_run;
  tensors["ngrams.keys"] = to_array(std::move(found.keys));
  tensors["ngrams.squares"] = to_array(std::move(found.squares));
  tensors["ngrams.weight"] = to_array(std::move(found.weights), {rows, std::size_t(svm.labels())});
  tensors["ngrams.bias"] = to_array(std::move(found.bias));
  return nb::make_tuple(header, tensors);
}

nb::tuple look_up(const NgramIndex& index, const TextTokenizer& tokenizer, const Text& text) {
  Tokens tokens;
  tokenizer.add(text, tokens);
  NgramIndex::Bag bag;
  index.look_up(tokens.all, bag);
  return nb::make_tuple(to_array(std::move(bag.rows)), to_array(std::move(bag.factors)), bag.familiarity);
}

}  // namespace

void bind_ngrams(nb::module_& module) {
  using namespace nb::literals;

  nb::class_<NgramSvm>(module, "NgramSvm")
      .def("__init__", create_svm, "labels"_a, "parent"_a.none(), "columns"_a)
      .def("add", add_texts, WithoutGil())
      .def(
          "choose",
          [](NgramSvm& svm, Index most, Index min_count) {
            require(most >= 0 && min_count >= 1 && !svm.has_chosen(), "the choice", "is not valid");
            svm.choose(most, min_count);
          },
          WithoutGil())
      .def(
          "solve",
          [](NgramSvm& svm, float cost, int passes, int threads) {
            svm.solve({thread_count(threads)}, cost, passes);
          },
          WithoutGil())
      .def("result", result_of);
  nb::class_<NgramIndex>(module, "NgramIndex")
      .def("__init__",
           [](NgramIndex* place, const nb::dict& stored, std::vector<Key> keys, std::vector<float> squares) {
             new (place) NgramIndex({to_json(stored), Fault::model}, std::move(keys), std::move(squares));
           })
      .def("look_up", look_up);
}

}  // namespace seqsmith::bindings
