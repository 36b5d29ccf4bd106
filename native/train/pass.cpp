#include "train/pass.h"

#include <numeric>

#include "train/rows.h"

namespace seqsmith {

void Pass::multiply(const Operand& left, const Operand& right, Matrix<float> out, bool accumulate,
                    const float* bias) const {
  matmul(kernels_, format_, left, right, out, {bias, accumulate, false, threads_});
}

void Pass::learn(Matrix<const float> d_out, Matrix<const float> in, Matrix<float> d_weights,
                 Matrix<float> d_bias) const {
  multiply(columns_of(d_out), columns_of(in), d_weights, true);
  if (d_bias.data) add_rows(kernels_, threads_, d_out, nullptr, d_bias);
}

void Pass::drop(Mask mask, Matrix<float> values, Index first) const {
  if (mask.rate == 0) return;
  dropout(kernels_, threads_, values.data, values.data, values.rows * values.columns, mask.rate, mask.key,
          first);
}

Matrix<float> Pass::input_terms(const RecurrentWeights<const float>& weights, Matrix<const float> inputs) {
  const Matrix<float> terms = scratch_.matrix(inputs.rows, weights.input.rows);
  multiply(rows_of(inputs), rows_of(weights.input), terms, false, weights.input_bias.data);
  return terms;
}

Recurrence Pass::recur(const Layer& layer, Matrix<float> terms, const std::int64_t* ids, Matrix<float> states,
                       bool saves, Matrix<float> outputs) {
  const Matrix<const float> weights = layer.weights.recurrent;
  const Index hidden = weights.columns;
  const Matrix<float> h = states.column_range(0, hidden), c = states.column_range(hidden, hidden);
  Recurrence recurrence{layer.cell, weights, layer.lengths, layer.reverse, h, c, {}, {}, {}};
  if (layer.mask.rate != 0) {
    const Matrix<float> masked = scratch_.matrix(weights.rows, hidden);
    dropout(kernels_, threads_, weights.data, masked.data, weights.rows * hidden, layer.mask.rate,
            layer.mask.key);
    recurrence.weights = masked;
  }
  if (saves) {
    // A cell reads its input terms before it saves its gates, so the two can share memory.
    recurrence.gates = ids ? scratch_.matrix(outputs.rows, terms.columns) : terms;
    recurrence.kept = scratch_.matrix(outputs.rows, hidden);
    recurrence.previous_h = scratch_.matrix(outputs.rows, hidden);
  }
  recurrent_forward(kernels_, format_, threads_, recurrence, terms, ids, layer.weights.recurrent_bias.data,
                    outputs);
  return recurrence;
}

Matrix<float> Pass::recur_back(Recurrence recurrence, Mask mask, Matrix<const float> d_outputs,
                               const RecurrentWeights<float>& gradients) {
  const Index hidden = d_outputs.columns;
  const Matrix<float> d_state = scratch_.zeros(std::ssize(recurrence.lengths), 2 * hidden);
  recurrence.h = d_state.column_range(0, hidden);
  recurrence.c = d_state.column_range(hidden, hidden);
  recurrent_backward(kernels_, format_, threads_, recurrence, d_outputs);

  const Matrix<float> d_terms = recurrence.gates, d_bias = gradients.recurrent_bias;
  // A GRU's reset gate scales the last third of its recurrent term.
  const Index plain = d_terms.columns - (recurrence.cell == Cell::gru ? hidden : 0);
  learn(d_terms.column_range(0, plain), recurrence.previous_h, gradients.recurrent.top(plain), d_bias);
  if (recurrence.cell == Cell::gru) {
    learn(recurrence.kept, recurrence.previous_h, gradients.recurrent.row_range(plain, hidden),
          d_bias.column_range(plain, hidden));
  }
  drop(mask, gradients.recurrent);
  return d_terms;
}

Index block_count(Index rows, Index threads) {
  // A thread with fewer rows would wait for the weights, so the threads then share each product instead.
  constexpr Index fewest_rows = 6;
  return rows >= fewest_rows * threads ? threads : 1;
}

std::pair<Index, Index> rows_of_block(std::span<const Index> offsets, Index block, Index blocks) {
  auto first_row = [&](Index own) {
    return std::ranges::lower_bound(offsets, offsets.back() * own / blocks) - offsets.begin();
  };
  return {first_row(block), first_row(block + 1) - first_row(block)};
}

double run_apart(const Kernels& kernels, Threads threads, const std::vector<Views>& jobs,
                 const std::function<double(Index, Threads)>& work) {
  auto size_of = [](const Matrix<float>* view) { return view->data ? view->rows * view->columns : 0; };
  Index size = 0;
  for (const Matrix<float>* view : jobs.front()) size += size_of(view);
  Scratch scratch;
  const Matrix<float> gradients = scratch.matrix(std::ssize(jobs), size);
  std::vector<std::vector<float*>> sums(jobs.size());
  std::vector<double> losses(jobs.size());
  parallel_for(threads, gradients.rows, [&](Index job) {
    float* place = gradients[job];
    for (Matrix<float>* view : jobs[std::size_t(job)]) {
      sums[std::size_t(job)].push_back(view->data);
      if (view->data) place = std::fill_n(view->data = place, size_of(view), 0.0f);
    }
    losses[std::size_t(job)] = work(job, jobs.size() > 1 ? Threads{} : threads);
  });
  // Jobs may share their sums, so each thread takes the same stretch of all.
  parallel_ranges(
      threads.worth(12.0 * double(gradients.rows * size)), size, 128, [&](Index begin, Index end) {
        for (std::size_t job = 0; job < jobs.size(); ++job) {
          for (Index start = 0, number = 0; const Matrix<float>*view : jobs[job]) {
            const Index from = std::max(begin - start, Index(0)), to = std::min(end - start, size_of(view));
            if (from < to) kernels.add(view->data + from, sums[job][std::size_t(number)] + from, to - from);
            start += size_of(view), ++number;
          }
        }
      });
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

}  // namespace seqsmith
