# A user's project, in plain C. The test adds main.c, from the manual.
cmake_minimum_required(VERSION 3.16)
project(outside LANGUAGES C)
set(CMAKE_C_STANDARD 99)
add_compile_options(-Wall -Wextra -pedantic -Werror)

find_package(seqsmith 0.1 REQUIRED)
foreach(library seqsmith seqsmith_static)
  add_executable(with_${library} main.c)
  target_link_libraries(with_${library} PRIVATE seqsmith::${library})
endforeach()
