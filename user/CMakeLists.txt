# Each becomes a string literal in NAME.inc.
file(GLOB ASSETS CONFIGURE_DEPENDS report/assets/* cli/demo_job.py)
foreach(asset ${ASSETS})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${asset})
  get_filename_component(name ${asset} NAME)
  file(READ ${asset} TEXT)
  file(CONFIGURE OUTPUT ${GENERATED}/${name}.inc CONTENT "R\"asset(@TEXT@)asset\"\n" @ONLY)
endforeach()

# Everything from the Snapshot on. It links neither libbpf nor elfutils, which keeps it pure.
file(GLOB SOURCES CONFIGURE_DEPENDS base/*.cc snapshot/*.cc analysis/*.cc slow/*.cc cluster/*.cc report/*.cc monitor/*.cc)
add_library(torchbpf_analysis STATIC ${SOURCES})
set_source_files_properties(base/version.cc PROPERTIES COMPILE_DEFINITIONS TORCHBPF_VERSION="${PROJECT_VERSION}"
                                                       SKIP_PRECOMPILE_HEADERS ON)
target_include_directories(torchbpf_analysis PUBLIC . ../include)
target_link_libraries(torchbpf_analysis PUBLIC abseil unicode Threads::Threads PRIVATE compression)
target_include_directories(torchbpf_analysis SYSTEM PUBLIC ${RAPIDJSON} PRIVATE ${GENERATED} ${PROTOZERO})

# From a Target to a Look. It has no other way to the machine, and the build fails if it gets one.
file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS target/*.cc runtimes/*.cc capture/*.cc)
add_library(torchbpf_readers STATIC ${SOURCES})
target_link_libraries(torchbpf_readers PUBLIC torchbpf_analysis PRIVATE demangler disassembler)
add_custom_command(
  TARGET torchbpf_readers POST_BUILD
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLINKER=${CMAKE_LINKER} -DREADERS=$<TARGET_FILE:torchbpf_readers>
          -DANALYSIS=$<TARGET_FILE:torchbpf_analysis> -P ${CMAKE_CURRENT_SOURCE_DIR}/check_readers.cmake
  VERBATIM)
add_dependencies(torchbpf_readers torchbpf_analysis)
# That check goes by object files, so what the readers use must not share one with what reads files.
file(GLOB SOURCES base/*.cc snapshot/subset.cc)
set_source_files_properties(${SOURCES} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The dumps of PyTorch's Flight Recorder, whose entries are read as those in a job's memory are.
file(GLOB SOURCES CONFIGURE_DEPENDS dumps/*.cc)
add_library(torchbpf_dumps STATIC ${SOURCES})
target_link_libraries(torchbpf_dumps PUBLIC torchbpf_readers)

# The Target that is this machine.
file(GLOB SOURCES CONFIGURE_DEPENDS kernel/*.cc host/*.cc profile/*.cc)
add_library(torchbpf_host STATIC ${SOURCES})
add_dependencies(torchbpf_host skeleton)
target_include_directories(torchbpf_host SYSTEM PUBLIC ${GENERATED})
target_link_libraries(torchbpf_host PUBLIC torchbpf_readers tracing)
set_source_files_properties(kernel/tracer.cc kernel/profiler.cc PROPERTIES OBJECT_DEPENDS ${GENERATED}/tracer.skel.h)

file(GLOB SOURCES CONFIGURE_DEPENDS daemon/*.cc)
add_library(torchbpf_daemon STATIC ${SOURCES})
target_link_libraries(torchbpf_daemon PUBLIC torchbpf_host PRIVATE http)

add_subdirectory(engine)

file(GLOB SOURCES CONFIGURE_DEPENDS cli/*.cc)
add_executable(torchbpf ${SOURCES})
target_link_libraries(torchbpf PRIVATE torchbpf_engine CLI11::CLI11)
if(TORCHBPF_STATIC)
  target_link_options(torchbpf PRIVATE -static-pie -Wl,--gc-sections,-z,relro,-z,now)
endif()
set_target_properties(torchbpf PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

foreach(target torchbpf_analysis torchbpf_readers torchbpf_dumps torchbpf_host torchbpf_daemon torchbpf)
  target_precompile_headers(${target} PRIVATE <algorithm> <functional> <map> <set> <absl/container/flat_hash_map.h>
                            <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/strings/str_split.h>)
  unite_by_folder(${target})
endforeach()

# This halves the time of a build, but would hide a missing #include from the usual one.
if(CMAKE_BUILD_TYPE STREQUAL Quick)
  target_precompile_headers(torchbpf_analysis PRIVATE analysis/look_index.h base/text.h)
  target_precompile_headers(torchbpf_readers PRIVATE runtimes/readings.h runtimes/futex.h runtimes/owners.h)
  foreach(target torchbpf_host torchbpf_daemon torchbpf)
    target_precompile_headers(${target} PRIVATE target/target.h analysis/analysis.h)
  endforeach()
endif()

if(TORCHBPF_CUPTI)
  add_subdirectory(cupti)
endif()
