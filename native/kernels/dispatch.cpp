#include "kernels/dispatch.h"

#include <atomic>
#include <stdexcept>
#include <string>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace seqsmith {
namespace tables {
extern const Kernels portable, avx2, avx512, avx512bf16, neon;
}

namespace {

std::vector<const Kernels*> detect() {
  std::vector<const Kernels*> found;
#if defined(SEQSMITH_X86)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512vnni");
  if (avx512 && __builtin_cpu_supports("avx512bf16")) found.push_back(&tables::avx512bf16);
  if (avx512) found.push_back(&tables::avx512);
  if (avx2) found.push_back(&tables::avx2);
#elif defined(SEQSMITH_ARM) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) found.push_back(&tables::neon);
#elif defined(SEQSMITH_ARM) && defined(__APPLE__)
  found.push_back(&tables::neon);
#endif
  found.push_back(&tables::portable);
  return found;
}

std::atomic<const Kernels*>& active() {
  static std::atomic<const Kernels*> kernels = supported_kernels().front();
  return kernels;
}

}  // namespace

const std::vector<const Kernels*>& supported_kernels() {
  static const std::vector<const Kernels*> found = detect();
  return found;
}

const Kernels& active_kernels() { return *active().load(); }

void activate_kernels(std::string_view name) {
  for (const Kernels* kernels : supported_kernels()) {
    if (name == kernels->name) return active().store(kernels);
  }
  throw std::invalid_argument("this processor cannot run the kernels '" + std::string(name) + "'");
}

}  // namespace seqsmith
