# What the commands are built on.
add_library(torchbpf_engine INTERFACE)
target_link_libraries(torchbpf_engine INTERFACE torchbpf_daemon torchbpf_dumps)
