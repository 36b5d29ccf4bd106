// Checks every kernel table that this processor can run against plain loops in double precision.
// It needs no Python, so it also runs under emulators and sanitizers: see test_native_builds.py.
#include "checks.h"

// Prints the name of each table that it has checked.
int main() {
  using namespace seqsmith;
  for (const Kernels* kernels : supported_kernels()) {
    for (const auto check :
         {check_products, check_layers, check_generation, check_language_training, check_labelling})
      check(*kernels);
    std::puts(kernels->name);
    if (failures) return 1;
  }
}
