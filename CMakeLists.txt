cmake_minimum_required(VERSION 3.21)
project(seqsmith LANGUAGES NONE)
include(cmake/compiler.cmake)

option(SEQSMITH_WERROR "Treat compiler warnings as errors" OFF)
option(SEQSMITH_SELF_TEST "Build tests/native/self_test instead of the Python module" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

add_library(options INTERFACE)
target_include_directories(options INTERFACE native)
# Without contraction, a result does not depend on which copy of a loop computed it.
add_gnu_options(options INTERFACE -ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow)
target_compile_options(options INTERFACE $<$<BOOL:${SEQSMITH_WERROR}>:-Werror>)

add_library(core STATIC native/attention.cpp native/buffer.cpp native/dense.cpp native/dispatch.cpp
            native/guidance/automaton.cpp native/guidance/constraints.cpp native/guidance/guide.cpp
            native/guidance/originals.cpp
            native/labelling/crf.cpp native/labelling/encoder.cpp native/labelling/matching.cpp
            native/lm/model.cpp native/lm/ngrams.cpp native/lm/training.cpp
            native/linear.cpp native/muon.cpp native/parallel.cpp native/recurrent.cpp
            native/recurrent_layers.cpp native/rows.cpp native/sampling.cpp native/search.cpp
            native/seq2seq/body.cpp native/seq2seq/images.cpp native/seq2seq/model.cpp
            native/seq2seq/recurrent_body.cpp native/seq2seq/transformer_body.cpp)
target_link_libraries(core PUBLIC options Threads::Threads)

# The one kernel source, compiled with the flags of an instruction set.
function(add_kernels name)
  add_library(kernels_${name} OBJECT native/kernels/table.cpp)
  target_link_libraries(kernels_${name} PRIVATE options)
  target_compile_definitions(kernels_${name} PRIVATE SEQSMITH_ISA=${name})
  add_gnu_options(kernels_${name} PRIVATE ${ARGN})
  target_sources(core PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

add_kernels(portable)
if(target_processor MATCHES "^(x86_64|AMD64|amd64|x64)$")
  set(avx512 -mavx2 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  add_kernels(avx2 -mavx2 -mfma)
  add_kernels(avx512 ${avx512})
  add_kernels(avx512bf16 ${avx512} -mavx512bf16)
  target_compile_definitions(core PRIVATE SEQSMITH_X86)
  link_processor_detection(core)
elseif(target_processor MATCHES "^(aarch64|arm64|ARM64)$")
  add_kernels(neon -march=armv8.2-a+dotprod)
  target_compile_definitions(core PRIVATE SEQSMITH_ARM)
endif()

if(SEQSMITH_SELF_TEST)
  file(GLOB checks tests/native/self_test/*.cpp)
  add_executable(self_test ${checks})
  target_link_libraries(self_test PRIVATE core)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS native/bindings/guidance.cpp
                      native/bindings/inference.cpp
                      native/bindings/labelling.cpp native/bindings/lm_training.cpp
                      native/bindings/module.cpp native/bindings/seq2seq.cpp
                      native/bindings/training.cpp)
  target_link_libraries(_core PRIVATE core)
  install(TARGETS _core LIBRARY DESTINATION seqsmith)
endif()
