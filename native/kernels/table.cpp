// Compiled once for each instruction set, with SEQSMITH_ISA as its name.
#include "kernels/cells.h"
#include "kernels/elementwise.h"
#include "kernels/lattice.h"
#include "kernels/packing.h"
#include "kernels/product.h"
#include "kernels/scattered.h"

#define SEQSMITH_QUOTE(name) #name
#define SEQSMITH_NAME(name) SEQSMITH_QUOTE(name)

namespace seqsmith::tables {

extern const Kernels SEQSMITH_ISA;
const Kernels SEQSMITH_ISA = {
    .name = SEQSMITH_NAME(SEQSMITH_ISA),
    .lanes = lanes,
    .formats =
        {
            {pack<Fp32, Side::left>, pack<Fp32, Side::right>, multiply<Fp32>},
#if defined(__AVX512BF16__)
            {pack<Bf16, Side::left>, pack<Bf16, Side::right>, multiply<Bf16>},
#else
            {},
#endif
            {nullptr, nullptr, multiply<Int8>},
        },
    .cells = {{lstm_forward, lstm_backward}, {gru_forward, gru_backward}, {rnn_forward, rnn_backward}},
    .quantise = quantise,
    .exponentiate = exponentiate,
    .scale = scale,
    .sum = sum,
    .squash = squash,
    .gelu = gelu,
    .normalise = normalise,
    .dots = dots,
    .blend = blend,
    .attend = attend,
    .add = add,
    .maximum = maximum,
    .best_steps = best_steps,
    .mix = mix,
    .raise = raise,
    .adam = adam,
    .dropout = dropout,
};

}  // namespace seqsmith::tables
