# Each becomes a string literal in NAME.inc.
file(GLOB ASSETS CONFIGURE_DEPENDS report/assets/* cli/demo_job.py)
foreach(asset ${ASSETS})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${asset})
  get_filename_component(name ${asset} NAME)
  file(READ ${asset} TEXT)
  file(CONFIGURE OUTPUT ${GENERATED}/${name}.inc CONTENT "R\"asset(@TEXT@)asset\"\n" @ONLY)
endforeach()

# Everything from the Snapshot on. It links neither libbpf nor elfutils, which keeps it pure.
file(GLOB SOURCES CONFIGURE_DEPENDS base/*.cc snapshot/*.cc analysis/*.cc cluster/*.cc report/*.cc)
add_library(torchbpf_analysis STATIC ${SOURCES})
target_include_directories(torchbpf_analysis PUBLIC . ../include)
target_link_libraries(torchbpf_analysis PUBLIC abseil Threads::Threads PRIVATE nlohmann_json::nlohmann_json compression)
target_include_directories(torchbpf_analysis SYSTEM PRIVATE ${GENERATED} ${PROTOZERO} ${RAPIDJSON})

if(TORCHBPF_SANITIZE)
  # RapidJSON adds to a null pointer to see whether its stack has room.
  set_source_files_properties(snapshot/reader.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=pointer-overflow
                                                            SKIP_PRECOMPILE_HEADERS ON)
endif()

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS kernel/*.cc process/*.cc runtimes/*.cc capture/*.cc)
add_library(torchbpf_capture STATIC ${SOURCES})
add_dependencies(torchbpf_capture skeleton)
target_include_directories(torchbpf_capture SYSTEM PUBLIC ${GENERATED})
target_link_libraries(torchbpf_capture PUBLIC torchbpf_analysis tracing)
set_source_files_properties(kernel/tracer.cc kernel/profiler.cc PROPERTIES OBJECT_DEPENDS ${GENERATED}/tracer.skel.h)

file(GLOB SOURCES CONFIGURE_DEPENDS daemon/*.cc)
add_library(torchbpf_daemon STATIC ${SOURCES})
target_link_libraries(torchbpf_daemon PUBLIC torchbpf_capture PRIVATE http)

file(GLOB SOURCES CONFIGURE_DEPENDS cli/*.cc)
add_executable(torchbpf ${SOURCES})
set_source_files_properties(cli/main.cc PROPERTIES COMPILE_DEFINITIONS TORCHBPF_VERSION="${PROJECT_VERSION}")
target_link_libraries(torchbpf PRIVATE torchbpf_daemon CLI11::CLI11)
if(TORCHBPF_STATIC)
  target_link_options(torchbpf PRIVATE -static-pie -Wl,--gc-sections,-z,relro,-z,now)
endif()
set_target_properties(torchbpf PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

foreach(target torchbpf_analysis torchbpf_capture torchbpf_daemon torchbpf)
  target_precompile_headers(${target} PRIVATE <algorithm> <functional> <map> <set> <absl/container/flat_hash_map.h>
                            <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/strings/str_split.h>)
endforeach()

if(TORCHBPF_CUPTI)
  add_subdirectory(cupti)
endif()
