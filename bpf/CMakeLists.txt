# Compiles the programs, links them into one object and embeds that in a skeleton header.
find_program(CLANG clang REQUIRED)
# Ubuntu's /usr/sbin/bpftool is a wrapper that works only if the running kernel's tools are installed.
file(GLOB UBUNTU_TOOLS /usr/lib/linux-tools/*)
find_program(BPFTOOL bpftool HINTS ${UBUNTU_TOOLS} PATHS /usr/sbin REQUIRED)

file(GLOB SOURCES CONFIGURE_DEPENDS *.bpf.c ../user/runtimes/*/*.bpf.c)
file(GLOB HEADERS CONFIGURE_DEPENDS *.h ../vmlinux/*.h ../include/torchbpf/records.h ../include/torchbpf/arch.h
     ../include/torchbpf/x86_64.h ../include/torchbpf/aarch64.h ../user/runtimes/*/probe_record.h)
list(TRANSFORM tracing_INCLUDE_DIRS PREPEND -idirafter)
foreach(source ${SOURCES})
  get_filename_component(name ${source} NAME_WLE)
  add_custom_command(
    OUTPUT ${name}.o
    COMMAND ${CLANG} -target bpf -D__TARGET_ARCH_${BPF_ARCH} -O2 -g -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=. ${WARNINGS}
            -I${CMAKE_CURRENT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/vmlinux -I${PROJECT_SOURCE_DIR}/include ${tracing_INCLUDE_DIRS}
            -c ${source} -o ${name}.o
    DEPENDS ${source} ${HEADERS}
    COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND OBJECTS ${name}.o)
endforeach()

add_custom_command(
  OUTPUT ${GENERATED}/tracer.skel.h
  COMMAND ${BPFTOOL} gen object tracer.o ${OBJECTS}
  COMMAND ${BPFTOOL} gen skeleton tracer.o name tracer_bpf > ${GENERATED}/tracer.skel.h
  DEPENDS ${OBJECTS}
  VERBATIM)
add_custom_target(skeleton DEPENDS ${GENERATED}/tracer.skel.h)
