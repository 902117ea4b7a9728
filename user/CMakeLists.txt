# Each becomes a string literal in NAME.inc.
file(GLOB ASSETS CONFIGURE_DEPENDS report/assets/* cli/demo_job.py rules/advice.toml redact/phrases.toml)
foreach(asset ${ASSETS})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${asset})
  get_filename_component(name ${asset} NAME)
  file(READ ${asset} TEXT)
  file(CONFIGURE OUTPUT ${GENERATED}/${name}.inc CONTENT "R\"asset(@TEXT@)asset\"\n" @ONLY)
endforeach()

# The rule files, as a list of their names and texts.
file(GLOB LIBRARIES CONFIGURE_DEPENDS rules/libraries/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${LIBRARIES})
set(ALL_RULES "")
foreach(library ${LIBRARIES})
  get_filename_component(name ${library} NAME)
  file(READ ${library} TEXT)
  string(APPEND ALL_RULES "{\"${name}\", R\"asset(${TEXT})asset\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${GENERATED}/libraries.inc CONTENT "@ALL_RULES@" @ONLY)

# What the readers and the analysis share: plumbing, the snapshot's file, and the rules.
file(GLOB SOURCES CONFIGURE_DEPENDS base/*.cc snapshot/*.cc rules/*.cc)
add_library(torchbpf_base STATIC ${SOURCES})
set_source_files_properties(base/version.cc PROPERTIES COMPILE_DEFINITIONS TORCHBPF_VERSION="${PROJECT_VERSION}"
                                                       SKIP_PRECOMPILE_HEADERS ON)
target_include_directories(torchbpf_base PUBLIC . ../include)
target_link_libraries(torchbpf_base PUBLIC abseil unicode Threads::Threads PRIVATE compression)
target_include_directories(torchbpf_base SYSTEM PUBLIC ${RAPIDJSON} PRIVATE ${GENERATED} ${TOMLPLUSPLUS})

# Everything from the Snapshot on. It links neither libbpf nor elfutils, which keeps it pure.
file(GLOB SOURCES CONFIGURE_DEPENDS analysis/*.cc slow/*.cc cluster/*.cc report/*.cc redact/*.cc monitor/*.cc)
add_library(torchbpf_analysis STATIC ${SOURCES})
target_link_libraries(torchbpf_analysis PUBLIC torchbpf_base)
target_include_directories(torchbpf_analysis SYSTEM PRIVATE ${GENERATED} ${PROTOZERO})

# From a Target to an Inspection. The build fails if it gets another way to the machine, or uses the analysis.
file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS target/*.cc runtimes/*.cc capture/*.cc)
add_library(torchbpf_readers STATIC ${SOURCES})
target_link_libraries(torchbpf_readers PUBLIC torchbpf_base PRIVATE demangler disassembler)
add_custom_command(
  TARGET torchbpf_readers POST_BUILD
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLINKER=${CMAKE_LINKER} -DREADERS=$<TARGET_FILE:torchbpf_readers>
          -DBASE=$<TARGET_FILE:torchbpf_base> -P ${CMAKE_CURRENT_SOURCE_DIR}/check_readers.cmake
  VERBATIM)
add_dependencies(torchbpf_readers torchbpf_base)
# That check goes by object files, so what the readers use must not share one with what reads files.
# The files that hold rules or advice stand alone too, so that rewording those rebuilds one small file.
file(GLOB SOURCES base/*.cc rules/*.cc snapshot/subset.cc snapshot/unseen.cc)
set_source_files_properties(${SOURCES} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The dumps of PyTorch's Flight Recorder, whose entries are read as those in a job's memory are.
file(GLOB SOURCES CONFIGURE_DEPENDS dumps/*.cc)
add_library(torchbpf_dumps STATIC ${SOURCES})
target_link_libraries(torchbpf_dumps PUBLIC torchbpf_readers torchbpf_analysis)

# The Target that is this machine.
file(GLOB SOURCES CONFIGURE_DEPENDS kernel/*.cc host/*.cc profile/*.cc)
add_library(torchbpf_host STATIC ${SOURCES})
add_dependencies(torchbpf_host skeleton)
target_include_directories(torchbpf_host SYSTEM PUBLIC ${GENERATED})
target_link_libraries(torchbpf_host PUBLIC torchbpf_readers torchbpf_analysis tracing)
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

foreach(target torchbpf_base torchbpf_analysis torchbpf_readers torchbpf_dumps torchbpf_host torchbpf_daemon torchbpf)
  target_precompile_headers(${target} PRIVATE <algorithm> <functional> <map> <set> <absl/container/flat_hash_map.h>
                            <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/strings/str_split.h>)
  unite_by_folder(${target})
endforeach()

# This halves the time of a build, but would hide a missing #include from the usual one.
if(CMAKE_BUILD_TYPE STREQUAL Quick)
  target_precompile_headers(torchbpf_analysis PRIVATE analysis/inspection_index.h base/text.h)
  target_precompile_headers(torchbpf_readers PRIVATE runtimes/readings.h runtimes/futex.h runtimes/owners.h)
  foreach(target torchbpf_host torchbpf_daemon torchbpf)
    target_precompile_headers(${target} PRIVATE target/target.h analysis/analysis.h)
  endforeach()
endif()

if(TORCHBPF_CUPTI)
  add_subdirectory(cupti)
endif()
