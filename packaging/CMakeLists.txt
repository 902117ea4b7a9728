# What `cmake --install` and the .deb hold.
set(MADE torchbpf.8.gz torchbpf _torchbpf torchbpf.fish)
add_custom_command(
  OUTPUT ${MADE}
  COMMAND $<TARGET_FILE:torchbpf> manual man > torchbpf.8
  COMMAND gzip -9nf torchbpf.8
  COMMAND $<TARGET_FILE:torchbpf> manual bash > torchbpf
  COMMAND $<TARGET_FILE:torchbpf> manual zsh > _torchbpf
  COMMAND $<TARGET_FILE:torchbpf> manual fish > torchbpf.fish
  DEPENDS $<TARGET_FILE:torchbpf>)
add_custom_target(manual ALL DEPENDS ${MADE})
add_dependencies(manual torchbpf)

# The program carries these libraries, so it goes with their notices.
file(READ ../LICENSE COPYRIGHT)
foreach(package libc6-dev libstdc++6 libabsl-dev libbpf-dev libbz2-dev libcapstone-dev libcli11-dev libelf-dev libevent-dev
                liblzma-dev libprotozero-dev libzstd-dev nlohmann-json3-dev rapidjson-dev zlib1g-dev)
  if(EXISTS /usr/share/doc/${package}/copyright)
    file(READ /usr/share/doc/${package}/copyright notice)
    string(APPEND COPYRIGHT "\n==== ${package} ====\n\n${notice}")
  endif()
endforeach()
set(HERE ${CMAKE_CURRENT_BINARY_DIR})
file(WRITE ${HERE}/copyright "${COPYRIGHT}")

install(TARGETS torchbpf)
install(FILES torchbpf.service DESTINATION lib/systemd/system)
install(FILES torchbpf.rules.yml torchbpf.daemonset.yml DESTINATION share/torchbpf)
install(FILES ${HERE}/torchbpf.8.gz DESTINATION share/man/man8)
install(FILES ${HERE}/torchbpf DESTINATION share/bash-completion/completions)
install(FILES ${HERE}/_torchbpf DESTINATION share/zsh/vendor-completions)
install(FILES ${HERE}/torchbpf.fish DESTINATION share/fish/vendor_completions.d)
install(FILES ${HERE}/copyright ../README.md DESTINATION share/doc/torchbpf)
install(DIRECTORY ../docs DESTINATION share/doc/torchbpf)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The torchbpf project <root@localhost>" CACHE STRING "The .deb's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "tells why a PyTorch job hangs, without stopping it")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Attaches with eBPF and follows the waits across threads, processes, ranks
and hosts to the source line that holds everyone up.")
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/postinst ${CMAKE_CURRENT_SOURCE_DIR}/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
                                                WORLD_EXECUTE)
include(CPack)
