# pip cannot install system packages. This names all that are missing at once, before minutes of compiling.
set(CMAKE_LIBRARY_ARCHITECTURE ${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu)

# KIND is program, file or library. The rest is what CMake's find_KIND takes.
function(need package kind)
  cmake_language(CALL find_${kind} found NAMES ${ARGN} NO_CACHE)
  if(NOT found)
    set(MISSING ${MISSING} ${package} PARENT_SCOPE)
  endif()
endfunction()

if(NOT DEFINED ENV{CXX} AND NOT CMAKE_CXX_COMPILER)
  need(g++ program c++ g++ clang++)
endif()
need(clang program clang)
need(pkg-config program pkg-config pkgconf)
cmake_host_system_information(RESULT DISTRIBUTION QUERY DISTRIB_ID)
if(DISTRIBUTION STREQUAL ubuntu)
  file(GLOB UBUNTU_TOOLS /usr/lib/linux-tools/*)
  need(linux-tools-generic program bpftool HINTS ${UBUNTU_TOOLS} PATHS /usr/sbin)
else()
  need(bpftool program bpftool PATHS /usr/sbin)
endif()
need(libcli11-dev file CLI/CLI.hpp)
need(libprotozero-dev file protozero/pbf_writer.hpp)
need(libtomlplusplus-dev file toml++/toml.h)
need(rapidjson-dev file rapidjson/document.h)
need(libabsl-dev library libabsl_base.a PATHS /usr/lib64)
need(zlib1g-dev library libz.a PATHS /usr/lib64)
foreach(name archive bpf bz2 capstone dw elf event iberty lzma utf8proc zstd)
  need(lib${name}-dev library lib${name}.a PATHS /usr/lib64)
endforeach()

if(MISSING)
  list(JOIN MISSING " " MISSING)
  message(FATAL_ERROR "torchbpf is a C++ program, and some of what it takes to build it is missing. "
                      "On Debian 12, Ubuntu 24.04 or later, run this and try again:\n"
                      "  sudo apt-get install ${MISSING}\n"
                      "Elsewhere, install their equivalents, with the static libraries. If you cannot install packages "
                      "here, run tools/package on another machine and install the wheel that it makes.")
endif()
