// Taggers, segmenters, classifiers and rankers.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>

#include "kernels/dispatch.h"
#include "models/classifier/model.h"
#include "models/ranker/model.h"
#include "models/segmenter/model.h"
#include "models/tagger/model.h"
#include "values.h"

namespace seqsmith::bindings {
namespace {

using Longs = Vector<const std::int64_t>;
using Texts = std::vector<Text>;
using Pairs = Grid<const std::int64_t>;

std::vector<std::string_view> views_of(const Texts& texts) { return {texts.begin(), texts.end()}; }

void encode(const EncoderModel& model, const Grid<const std::int32_t>& ids, const Longs& lengths,
            std::size_t head, const Grid<float>& out, int threads) {
  const Encoder& encoder = model.network();
  const EncoderShape& shape = encoder.shape();
  const auto rows = matrix(ids, "ids");
  const Index slots = rows.columns - (shape.vector_width > 0);
  require(0 < slots && slots <= Encoder::most_slots, "ids", "has the wrong shape");
  indexes(rows.column_range(0, slots), "ids", shape.features);
  indexes(rows.column_range(slots, rows.columns - slots), "ids", shape.vectors);
  require(head < encoder.heads().size(), "head", "is out of range");
  encoder.encode({thread_count(threads)}, rows, lengths_of(lengths, rows.rows), encoder.heads()[head],
                 matrix(out, "out", encoder.pools() ? Index(lengths.size()) : rows.rows, shape.head_outputs));
}

// `engine` has the method `encode`, as above.
template <class Kind>
Kind with_engine(Kind model, nb::object engine) {
  model.use_engine(
      [own = hold(std::move(engine))](auto ids, auto lengths, std::size_t head, Matrix<float> out) {
        const nb::gil_scoped_acquire gil;
        const nb::object results = to_array(out);
        own->attr("encode")(to_array(ids), to_array(lengths), head, results, 1);
        copy_from(results, out);
      });
  return model;
}

using Paths = std::pair<std::vector<std::int32_t>, std::vector<float>>;

std::optional<Paths> decode(const Crf& crf, const Grid<const float>& scores, const Longs& lengths,
                            int threads) {
  const auto rows = matrix(scores, "scores", any, crf.tags());
  Paths paths{std::vector<std::int32_t>(std::size_t(rows.rows)), std::vector<float>(std::size_t(rows.rows))};
  const bool found = crf.decode({thread_count(threads)}, rows, lengths_of(lengths, rows.rows),
                                paths.first.data(), paths.second.data());
  return found ? std::optional(std::move(paths)) : std::nullopt;
}

void create_terms(Terms* place, const Longs& keys, const Vector<const float>& weights, const Longs& lengths) {
  const Index size = Index(keys.size());
  new (place) Terms(vector(keys, "keys"), vector(weights, "weights", size), lengths_of(lengths, size));
}

void overlaps(const Terms& queries, const Terms& candidates, const Pairs& pairs, float usual_length,
              const Grid<float>& out) {
  const auto rows = matrix(pairs, "pairs", any, 2);
  indexes(rows.column_range(0, 1), "pairs", queries.texts());
  indexes(rows.column_range(1, 1), "pairs", candidates.texts());
  const auto results = matrix(out, "out", rows.rows, Terms::overlap_count);
  require(usual_length > 0, "usual_length", "must be above 0");
  for (Index row = 0; row < rows.rows; ++row)
    queries.overlaps(rows[row][0], candidates, rows[row][1], usual_length, results[row]);
}

std::shared_ptr<Ranker::Candidates> index(const Ranker& ranker, const nb::list& entries, Call& call) {
  std::shared_ptr<Ranker::Candidates> candidates;
  run_call(entries, call, nullptr, [&](const Json::Array& given) {
    candidates = std::make_shared<Ranker::Candidates>(ranker.index(given, call));
  });
  return candidates;
}

// For each query's best hits: the entry or -1, the three similarities, and the network's logit.
nb::object evidence(const Ranker& ranker, const Ranker::Candidates& candidates, const Texts& queries,
                    std::size_t count, bool uses_questions, int threads) {
  require(0 < count && count <= 1024, "count", "is out of range");
  std::vector<float> values(queries.size() * count * 5, -1);
  {
    const nb::gil_scoped_release released;
    parallel_ranges({thread_count(threads)}, std::ssize(queries), 1, [&](Index first, Index end) {
      for (auto query = std::size_t(first); query < std::size_t(end); ++query) {
        float* next = &values[query * count * 5];
        for (const Ranker::Hit& hit : ranker.top(candidates, queries[query], Index(count), uses_questions, 1))
          next = std::ranges::copy(std::array{float(hit.entry), hit.question_similarity, hit.question_meaning,
                                              hit.answer_similarity, hit.logit},
                                   next)
                     .out;
      }
    });
  }
  return to_array(std::move(values), {queries.size(), count, 5});
}

// For each query, the `count` texts that share most with it, in no order; -1 where there are fewer.
nb::object nearest_texts(const Texts& texts, const Texts& queries, std::size_t count, int threads) {
  require(0 < count && count <= 1024, "count", "is out of range");
  std::vector<std::int32_t> found(queries.size() * count, -1);
  {
    const nb::gil_scoped_release released;
    const WordIndex words(std::make_shared<TextTokenizer>(true, Json::Array{}), views_of(texts), texts.size(),
                          [] {});
    parallel_ranges({thread_count(threads)}, std::ssize(queries), 1, [&](Index first, Index end) {
      WordIndex::Query query;
      std::vector<float> similarities;
      for (auto number = std::size_t(first); number < std::size_t(end); ++number) {
        words.read(queries[number], query);
        words.estimate(query, similarities);
        std::ranges::copy(highest(similarities, count), &found[number * count]);
      }
    });
  }
  return to_array(std::move(found), {queries.size(), count});
}

nb::list search(const Ranker& ranker, const Ranker::Candidates& candidates, const nb::list& queries,
                Call& call, const Form* form) {
  return run_call(queries, call, form,
                  [&](const Json::Array& given) { ranker.search(candidates, given, call); });
}

nb::tuple as_arrays(WordPieces::Windows windows) {
  return nb::make_tuple(to_array(std::move(windows.ids)), to_array(std::move(windows.lengths)),
                        to_array(std::move(windows.places)));
}

nb::tuple windows_of_tokens(const WordPieces& pieces, const std::vector<Texts>& sentences) {
  Tokens tokens;
  for (const Texts& sentence : sentences) {
    for (const std::string_view token : sentence) tokens.all.push_back({token});
    tokens.end_text();
  }
  return as_arrays(pieces.of_tokens(tokens));
}

}  // namespace

void bind_labelling(nb::module_& module) {
  using namespace nb::literals;

  nb::class_<EncoderModel, Model>(module, "EncoderModel")
      .def("encode", encode, "ids"_array, "lengths"_array, "head"_a, "out"_array, "threads"_a, WithoutGil())
      .def("embed", [](const EncoderModel& own, const Texts& texts, int threads) {
        require(own.pretrained(), "the model", "has no pretrained encoder");
        return to_array(own.embed(views_of(texts), thread_count(threads)).view());
      });
  nb::class_<ChainModel, EncoderModel> chain(module, "ChainModel");
  chain.def("scores", [](const ChainModel& own, const nb::list& sentences, int threads) {
    return to_array(own.scores(to_json(sentences).items(), thread_count(threads)).view());
  });
  bind_answering(chain, "tag", &ChainModel::tag);
  nb::class_<Tagger, ChainModel>(module, "Tagger").def("with_engine", with_engine<Tagger>);
  nb::class_<Segmenter, ChainModel>(module, "Segmenter")
      .def("with_engine", with_engine<Segmenter>)
      .def("with_dictionary", [](const Segmenter& own, const nb::list& words) {
        return own.with_dictionary(to_json(words).items());
      });
  nb::class_<Classifier, EncoderModel>(module, "Classifier")
      .def("with_engine", with_engine<Classifier>)
      .def("network_logits",
           [](const Classifier& own, const Texts& texts, int threads) {
             return to_array(own.network_logits(views_of(texts), thread_count(threads)).view());
           })
      .def("ngram_scores", [](const Classifier& own, const Texts& texts, int threads) {
        require(bool(own.ngrams()), "the model", "has no n-grams");
        std::vector<float> familiarities;
        Scores scores = own.ngram_scores(views_of(texts), thread_count(threads), familiarities);
        return nb::make_tuple(to_array(scores.view()), to_array(std::move(familiarities)));
      });
  nb::class_<Ranker::Candidates>(module, "Candidates")
      .def("encodings", [](const Ranker::Candidates& own) { return to_array(own.encoded.vectors.view()); })
      .def("entries", [](const Ranker::Candidates& own) { return to_python(own.entries); });
  module.def("nearest_texts", nearest_texts);
  nb::class_<Ranker, EncoderModel> ranker(module, "Ranker");
  ranker.def("with_engine", with_engine<Ranker>)
      .def("index", index)
      .def("search", search)
      .def("evidence", evidence)
      .def("stored",
           [](const Ranker& own) { return std::const_pointer_cast<Ranker::Candidates>(own.stored()); });
  bind_answering(ranker, "logits", &Ranker::logits);

  nb::class_<WordPieces>(module, "WordPieces")
      .def("__init__",
           [](WordPieces* place, const nb::dict& stored) {
             new (place) WordPieces({to_json(stored), Fault::model});
           })
      .def("of_texts",
           [](const WordPieces& own, const Texts& texts) { return as_arrays(own.of_texts(views_of(texts))); })
      .def("of_tokens", windows_of_tokens);
  module.attr("PIECES_IN_TOKEN") = WordPieces::most_in_token;

  nb::class_<Crf>(module, "Crf")
      .def(
          "__init__",
          [](Crf* place, const Grid<const float>& transitions) {
            new (place) Crf(active_kernels(), matrix(transitions, "transitions"));
          },
          "transitions"_array)
      .def("decode", decode, "scores"_array, "lengths"_array, "threads"_a, WithoutGil());
  module.attr("OVERLAPS") = Terms::overlap_count;
  nb::class_<Terms>(module, "Terms")
      .def("__init__", create_terms, "keys"_array, "weights"_array, "lengths"_array)
      .def("overlaps", overlaps, "candidates"_a, "pairs"_array, "usual_length"_a, "out"_array, WithoutGil());
}

}  // namespace seqsmith::bindings
