# What the commands are built on. include/torchbpf/engine.h is its interface.
file(GLOB SOURCES CONFIGURE_DEPENDS *.cc)
add_library(torchbpf_engine STATIC ${SOURCES})
target_link_libraries(torchbpf_engine PUBLIC torchbpf_daemon torchbpf_dumps)
target_precompile_headers(torchbpf_engine PRIVATE <algorithm> <functional> <map> <set> <absl/container/flat_hash_map.h>
                          <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/strings/str_split.h>)
unite_by_folder(torchbpf_engine)

set(SCHEMA ${PROJECT_SOURCE_DIR}/docs/report.schema.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${SCHEMA})
file(READ ${SCHEMA} TEXT)
file(CONFIGURE OUTPUT ${GENERATED}/report.schema.json.inc CONTENT "R\"asset(@TEXT@)asset\"\n" @ONLY)
