# Programs that check the core without Python, and so under emulators, sanitizers and fuzzers.
file(GLOB checks self_test/*.cpp)
add_executable(self_test ${checks})
target_link_libraries(self_test PRIVATE core)

add_library(api OBJECT ${PROJECT_SOURCE_DIR}/bindings/c/api.cpp ${PROJECT_SOURCE_DIR}/bindings/c/files.cpp)
target_link_libraries(api PUBLIC core)
add_executable(shared_model programs/shared_model.cpp)
target_link_libraries(shared_model PRIVATE api)

if(CMAKE_CXX_FLAGS_DEBUG MATCHES "fuzzer-no-link")
  foreach(fuzzer fuzz_model fuzz_text)
    add_executable(${fuzzer} programs/${fuzzer}.cpp)
    target_link_libraries(${fuzzer} PRIVATE api)
    target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
