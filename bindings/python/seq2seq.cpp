// Sequence-to-sequence models, with their own network or one that a Python object computes.
#include <nanobind/stl/tuple.h>

#include "models/seq2seq/model.h"
#include "models/seq2seq/pixels.h"
#include "text/normalisation.h"
#include "values.h"

namespace seqsmith::bindings {
namespace {

// Ids [symbols] or pixels [columns, height], the length of each source, and the ids of its condition.
nb::tuple to_arrays(const Sources& sources, Index height) {
  std::vector<std::int64_t> lengths;
  for (Index source = 0; source < sources.count(); ++source) lengths.push_back(sources.length(source));
  return nb::make_tuple(
      height ? to_array(sources.pixels, {std::size_t(sources.starts.back()), std::size_t(height)})
             : to_array(sources.ids),
      to_array(std::move(lengths)), sources.conditions);
}

// Of function(step, parents, symbols) -> logits.
class PythonScorer : public Scorer {
 public:
  PythonScorer(nb::object function, Index symbols)
      : function_(hold(std::move(function))), symbols_(symbols) {}

  Matrix<float> advance(Index step, const Symbols& parents, const Symbols& symbols) override {
    const nb::gil_scoped_acquire gil;
    const Matrix<float> logits = scratch_matrix(logits_, std::ssize(parents), symbols_);
    copy_from((*function_)(step, parents, symbols), logits);
    return logits;
  }

 private:
  Held function_;
  Index symbols_;
  Buffer logits_;
};

// Of open(group) -> a scorer's function.
class PythonReading : public Reading {
 public:
  PythonReading(nb::object open, Index sources, Index symbols)
      : open_(hold(std::move(open))), sources_(sources), symbols_(symbols) {}

  Index sources() const override { return sources_; }
  std::unique_ptr<Scorer> open(std::span<const Index> group) const override {
    const nb::gil_scoped_acquire gil;
    return std::make_unique<PythonScorer>((*open_)(std::vector(group.begin(), group.end())), symbols_);
  }

 private:
  Held open_;
  Index sources_, symbols_;
};

// Of an object with the method read(sources, lengths, conditions) -> a reading's function.
class PythonEngine : public Seq2SeqEngine {
 public:
  PythonEngine(nb::object engine, const Seq2SeqSpec& spec)
      : engine_(hold(std::move(engine))),
        height_(spec.architecture.image_height),
        symbols_(spec.target.vocabulary.size() * (spec.edits ? 2 : 1)) {}

  std::unique_ptr<Reading> read(const Sources& sources) const override {
    const nb::gil_scoped_acquire gil;
    return std::make_unique<PythonReading>(engine_->attr("read")(*to_arrays(sources, height_)),
                                           sources.count(), symbols_);
  }

 private:
  Held engine_;
  Index height_, symbols_;
};

Seq2SeqModel with_engine(Seq2SeqModel model, nb::object engine) {
  model.use_engine(std::make_shared<PythonEngine>(std::move(engine), model.spec()));
  return model;
}

// The arrays, and how many sources were cut. An empty image gets one blank position.
nb::tuple encode(const Seq2SeqSpec& spec, const nb::list& inputs, const Call& call) {
  const Index height = spec.architecture.image_height;
  const std::string blank(std::size_t(ImageEncoder::position_width * height), 0);
  Sources sources;
  Index cut = 0;
  for (const nb::handle input : inputs) {
    Source source = spec.source_of(to_json(input), {}, call, sources.count());
    if (source.read.empty()) source.read = blank;
    cut += spec.add_source(source, sources);
  }
  return nb::make_tuple(to_arrays(sources, height), cut);
}

// Each entry is a word, its condition, an output and its weight.
Seq2SeqModel with_entries(const Seq2SeqModel& model,
                          const std::vector<std::tuple<Text, Symbols, Text, double>>& given) {
  std::vector<Lexicon::Entry> entries;
  for (const auto& [word, condition, output, weight] : given) {
    require(0 < weight && weight <= 1, "a weight", "must be above 0, and at most 1");
    entries.push_back({one_line(word), Lexicon::condition_of(condition), one_line(output), weight});
  }
  return model.with_entries(std::move(entries));
}

nb::object restore(const Seq2SeqSpec& spec, const Symbols& ids, nb::handle input,
                   Alignment::Attention attention, const Call& call) {
  require(spec.source.has_value(), "the model", "reads images");
  const Source source = spec.source_of(to_json(input), {}, call, 0);
  const std::size_t least =
      std::clamp<std::size_t>(spec.source->pieces(source.read).size(), 1, Side::most_symbols);
  require(attention.size() == ids.size() &&
              std::ranges::all_of(attention, [&](const auto& row) { return row.size() >= least; }),
          "attention", "has the wrong shape");
  Alignment alignment(&*spec.source, source.read, spec.target,
                      indexes(std::span(ids), "ids", spec.target.vocabulary.size()), std::move(attention));
  return to_str(spec.restore(source, ids, alignment, true));
}

nb::object normalise_grey(const Grid<const float>& grey, Index height) {
  const Matrix<const float> rows = matrix(grey, "grey");
  require(rows.rows > 0 && rows.columns > 0 && 0 < height && height <= 1 << 12, "the image",
          "has the wrong shape");
  const std::string pixels = [&] {
    const nb::gil_scoped_release released;
    return normalise_image(rows, height);
  }();
  return to_array(std::vector<std::uint8_t>(pixels.begin(), pixels.end()),
                  {pixels.size() / std::size_t(height), std::size_t(height)});
}

}  // namespace

void bind_seq2seq(nb::module_& module) {
  nb::class_<Seq2SeqModel, Model> model(module, "Seq2SeqModel");
  model.def("with_engine", with_engine)
      .def("with_member", &Seq2SeqModel::with_member)
      .def("with_entries", with_entries);
  model.def("recased", [](const Seq2SeqModel& own, const Text& line) {
    return to_str(own.spec().alphabet ? own.spec().alphabet->recased(line) : std::string(line));
  });
  model.def("lexicon", [](const Seq2SeqModel& own) {
    return nb::bytes(own.lexicon().bytes().data(), own.lexicon().bytes().size());
  });
  bind_answering(model, "measure", &Seq2SeqModel::measure);

  nb::class_<Seq2SeqSpec>(module, "Seq2SeqSpec")
      .def("__init__",
           [](Seq2SeqSpec* place, const nb::dict& header) { new (place) Seq2SeqSpec(to_json(header)); })
      .def("encode", encode)
      .def("restore", restore);
  nb::class_<Conditions>(module, "Conditions")
      .def(
          "__init__", [](Conditions* place, nb::handle stored) { new (place) Conditions(to_json(stored)); },
          nb::arg("stored").none())
      .def("encode", [](const Conditions& own, const Text& condition) { return own.encode(condition); });
  module.def("shared_symbols", shared_symbols);
  module.def("normalise_image", normalise_grey, "grey"_array, nb::arg("height"));
}

}  // namespace seqsmith::bindings
