cmake_minimum_required(VERSION 3.22)
project(torchbpf VERSION 0.1.0 LANGUAGES CXX)

option(TORCHBPF_TESTS "Build the unit tests" ON)
option(TORCHBPF_WERROR "Treat warnings as errors" OFF)
option(TORCHBPF_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(WARNINGS -Wall -Wextra $<$<BOOL:${TORCHBPF_WERROR}>:-Werror>)
# Designated initialisers leave fields at their defaults on purpose, and GCC warns of each.
add_compile_options(${WARNINGS} -Wno-missing-field-initializers)
# We index by numbers that other users' processes supply.
add_compile_definitions(_GLIBCXX_ASSERTIONS)
if(TORCHBPF_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(absl REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_library(ZYDIS Zydis REQUIRED)
pkg_check_modules(libbpf REQUIRED IMPORTED_TARGET libbpf>=1.0)
pkg_check_modules(elfutils REQUIRED IMPORTED_TARGET libdw libelf)

set(GENERATED ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${GENERATED})
add_subdirectory(bpf)
add_subdirectory(user)

if(TORCHBPF_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
