# A job may run on a far older glibc than the build does, so the library asks for nothing newer than glibc 2.17 has.
#
# glibc 2.32 and 2.34 moved these functions into libc.so.6 and gave them new versions. Linking against stubs of their
# old libraries asks for the old versions, which every glibc has. The stubs are never installed or loaded.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(FIRST_VERSION GLIBC_2.2.5)
else()
  set(FIRST_VERSION GLIBC_2.17)
endif()

function(link_stub name soversion)
  set(stub ${CMAKE_CURRENT_BINARY_DIR}/${name}_stub)
  list(TRANSFORM ARGN REPLACE .+ "extern \"C\" void \\0() {}\n" OUTPUT_VARIABLE functions)
  string(JOIN "" functions ${functions})
  file(CONFIGURE OUTPUT ${stub}.cc CONTENT "${functions}")
  file(CONFIGURE OUTPUT ${stub}.map CONTENT "${FIRST_VERSION} { global: ${ARGN}; local: *; };\n")
  add_library(${name}_stub SHARED ${stub}.cc)
  set_target_properties(${name}_stub PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion})
  target_compile_options(${name}_stub PRIVATE -fno-sanitize=all)
  target_link_options(${name}_stub PRIVATE -nostdlib -Wl,--version-script=${stub}.map -fno-sanitize=all)
  target_link_libraries(torchbpf_cupti PRIVATE ${name}_stub)
endfunction()
link_stub(dl 2 dlopen dlsym)
link_stub(pthread 0 pthread_create pthread_detach pthread_sigmask)
set_target_properties(torchbpf_cupti PROPERTIES SKIP_BUILD_RPATH ON)

# libstdc++.a needs a glibc as new as its own. This leaves it nothing to supply.
target_sources(torchbpf_cupti PRIVATE cxx_runtime.cc)
target_compile_options(torchbpf_cupti PRIVATE -fno-exceptions)
# Its headers would export those functions, and the job's other libraries must never get them.
set(EXPORTS ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
file(CONFIGURE OUTPUT ${EXPORTS} CONTENT "{ global: InitializeInjection; torchbpf_kernel_ledger; local: *; };\n")
target_link_options(torchbpf_cupti PRIVATE -Wl,--version-script=${EXPORTS},--as-needed,-z,relro,-z,now)
