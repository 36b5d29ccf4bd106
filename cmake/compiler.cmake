# Finds a compiler that can build the native core, and evens out the differences between platforms.

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE) # look again next time
  message(FATAL_ERROR "No working C++ compiler was found. Install GCC 12+ or Clang 14+, or name one in CXX.")
endif()
enable_language(CXX)

set(compiler "${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "${compiler}, which lacks the vector extensions that the kernels use. "
                      "Add \"C++ Clang tools for Windows\" to Visual Studio, and set CXX=clang-cl.")
elseif((CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
       OR (CMAKE_CXX_COMPILER_ID MATCHES "^(Apple)?Clang$" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 14))
  message(FATAL_ERROR "${compiler}, which is too old. Install GCC 12+ or Clang 14+, and name it in CXX.")
endif()

# On macOS and Windows, CMAKE_SYSTEM_PROCESSOR is the building machine's, whatever the target.
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(target_processor "${CMAKE_OSX_ARCHITECTURES}") # a list of several gets only the portable kernels
elseif(WIN32 AND CMAKE_CXX_COMPILER_ARCHITECTURE_ID)
  set(target_processor "${CMAKE_CXX_COMPILER_ARCHITECTURE_ID}")
else()
  set(target_processor "${CMAKE_SYSTEM_PROCESSOR}")
endif()

# clang-cl, for which MSVC is true, reads GCC's options only behind a prefix.
if(MSVC)
  set(gnu_prefix "/clang:")
endif()

function(add_gnu_options target scope)
  list(TRANSFORM ARGN PREPEND "${gnu_prefix}" OUTPUT_VARIABLE flags)
  target_compile_options(${target} ${scope} ${flags})
endfunction()

# __builtin_cpu_supports needs a library that Clang does not link by itself for Microsoft's ABI.
function(link_processor_detection target)
  if(CMAKE_CXX_SIMULATE_ID STREQUAL "MSVC")
    execute_process(
      COMMAND "${CMAKE_CXX_COMPILER}" ${gnu_prefix}--rtlib=compiler-rt ${gnu_prefix}-print-libgcc-file-name
      OUTPUT_VARIABLE builtins OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    file(TO_CMAKE_PATH "${builtins}" builtins)
    target_link_libraries(${target} PUBLIC "${builtins}")
  endif()
endfunction()
