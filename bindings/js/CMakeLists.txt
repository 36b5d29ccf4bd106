# The npm package. Its module needs none of Emscripten's JavaScript: core.js gives it its few imports.
add_executable(seqsmith ../c/api.cpp)
target_link_libraries(seqsmith PRIVATE core)
set_target_properties(seqsmith PROPERTIES SUFFIX .wasm)
# A higher level would run Binaryen, whose build on conda-forge is too old for its Emscripten.
target_link_options(seqsmith PRIVATE -O1 -Wno-version-check -sASSERTIONS=0 --no-entry -fwasm-exceptions -sSTANDALONE_WASM -sFILESYSTEM=0 -sALLOW_MEMORY_GROWTH
                    -sINITIAL_MEMORY=2MB -sSTACK_SIZE=512KB -sMAXIMUM_MEMORY=2GB
                    -sEXPORTED_FUNCTIONS=@${CMAKE_CURRENT_BINARY_DIR}/exports.txt)
set(exports load_memory info call open_stream next close_stream to_json text free)
list(TRANSFORM exports PREPEND _seqsmith_)
list(JOIN exports "\n" exports)
file(CONFIGURE OUTPUT exports.txt CONTENT "${exports}\n_malloc\n_free\n")

configure_file(package.json package.json @ONLY)
install(TARGETS seqsmith DESTINATION .)
install(FILES index.js core.js index.d.ts README.md ${CMAKE_CURRENT_BINARY_DIR}/package.json ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION .)
