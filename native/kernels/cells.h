// The gate arithmetic of the recurrent cells, with PyTorch's equations.
#pragma once

#include "kernels/vectors.h"

namespace seqsmith {
namespace {

SEQSMITH_INLINE Floats sigmoid_slope(Floats output) { return output * (1.0f - output); }
SEQSMITH_INLINE Floats tanh_slope(Floats output) { return multiply_add(-output, output, splat(1)); }

[[gnu::flatten]] void lstm_forward(const CellStep& step) {
  const CellStep s = step;
  const Index n = s.hidden;
  // Two passes: one would be a single long chain of dependent operations.
  for_each_vector(n, [&](Index u, auto at) {
    auto term = [&](int gate) {
      return at.load(s.input + gate * n + u) + at.load(s.recurrent + gate * n + u);
    };
    Floats powers[] = {-term(0), -term(1), 2 * term(2), -term(3)};
    exponentials(powers);
    const Floats i = sigmoid_from(powers[0]), f = sigmoid_from(powers[1]), g = tanh_from(powers[2]),
                 o = sigmoid_from(powers[3]);
    const Floats old_c = at.load(s.c + u);
    at.store(s.c + u, multiply_add(f, old_c, i * g));
    at.store(s.h + u, o);
    if (!s.gates) return;
    at.store(s.gates + u, i);
    at.store(s.gates + n + u, f);
    at.store(s.gates + 2 * n + u, g);
    at.store(s.gates + 3 * n + u, o);
    at.store(s.kept + u, old_c);
  });
  Index done = 0;
  for (const Whole at{}; done + 3 * lanes <= n; done += 3 * lanes) {
    Floats powers[] = {2 * at.load(s.c + done), 2 * at.load(s.c + done + lanes),
                       2 * at.load(s.c + done + 2 * lanes)};
    exponentials(powers);
    SEQSMITH_UNROLL
    for (int i = 0; i < 3; ++i)
      at.store(s.h + done + i * lanes, at.load(s.h + done + i * lanes) * tanh_from(powers[i]));
  }
  for_each_vector(n - done, [&](Index u, auto at) {
    at.store(s.h + done + u, at.load(s.h + done + u) * tanh(at.load(s.c + done + u)));
  });
}

void lstm_backward(const CellGradient& gradient) {
  const CellGradient s = gradient;
  const Index n = s.hidden;
  for_each_vector(n, [&](Index u, auto at) {
    const Floats i = at.load(s.gates + u), f = at.load(s.gates + n + u);
    const Floats g = at.load(s.gates + 2 * n + u), o = at.load(s.gates + 3 * n + u);
    const Floats old_c = at.load(s.kept + u);
    const Floats squashed_c = tanh(multiply_add(f, old_c, i * g));
    const Floats d_h = at.load(s.d_h + u) + at.load(s.d_output + u);
    const Floats d_c = multiply_add(d_h * o, tanh_slope(squashed_c), at.load(s.d_c + u));
    auto write = [&](int gate, Floats d_term) {
      at.store(s.gates + gate * n + u, d_term);
      at.store(s.d_recurrent + gate * n + u, d_term);
    };
    write(0, d_c * g * sigmoid_slope(i));
    write(1, d_c * old_c * sigmoid_slope(f));
    write(2, d_c * i * tanh_slope(g));
    write(3, d_h * squashed_c * sigmoid_slope(o));
    at.store(s.d_c + u, d_c * f);
    at.store(s.d_h + u, Floats{});
  });
}

void gru_forward(const CellStep& step) {
  const CellStep s = step;
  const Index n = s.hidden;
  for_each_vector(n, [&](Index u, auto at) {
    const Floats reset = sigmoid(at.load(s.input + u) + at.load(s.recurrent + u));
    const Floats update = sigmoid(at.load(s.input + n + u) + at.load(s.recurrent + n + u));
    const Floats proposal = at.load(s.recurrent + 2 * n + u);
    const Floats candidate = tanh(multiply_add(reset, proposal, at.load(s.input + 2 * n + u)));
    at.store(s.h + u, multiply_add(update, at.load(s.h + u) - candidate, candidate));
    if (!s.gates) return;
    at.store(s.gates + u, reset);
    at.store(s.gates + n + u, update);
    at.store(s.gates + 2 * n + u, candidate);
    at.store(s.kept + u, proposal);
  });
}

void gru_backward(const CellGradient& gradient) {
  const CellGradient s = gradient;
  const Index n = s.hidden;
  for_each_vector(n, [&](Index u, auto at) {
    const Floats reset = at.load(s.gates + u), update = at.load(s.gates + n + u);
    const Floats candidate = at.load(s.gates + 2 * n + u);
    const Floats d_h = at.load(s.d_h + u) + at.load(s.d_output + u);
    const Floats d_candidate = d_h * (1.0f - update) * tanh_slope(candidate);
    const Floats d_reset = d_candidate * at.load(s.kept + u) * sigmoid_slope(reset);
    const Floats d_update = d_h * (at.load(s.previous_h + u) - candidate) * sigmoid_slope(update);
    auto write = [&](int gate, Floats d_input, Floats d_recurrent) {
      at.store(s.gates + gate * n + u, d_input);
      at.store(s.d_recurrent + gate * n + u, d_recurrent);
    };
    write(0, d_reset, d_reset);
    write(1, d_update, d_update);
    write(2, d_candidate, d_candidate * reset);
    at.store(s.kept + u, d_candidate * reset);
    at.store(s.d_h + u, d_h * update);
  });
}

void rnn_forward(const CellStep& step) {
  const CellStep s = step;
  for_each_vector(s.hidden, [&](Index u, auto at) {
    const Floats h = tanh(at.load(s.input + u) + at.load(s.recurrent + u));
    at.store(s.h + u, h);
    if (s.gates) at.store(s.gates + u, h);
  });
}

void rnn_backward(const CellGradient& gradient) {
  const CellGradient s = gradient;
  for_each_vector(s.hidden, [&](Index u, auto at) {
    const Floats d_term = (at.load(s.d_h + u) + at.load(s.d_output + u)) * tanh_slope(at.load(s.gates + u));
    at.store(s.gates + u, d_term);
    at.store(s.d_recurrent + u, d_term);
    at.store(s.d_h + u, Floats{});
  });
}

}  // namespace
}  // namespace seqsmith
