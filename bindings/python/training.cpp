// The kernels behind the autograd functions, as methods of a Backend that fixes threads and precision.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "backend.h"
#include "decode/crf.h"
#include "kernels/dispatch.h"
#include "layers/attention.h"
#include "train/muon.h"
#include "train/recurrent.h"
#include "train/rows.h"

namespace seqsmith::bindings {
namespace {

using std::optional;
using Ids = Vector<const std::int64_t>;

// The rows (axis 0) or columns (axis 1) of a matrix that may be stored transposed.
Operand operand(const Grid<const float>& array, const char* name, std::size_t axis) {
  Operand lines{aligned(array.data(), name), Index(array.shape(axis)), Index(array.shape(1 - axis)),
                array.stride(axis), array.stride(1 - axis)};
  if (lines.depth <= 1 || lines.lines == 0) lines.depth_stride = 1;
  if (lines.lines <= 1) lines.line_stride = 1;
  require(lines.depth_stride == 1 || lines.line_stride == 1, name, "must have contiguous rows or columns");
  return lines;
}

Recurrence recurrence(Cell cell, const Grid<const float>& weights, const Ids& lengths, bool reverse,
                      Index positions, const Grid<float>& h, const Grid<float>& c,
                      const optional<Grid<float>>& saved) {
  const Index hidden = Index(weights.shape(1)), terms = gate_count(cell) * hidden;
  const Index sequences = Index(lengths.size());
  require(hidden > 0, "weights", "must not be empty");
  Recurrence layer{cell,
                   matrix(weights, "weights", terms, hidden),
                   lengths_of(lengths, positions),
                   reverse,
                   matrix(h, "h", sequences, hidden),
                   matrix(c, "c", sequences, hidden),
                   {},
                   {},
                   {}};
  if (saved) {
    const Matrix<float> all = matrix(*saved, "saved", positions, terms + 2 * hidden);
    layer.gates = {all.data, positions, terms, all.stride};
    layer.kept = {all.data + terms, positions, hidden, all.stride};
    layer.previous_h = {all.data + terms + hidden, positions, hidden, all.stride};
  }
  return layer;
}

// Keeps the arrays that it views alive, from the forward pass to the backward.
struct HeldAttention : Attention {
  Grid<const float> held[3];

  HeldAttention(const Grid<const float>& q, const Grid<const float>& k, const Grid<const float>& v,
                const Ids& query_lengths, const Ids& key_lengths, Index head_count, bool is_causal)
      : held{q, k, v} {
    queries = matrix(q, "queries");
    keys = matrix(k, "keys", any, queries.columns);
    values = matrix(v, "values", keys.rows, queries.columns);
    heads = head_count;
    causal = is_causal;
    require(heads > 0 && queries.columns > 0 && queries.columns % heads == 0, "heads",
            "must divide the width");
    const auto asking = lengths_of(query_lengths, queries.rows), asked = lengths_of(key_lengths, keys.rows);
    require(asking.size() == asked.size(), "key_lengths", "has the wrong length");
    for (std::size_t i = 0; i < asking.size(); ++i) {
      require(asked[i] >= (causal ? asking[i] : asking[i] > 0), "key_lengths", "leave a query with no key");
      add_sequence(asking[i], asked[i]);
    }
  }
};

struct Backend : Resources {
  Backend(int count, std::uintptr_t openmp, bool bf16, bool crowded)
      : Resources{{thread_count(count), reinterpret_cast<OpenMpEntry>(openmp), crowded},
                  bf16 ? Format::bf16 : Format::fp32} {}

  void product(const Grid<const float>& a, const Grid<const float>& b, const Grid<float>& out,
               const optional<Vector<const float>>& bias, bool accumulate) const {
    const Operand left = operand(a, "a", 0), right = operand(b, "b", 1);
    require(left.depth == right.depth, "b", "has the wrong shape");
    matmul(active_kernels(), format, left, right, matrix(out, "out", left.lines, right.lines),
           {.bias = vector(bias, "bias", right.lines).data(), .accumulate = accumulate, .threads = threads});
  }

  void forward(Cell cell, const Grid<const float>& terms, const optional<Ids>& ids,
               const Grid<const float>& weights, const optional<Vector<const float>>& bias,
               const Ids& lengths, bool reverse, const Grid<float>& h, const Grid<float>& c,
               const Grid<float>& output, const optional<Grid<float>>& saved) const {
    const Index positions = Index(output.shape(0));
    const Recurrence layer = recurrence(cell, weights, lengths, reverse, positions, h, c, saved);
    const auto table = matrix(terms, "terms", ids ? any : positions, layer.weights.rows);
    recurrent_forward(active_kernels(), format, threads, layer, table,
                      indexes(vector(ids, "ids", positions), "ids", table.rows).data(),
                      vector(bias, "bias", layer.weights.rows).data(),
                      matrix(output, "output", positions, layer.weights.columns));
  }

  void backward(Cell cell, const Grid<const float>& d_output, const Grid<const float>& weights,
                const Ids& lengths, bool reverse, const Grid<float>& d_h, const Grid<float>& d_c,
                const Grid<float>& saved) const {
    const Index positions = Index(d_output.shape(0));
    const Recurrence layer = recurrence(cell, weights, lengths, reverse, positions, d_h, d_c, saved);
    recurrent_backward(active_kernels(), format, threads, layer,
                       matrix(d_output, "d_output", positions, layer.weights.columns));
  }

  double loss(const Grid<float>& logits, const Ids& targets) const {
    const Matrix<float> scores = matrix(logits, "logits");
    return cross_entropy(active_kernels(), threads, scores,
                         indexes(vector(targets, "targets", scores.rows), "targets", scores.columns).data())
        .plain;
  }

  std::pair<double, double> soft_loss(const Grid<float>& logits, const Ids& targets,
                                      const Grid<const std::int64_t>& ids, const Grid<const float>& weights,
                                      const Vector<const float>& uniform) const {
    const Matrix<float> scores = matrix(logits, "logits");
    const SoftTargets soft{matrix(ids, "ids", scores.rows),
                           matrix(weights, "weights", scores.rows, Index(ids.shape(1))),
                           vector(uniform, "uniform", scores.rows).data()};
    indexes(soft.ids, "ids", scores.columns);
    const auto [trained, plain] = cross_entropy(
        active_kernels(), threads, scores,
        indexes(vector(targets, "targets", scores.rows), "targets", scores.columns).data(), &soft);
    return {trained, plain};
  }

  void attend(const HeldAttention& attention, const Vector<float>& weights, const Grid<float>& output) const {
    attention_forward(active_kernels(), threads, attention,
                      vector(weights, "weights", attention.weight_count()).data(),
                      matrix(output, "output", attention.queries.rows, attention.queries.columns));
  }

  void attend_backward(const HeldAttention& attention, const Vector<const float>& weights,
                       const Grid<const float>& d_output, const Grid<float>& d_queries,
                       const Grid<float>& d_keys, const Grid<float>& d_values) const {
    const Index queries = attention.queries.rows, keys = attention.keys.rows,
                width = attention.queries.columns;
    attention_backward(
        active_kernels(), threads, attention, vector(weights, "weights", attention.weight_count()).data(),
        matrix(d_output, "d_output", queries, width), matrix(d_queries, "d_queries", queries, width),
        matrix(d_keys, "d_keys", keys, width), matrix(d_values, "d_values", keys, width));
  }

  void scatter(const Grid<const float>& values, const optional<Ids>& ids, const Grid<float>& out) const {
    const auto in = matrix(values, "values");
    const auto sums = matrix(out, "out", ids ? any : 1, in.columns);
    add_rows(active_kernels(), threads, in, indexes(vector(ids, "ids", in.rows), "ids", sums.rows).data(),
             sums);
  }

  void gather(const Grid<const float>& table, const Grid<const std::int64_t>& ids,
              const Grid<float>& out) const {
    const auto rows = matrix(table, "table");
    const auto bags = indexes(matrix(ids, "ids"), "ids", rows.rows);
    gather_sums(active_kernels(), threads, rows, bags, matrix(out, "out", bags.rows, rows.columns));
  }

  void spread(const Grid<const float>& values, const Grid<const std::int64_t>& ids,
              const Grid<float>& table) const {
    const auto rows = matrix(table, "table");
    const auto bags = indexes(matrix(ids, "ids"), "ids", rows.rows);
    scatter_sums(active_kernels(), matrix(values, "values", bags.rows, rows.columns), bags, rows);
  }

  void crf_loss(const Crf& crf, const Grid<const float>& scores, const Ids& tags, const Ids& lengths,
                const Vector<float>& losses, const Grid<float>& d_scores,
                const Grid<float>& d_transitions) const {
    const auto in = matrix(scores, "scores", any, crf.tags());
    crf.losses(threads, in, indexes(vector(tags, "tags", in.rows), "tags", crf.tags()).data(),
               lengths_of(lengths, in.rows), vector(losses, "losses", Index(lengths.size())).data(),
               matrix(d_scores, "d_scores", in.rows, crf.tags()),
               matrix(d_transitions, "d_transitions", crf.tags() + 1, crf.tags() + 1));
  }

  double length(const Vector<const float>& values) const {
    return norm(active_kernels(), threads, vector(values, "values").data(), Index(values.size()));
  }

  void update(const Vector<const float>& gradient, const Vector<float>& mean, const Vector<float>& square,
              const Vector<float>& weight, float gradient_scale, float mean_weight, float square_weight,
              float epsilon, float step, float shrink) const {
    const Index size = Index(gradient.size());
    adam(active_kernels(), threads, {gradient_scale, mean_weight, square_weight, epsilon, step, shrink},
         vector(gradient, "gradient").data(), vector(mean, "mean", size).data(),
         vector(square, "square", size).data(), vector(weight, "weight", size).data(), size);
  }

  // Each matrix comes flat: its gradient, velocity and weights, and then its rows and its step.
  void update_matrices(
      const std::vector<std::tuple<Vector<float>, Vector<float>, Vector<float>, Index, double>>& all,
      float gradient_scale, float momentum, float shrink) const {
    std::vector<MuonMatrix> matrices;
    for (const auto& [gradient, velocity, weight, rows, step] : all) {
      const Index size = Index(gradient.size());
      require(rows > 0 && size > 0 && size % rows == 0, "rows", "must divide the size");
      const Index columns = size / rows;
      matrices.push_back({{gradient_scale, momentum, float(step), shrink},
                          {vector(gradient, "gradient").data(), rows, columns, columns},
                          vector(velocity, "velocity", size).data(),
                          {vector(weight, "weight", size).data(), rows, columns, columns}});
    }
    muon(active_kernels(), format, threads, std::move(matrices));
  }

  void drop(const Vector<const float>& values, const Vector<float>& out, float rate,
            std::uint64_t key) const {
    require(0 <= rate && rate < 1, "rate", "must be at least 0 and under 1");
    const Index size = Index(values.size());
    dropout(active_kernels(), threads, vector(values, "values").data(), vector(out, "out", size).data(), size,
            rate, key);
  }
};

nb::ndarray<nb::numpy, float> pooled_matrix(Index rows, Index columns) {
  require(rows >= 0 && columns >= 0 && double(rows) * double(columns) < 0x1p48, "rows", "is out of range");
  Buffer* buffer = borrow_buffer(rows * columns).release();
  auto give_back = [](void* lent) noexcept {
    return_buffer(std::unique_ptr<Buffer>(static_cast<Buffer*>(lent)));
  };
  return {buffer->data<float>(), {std::size_t(rows), std::size_t(columns)}, nb::capsule(buffer, give_back)};
}

}  // namespace

void bind_training(nb::module_& module) {
  using namespace nb::literals;
  module.def("pooled_matrix", pooled_matrix, "rows"_a, "columns"_a);
  module.def("empty_pool", empty_pool);
  using Values = const Grid<const float>&;
  nb::class_<HeldAttention>(module, "Attention")
      .def(nb::init<Values, Values, Values, const Ids&, const Ids&, Index, bool>(), "queries"_array,
           "keys"_array, "values"_array, "query_lengths"_array, "key_lengths"_array, "heads"_a, "causal"_a)
      .def_prop_ro("weight_count", [](const HeldAttention& attention) { return attention.weight_count(); });
  nb::class_<Resources>(module, "Resources");
  nb::class_<Backend, Resources>(module, "Backend")
      .def(nb::init<int, std::uintptr_t, bool, bool>(), "threads"_a, "openmp"_a = 0, "bf16"_a = false,
           "crowded"_a = false)
      .def("matmul", &Backend::product, "a"_array, "b"_array, "out"_array, "bias"_array.none() = nb::none(),
           "accumulate"_a = false, WithoutGil())
      .def("recurrent_forward", &Backend::forward, "cell"_a, "terms"_array, "ids"_array.none(),
           "weights"_array, "bias"_array.none(), "lengths"_array, "reverse"_a, "h"_array, "c"_array,
           "output"_array, "saved"_array.none(), WithoutGil())
      .def("recurrent_backward", &Backend::backward, "cell"_a, "d_output"_array, "weights"_array,
           "lengths"_array, "reverse"_a, "d_h"_array, "d_c"_array, "saved"_array, WithoutGil())
      .def("cross_entropy", &Backend::loss, "logits"_array, "targets"_array, WithoutGil())
      .def("soft_cross_entropy", &Backend::soft_loss, "logits"_array, "targets"_array, "ids"_array,
           "weights"_array, "uniform"_array, WithoutGil())
      .def("attention_forward", &Backend::attend, "attention"_a, "weights"_array, "output"_array,
           WithoutGil())
      .def("attention_backward", &Backend::attend_backward, "attention"_a, "weights"_array, "d_output"_array,
           "d_queries"_array, "d_keys"_array, "d_values"_array, WithoutGil())
      .def("add_rows", &Backend::scatter, "values"_array, "ids"_array.none(), "out"_array, WithoutGil())
      .def("gather_sums", &Backend::gather, "table"_array, "ids"_array, "out"_array, WithoutGil())
      .def("scatter_sums", &Backend::spread, "values"_array, "ids"_array, "table"_array, WithoutGil())
      .def("crf_loss", &Backend::crf_loss, "crf"_a, "scores"_array, "tags"_array, "lengths"_array,
           "losses"_array, "d_scores"_array, "d_transitions"_array, WithoutGil())
      .def("norm", &Backend::length, "values"_array, WithoutGil())
      .def("adam", &Backend::update, "gradient"_array, "mean"_array, "square"_array, "weight"_array,
           "gradient_scale"_a, "mean_weight"_a, "square_weight"_a, "epsilon"_a, "step"_a, "shrink"_a,
           WithoutGil())
      .def("muon", &Backend::update_matrices, "matrices"_array, "gradient_scale"_a, "momentum"_a, "shrink"_a,
           WithoutGil())
      .def("dropout", &Backend::drop, "values"_array, "out"_array, "rate"_a, "key"_a, WithoutGil());
}

}  // namespace seqsmith::bindings
