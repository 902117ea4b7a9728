# What the wheel holds. scikit-build-core starts here; see pyproject.toml.
cmake_minimum_required(VERSION 3.22)
project(torchbpf_wheel LANGUAGES NONE)

set(TORCHBPF_BUILT "" CACHE PATH "A finished build folder to take the files from, instead of building")
if(NOT TORCHBPF_BUILT)
  include(prerequisites.cmake)
  option(TORCHBPF_TESTS "Build the unit tests" OFF)
  foreach(packages ${CMAKE_PREFIX_PATH})
    file(GLOB headers ${packages}/nvidia/cu13/include)
    list(APPEND CMAKE_INCLUDE_PATH ${headers})
  endforeach()
  set(TORCHBPF_BUILT ${PROJECT_BINARY_DIR}/torchbpf)
  add_subdirectory(../.. ${TORCHBPF_BUILT} EXCLUDE_FROM_ALL)
endif()

set(STAGE ${PROJECT_BINARY_DIR}/stage)
add_custom_target(stage ALL COMMAND ${CMAKE_COMMAND} --install ${TORCHBPF_BUILT} --strip --prefix ${STAGE} VERBATIM)
if(TARGET manual)
  add_dependencies(stage manual)
endif()

install(PROGRAMS ${STAGE}/bin/torchbpf DESTINATION ${SKBUILD_SCRIPTS_DIR})
# The data folder is the one above bin, so the program finds this as it does under /usr.
install(FILES ${STAGE}/lib/torchbpf/libtorchbpf_cupti.so DESTINATION ${SKBUILD_DATA_DIR}/lib/torchbpf OPTIONAL)
install(DIRECTORY ${STAGE}/share/man ${STAGE}/share/bash-completion DESTINATION ${SKBUILD_DATA_DIR}/share)
install(FILES ${TORCHBPF_BUILT}/packaging/standalone/copyright DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
