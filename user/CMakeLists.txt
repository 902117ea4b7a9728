# Each becomes a string literal in NAME.inc.
file(GLOB ASSETS CONFIGURE_DEPENDS report/assets/* cli/demo_job.py)
foreach(asset ${ASSETS})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${asset})
  get_filename_component(name ${asset} NAME)
  file(READ ${asset} TEXT)
  file(CONFIGURE OUTPUT ${GENERATED}/${name}.inc CONTENT "R\"asset(@TEXT@)asset\"\n" @ONLY)
endforeach()

# Everything from the Snapshot on. It links neither libbpf nor elfutils, which keeps it pure.
file(GLOB SOURCES CONFIGURE_DEPENDS base/*.cc snapshot/*.cc analysis/*.cc report/*.cc)
add_library(torchbpf_analysis STATIC ${SOURCES})
target_include_directories(torchbpf_analysis PUBLIC . ../include)
target_link_libraries(
  torchbpf_analysis
  PUBLIC absl::flat_hash_map absl::flat_hash_set absl::node_hash_map absl::statusor absl::str_format absl::strings absl::time
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_include_directories(torchbpf_analysis SYSTEM PRIVATE ${GENERATED} ${PROTOZERO})

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS kernel/*.cc process/*.cc runtimes/*.cc capture/*.cc)
add_library(torchbpf_capture STATIC ${SOURCES})
add_dependencies(torchbpf_capture skeleton)
target_include_directories(torchbpf_capture SYSTEM PUBLIC ${GENERATED})
target_link_libraries(torchbpf_capture PUBLIC torchbpf_analysis PkgConfig::libbpf PkgConfig::elfutils Threads::Threads
                                              ${ZYDIS})
set_source_files_properties(kernel/tracer.cc kernel/profiler.cc PROPERTIES OBJECT_DEPENDS ${GENERATED}/tracer.skel.h)

file(GLOB SOURCES CONFIGURE_DEPENDS daemon/*.cc)
add_library(torchbpf_daemon STATIC ${SOURCES})
target_link_libraries(torchbpf_daemon PUBLIC torchbpf_capture PRIVATE absl::cleanup PkgConfig::prometheus)

file(GLOB SOURCES CONFIGURE_DEPENDS cli/*.cc)
add_executable(torchbpf ${SOURCES})
set_source_files_properties(cli/main.cc PROPERTIES COMPILE_DEFINITIONS TORCHBPF_VERSION="${PROJECT_VERSION}")
target_link_libraries(torchbpf PRIVATE torchbpf_daemon absl::cleanup CLI11::CLI11)
set_target_properties(torchbpf PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS torchbpf)
install(FILES ../packaging/torchbpf.service DESTINATION lib/systemd/system)
install(FILES ../packaging/torchbpf.rules.yml DESTINATION share/torchbpf)

if(TORCHBPF_CUPTI)
  add_subdirectory(cupti)
endif()
