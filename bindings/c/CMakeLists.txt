# The C libraries, their pkg-config and CMake files, and seqsmith-run.
enable_language(C)

add_library(api OBJECT api.cpp files.cpp)
target_link_libraries(api PUBLIC core)

add_library(shared SHARED $<TARGET_OBJECTS:api>)
target_link_libraries(shared PRIVATE core)
set_target_properties(shared PROPERTIES VERSION ${version} SOVERSION 0 EXPORT_NAME seqsmith)

if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  # The standard library's templates would be exported, whatever the visibility.
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: seqsmith_*; local: *; };\n")
  target_link_options(shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map,--gc-sections,--no-undefined)
  # One object with no other global symbol, so that none can clash with a program's own.
  add_custom_command(
    OUTPUT seqsmith.o DEPENDS api core $<TARGET_OBJECTS:api> COMMAND_EXPAND_LISTS VERBATIM
    COMMAND ${CMAKE_LINKER} -r --force-group-allocation $<TARGET_OBJECTS:api> $<TARGET_FILE:core> -o seqsmith.o
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=seqsmith_* seqsmith.o)
  add_library(static STATIC ${CMAKE_CURRENT_BINARY_DIR}/seqsmith.o)
else()
  add_library(static STATIC $<TARGET_OBJECTS:api> $<TARGET_OBJECTS:core> ${kernel_objects})
endif()
# What the C++ compiler links by itself, and a C compiler does not.
set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_ITEM runtime ${CMAKE_C_IMPLICIT_LINK_LIBRARIES} "")
list(APPEND runtime ${CMAKE_THREAD_LIBS_INIT})
target_link_libraries(static INTERFACE ${runtime})
set_target_properties(static PROPERTIES LINKER_LANGUAGE C EXPORT_NAME seqsmith_static)

set_target_properties(shared static PROPERTIES OUTPUT_NAME seqsmith)
if(WIN32) # where the import library would have the same name
  set_target_properties(static PROPERTIES OUTPUT_NAME seqsmith_static)
endif()
foreach(library shared static)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/native/include> $<INSTALL_INTERFACE:include>)
endforeach()

add_executable(seqsmith-run run.c)
target_link_libraries(seqsmith-run PRIVATE static)

list(TRANSFORM runtime PREPEND -l REGEX "^[^-/]")
list(JOIN runtime " " runtime)
file(CONFIGURE OUTPUT seqsmith.pc @ONLY CONTENT [[
prefix=${pcfiledir}/../..

Name: seqsmith
Description: Runs Seqsmith models
Version: @version@
Cflags: -I${prefix}/include
Libs: -L${prefix}/lib -lseqsmith
Libs.private: @runtime@
]])
include(CMakePackageConfigHelpers)
write_basic_package_version_file(seqsmithConfigVersion.cmake VERSION ${version} COMPATIBILITY SameMajorVersion)

install(TARGETS shared static EXPORT seqsmith LIBRARY DESTINATION lib ARCHIVE DESTINATION lib RUNTIME DESTINATION bin)
install(TARGETS seqsmith-run DESTINATION bin)
install(FILES ${PROJECT_SOURCE_DIR}/native/include/seqsmith.h DESTINATION include)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/seqsmith.pc DESTINATION lib/pkgconfig)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/seqsmithConfigVersion.cmake DESTINATION lib/cmake/seqsmith)
install(EXPORT seqsmith FILE seqsmithConfig.cmake NAMESPACE seqsmith:: DESTINATION lib/cmake/seqsmith)
