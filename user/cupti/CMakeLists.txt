# libtorchbpf_cupti.so, where CUPTI's headers are at hand. It links no CUDA library: it uses the job's own CUPTI.
file(GLOB WHEEL_HEADERS ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/nvidia/*/include)
foreach(header cupti.h cuda.h crt/host_defines.h)
  string(MAKE_C_IDENTIFIER CUDA_INCLUDE_${header} folder)
  find_path(${folder} ${header} HINTS ENV CUDA_HOME PATHS /usr/local/cuda ${WHEEL_HEADERS}
            PATH_SUFFIXES include extras/CUPTI/include)
  if(NOT ${folder})
    message(STATUS "No ${header}, so libtorchbpf_cupti.so is left out. Set CUDA_HOME to build it.")
    return()
  endif()
  list(APPEND CUDA_HEADERS ${${folder}})
endforeach()

file(STRINGS ${CUDA_INCLUDE_cupti_h}/cupti_driver_cbid.h RECENT_ENOUGH REGEX cuLaunchKernelEx)
if(NOT RECENT_ENOUGH)
  message(STATUS "CUPTI is older than 11.8, so libtorchbpf_cupti.so is left out.")
  return()
endif()

add_library(torchbpf_bookkeeper INTERFACE)
target_sources(torchbpf_bookkeeper INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/bookkeeper.cc)
target_include_directories(torchbpf_bookkeeper INTERFACE .. ../../include)
target_include_directories(torchbpf_bookkeeper SYSTEM INTERFACE ${CUDA_HEADERS})

# It is loaded into programs that bring their own C++ library and no sanitizer.
add_library(torchbpf_cupti MODULE injection.cc)
target_compile_options(torchbpf_cupti PRIVATE -fvisibility=hidden -fno-sanitize=all)
target_link_options(torchbpf_cupti PRIVATE -static-libstdc++ -Wl,--exclude-libs,ALL,-z,nodelete -fno-sanitize=all)
target_link_libraries(torchbpf_cupti PRIVATE torchbpf_bookkeeper)
include(old_glibc.cmake)
set_target_properties(torchbpf_cupti PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(torchbpf torchbpf_cupti)
install(TARGETS torchbpf_cupti DESTINATION lib/torchbpf)
