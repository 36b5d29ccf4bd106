// An edit transducer's aligner, its n-grams, and its whole forward and backward pass.
#include "backend.h"
#include "kernels/dispatch.h"
#include "named_tensors.h"
#include "train/aligner.h"
#include "train/graphone_counts.h"
#include "train/transducer.h"
#include "values.h"

namespace seqsmith::bindings {
namespace {

using Ids = Vector<const std::int32_t>;
using Lengths = Vector<const std::int64_t>;

std::vector<std::span<const std::int32_t>> parts_of(const Ids& ids, const Lengths& lengths, Index limit) {
  std::span<const std::int32_t> rest = indexes(vector(ids, "ids"), "ids", limit);
  std::vector<std::span<const std::int32_t>> parts;
  for (const std::int64_t length : lengths_of(lengths, std::ssize(rest))) {
    require(length > 0, "lengths", "must count the end");
    parts.push_back(rest.first(std::size_t(length)));
    rest = rest.subspan(std::size_t(length));
  }
  return parts;
}

class CheckedAligner {
 public:
  CheckedAligner(const Symbols& copies, Index targets, std::int32_t end)
      : sources_(std::ssize(copies)), targets_(targets), end_(end), aligner_(checked(copies), targets, end) {}

  void refine(const Ids& sources, const Lengths& read, const Ids& targets, const Lengths& written) {
    aligner_.refine(pairs_of(sources, read, targets, written));
  }

  nb::tuple align(const Ids& sources, const Lengths& read, const Ids& targets, const Lengths& written) const {
    Symbols actions;
    std::vector<std::int64_t> lengths;
    for (const Aligner::Pair pair : pairs_of(sources, read, targets, written)) {
      const Index before = std::ssize(actions);
      aligner_.align(pair, actions);
      lengths.push_back(std::ssize(actions) - before);
    }
    return nb::make_tuple(to_array(std::move(actions)), to_array(std::move(lengths)));
  }

 private:
  const Symbols& checked(const Symbols& copies) const {
    require(0 < end_ && end_ < targets_ && double(targets_) * double(sources_) < 1e9, "end",
            "is out of range");
    indexes(std::span(copies), "copies", targets_);
    return copies;
  }

  std::vector<Aligner::Pair> pairs_of(const Ids& sources, const Lengths& read, const Ids& targets,
                                      const Lengths& written) const {
    require(read.size() == written.size(), "lengths", "has the wrong length");
    std::vector<Aligner::Pair> pairs;
    const auto outputs = parts_of(targets, written, targets_);
    for (const auto source : parts_of(sources, read, sources_)) {
      const auto target = outputs[pairs.size()];
      require(std::ranges::find(target, end_) == target.end() - 1, "targets", "must each have one end");
      pairs.push_back({source, target});
    }
    return pairs;
  }

  Index sources_, targets_;
  std::int32_t end_;
  Aligner aligner_;
};

// `read` and `actions` have a value for each step of each pair, and `owners` one for each pair.
nb::bytes count(const Ids& read, const Ids& actions, const Lengths& lengths, const Lengths& owners,
                Index order) {
  require(read.size() == actions.size() && read.size() > 0 && read.size() < 1 << 30, "read",
          "has the wrong length");
  require(0 < order && order <= Graphones::longest, "order", "is out of range");
  std::vector<Graphones::Graphone> paths;
  Symbols sources;
  const std::int32_t* symbol = indexes(vector(read, "read"), "read", 1 << 24).data();
  const std::int64_t* owner = vector(owners, "owners", Index(lengths.size())).data();
  for (const auto own : parts_of(actions, lengths, 1 << 24)) {
    paths.push_back(Graphones::start);
    for (const std::int32_t action : own) paths.emplace_back(*symbol++, action);
    sources.resize(paths.size(), std::int32_t(*owner++));
  }
  const std::string bytes = count_graphones(paths, sources, order);
  return nb::bytes(bytes.data(), bytes.size());
}

void take_member(NamedTensors& all, const std::string& prefix, TransducerWeights<const float>& w,
                 TransducerWeights<float>& d) {
  const Index width = all.width(prefix + "source.weight"), hidden = all.width(prefix + "output.weight");
  require(hidden % 2 == 0, "hidden", "must be even");
  all.take(prefix + "source.weight", any, width, w.source, d.source);
  all.take(prefix + "actions.weight", any, width, w.actions, d.actions);
  if (all.has(prefix + "conditions.weight"))
    all.take(prefix + "conditions.weight", any, width, w.conditions, d.conditions);
  for (Index depth = 0; !depth || all.has(sentence(prefix, "encoder.layers.", depth, ".back.input_bias"));
       ++depth) {
    for (const char* direction : {".ahead.", ".back."})
      all.take(sentence(prefix, "encoder.layers.", depth, direction), Cell::lstm, depth ? hidden : width,
               hidden / 2, w.encoder.emplace_back(), d.encoder.emplace_back());
  }
  for (Index depth = 0; !depth || all.has(sentence(prefix, "decoder.", depth, ".input_bias")); ++depth)
    all.take(sentence(prefix, "decoder.", depth, "."), Cell::lstm, depth ? hidden : width + hidden, hidden,
             w.decoder.emplace_back(), d.decoder.emplace_back());
  all.take(prefix + "readout.weight", hidden, 2 * hidden, w.readout, d.readout);
  all.take(prefix + "readout.bias", 1, hidden, w.readout_bias, d.readout_bias);
  all.take(prefix + "output.weight", w.actions.rows, hidden, w.output, d.output);
  all.take(prefix + "output.bias", 1, w.actions.rows, w.output_bias, d.output_bias);
}

// It keeps its arrays, so that a step need not convert them all again.
class CheckedPass {
 public:
  CheckedPass(const std::vector<std::string>& names, std::vector<AnyWeights> tensors, Sums sums)
      : tensors_(std::move(tensors)), sums_(std::move(sums)) {
    require(!sums_.empty(), "gradients", "must not be empty");
    NamedTensors all(names, tensors_, sums_);
    auto shape_of = [](const auto& w) {
      return std::tuple(w.source.rows, w.actions.rows, w.conditions.rows, w.source.columns, w.readout.rows,
                        w.encoder.size(), w.decoder.size());
    };
    for (Index number = 0; !number || all.has(sentence("members.", number, ".output.bias")); ++number) {
      take_member(all, sentence("members.", number, "."), weights_.emplace_back(), gradients_.emplace_back());
      require(shape_of(weights_.back()) == shape_of(weights_.front()), "members", "must be alike");
    }
    all.finish();
  }

  double run(const Resources& backend, const Grid<const std::int64_t>& sources, const Lengths& lengths,
             const Grid<const std::int64_t>& actions, const std::optional<Grid<const float>>& conditions,
             std::int32_t start, float dropout, float weight_dropout, float smoothing,
             std::uint64_t key) const {
    const auto& w = weights_.front();
    const auto ids = indexes(matrix(sources, "sources"), "sources", w.source.rows);
    const TransducerBatch batch{
        ids, indexes(vector(lengths, "lengths", ids.rows), "lengths", ids.columns + 1),
        matrix(actions, "actions", ids.rows), matrix(conditions, "conditions", ids.rows, w.conditions.rows)};
    require(!std::ranges::count(batch.lengths, 0), "lengths", "must count the end");
    require(conditions.has_value() == bool(w.conditions.data), "conditions", "do not suit the weights");
    for (Index row = 0; row < ids.rows; ++row) {
      auto is_known = [&](Index id) { return id < w.actions.rows; };
      require(std::all_of(batch.actions[row], batch.actions[row] + batch.actions.columns, is_known),
              "actions", "holds an index that is out of range");
    }
    require(0 <= start && start < w.actions.rows, "start", "is out of range");
    for (const float rate : {dropout, weight_dropout, smoothing})
      require(0 <= rate && rate < 1, "a rate", "must be at least 0 and under 1");
    return TransducerPass{active_kernels(), backend.format, weights_,  start,
                          dropout,          weight_dropout, smoothing, key}
        .run(backend.threads, batch, gradients_);
  }

 private:
  std::vector<AnyWeights> tensors_;
  Sums sums_;
  std::vector<TransducerWeights<const float>> weights_;
  std::vector<TransducerWeights<float>> gradients_;
};

}  // namespace

void bind_transducer_training(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<CheckedAligner>(module, "Aligner")
      .def(nb::init<const Symbols&, Index, std::int32_t>())
      .def("refine", &CheckedAligner::refine, WithoutGil())
      .def("align", &CheckedAligner::align);
  module.def("count_graphones", count);
  nb::class_<CheckedPass>(module, "TransducerPass")
      .def(nb::init<const std::vector<std::string>&, std::vector<AnyWeights>, Sums>(), "names"_a,
           "weights"_array, "gradients"_array)
      .def("run", &CheckedPass::run, "backend"_a, "sources"_array, "lengths"_array, "actions"_array,
           "conditions"_array.none(), "start"_a, "dropout"_a, "weight_dropout"_a, "smoothing"_a, "key"_a,
           WithoutGil());
}

}  // namespace seqsmith::bindings
