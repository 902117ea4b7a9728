cmake_minimum_required(VERSION 3.22)
project(torchbpf VERSION 0.2.0 LANGUAGES CXX)
include(CMakeDependentOption)

option(TORCHBPF_TESTS "Build the unit tests" ON)
option(TORCHBPF_CUPTI "Build libtorchbpf_cupti.so if CUPTI's headers are found" ON)
option(TORCHBPF_WERROR "Treat warnings as errors" OFF)
option(TORCHBPF_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
cmake_dependent_option(TORCHBPF_STATIC "Link one self-contained executable" ON "NOT TORCHBPF_SANITIZE" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_QUICK "-O0 -DNDEBUG") # For a build that only runs the rootless tests once.
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD ON) # It can hide a missing #include, so tools/lint also compiles each file alone.

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # It caches what uses a precompiled header only with the first setting.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_SLOPPINESS=pch_defines,time_macros
                                  CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
  add_compile_options($<IF:$<CXX_COMPILER_ID:GNU>,-fpch-preprocess,SHELL:-Xclang\ -fno-pch-timestamp>)
endif()

set(WARNINGS -Wall -Wextra $<$<BOOL:${TORCHBPF_WERROR}>:-Werror>)
# Designated initialisers leave fields at their defaults on purpose, and GCC warns of each.
add_compile_options(${WARNINGS} -Wno-missing-field-initializers)
# We index by numbers that other users' processes supply.
add_compile_definitions(_GLIBCXX_ASSERTIONS)
set(BPF_ARCH x86)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(BPF_ARCH arm64)
  add_compile_options(-fsigned-char) # So that both processors decode bytes alike.
  add_compile_options(-Wno-psabi) # Its notes are about linking with code from GCC 9.
endif()
if(TORCHBPF_SANITIZE)
  add_compile_options(-g1 -fsanitize=address,undefined -fno-sanitize-recover=all
                      $<$<CXX_COMPILER_ID:Clang>:-fsanitize-ignorelist=${CMAKE_SOURCE_DIR}/tests/sanitizer-ignorelist.txt>)
  if(NOT CMAKE_BUILD_TYPE STREQUAL Quick)
    add_compile_options(-O1 $<$<CXX_COMPILER_ID:Clang>:-fsanitize=fuzzer-no-link>)
  endif()
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_path(LIBARCHIVE archive.h REQUIRED)
find_path(LIBIBERTY libiberty/demangle.h REQUIRED)
find_path(PROTOZERO protozero/pbf_writer.hpp REQUIRED)
find_path(RAPIDJSON rapidjson/document.h REQUIRED)
find_path(TOMLPLUSPLUS toml++/toml.h REQUIRED)

# By their bare names, so that the linker takes the archives for the program and the shared libraries for the tests.
function(add_libraries name)
  pkg_check_modules(${name} REQUIRED ${ARGN})
  add_library(${name} INTERFACE)
  target_include_directories(${name} SYSTEM INTERFACE ${${name}_INCLUDE_DIRS})
  target_link_directories(${name} INTERFACE ${${name}_STATIC_LIBRARY_DIRS})
  string(REPLACE ";" ",-l" names "${${name}_STATIC_LIBRARIES}")
  target_link_libraries(${name} INTERFACE "-Wl,--start-group,-l${names},--end-group")
endfunction()
add_libraries(abseil absl_flat_hash_map absl_statusor absl_str_format absl_time)
# Not by libarchive.pc, which asks for the libraries of formats that we never read.
add_libraries(compression zlib libzstd liblzma)
target_link_libraries(compression INTERFACE "-Wl,--start-group,-larchive,-lbz2,-lz,-lzstd,-llzma,--end-group")
target_include_directories(compression SYSTEM INTERFACE ${LIBARCHIVE})
add_libraries(unicode libutf8proc)
add_libraries(tracing libbpf>=1.0 libdw libelf)
add_libraries(disassembler capstone)
add_libraries(http libevent_core libevent_extra)
add_library(demangler INTERFACE)
target_include_directories(demangler SYSTEM INTERFACE ${LIBIBERTY})
target_link_libraries(demangler INTERFACE iberty)

# The files of each folder are compiled as one, which more than halves a build from nothing.
function(unite_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

set(GENERATED ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${GENERATED})
add_subdirectory(bpf)
add_subdirectory(user)
add_subdirectory(packaging)

if(TORCHBPF_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
