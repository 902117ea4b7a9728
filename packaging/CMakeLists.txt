# What `cmake --install` and the .deb hold.
set(MADE torchbpf.8.gz torchbpf _torchbpf torchbpf.fish)
add_custom_command(
  OUTPUT ${MADE}
  COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:torchbpf> manual man > torchbpf.8
  COMMAND gzip -9nf torchbpf.8
  COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:torchbpf> manual bash > torchbpf
  COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:torchbpf> manual zsh > _torchbpf
  COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:torchbpf> manual fish > torchbpf.fish
  DEPENDS $<TARGET_FILE:torchbpf>)
add_custom_target(manual ALL DEPENDS ${MADE})
add_dependencies(manual torchbpf)

set(HERE ${CMAKE_CURRENT_BINARY_DIR})
include(notices.cmake)

install(TARGETS torchbpf)
install(FILES torchbpf.service DESTINATION lib/systemd/system)
install(FILES torchbpf.rules.yml torchbpf.dashboard.json torchbpf.daemonset.yml ../docs/report.schema.json
        DESTINATION share/torchbpf)
install(FILES ${HERE}/torchbpf.8.gz DESTINATION share/man/man8)
install(FILES ${HERE}/torchbpf DESTINATION share/bash-completion/completions)
install(FILES ${HERE}/_torchbpf DESTINATION share/zsh/vendor-completions)
install(FILES ${HERE}/torchbpf.fish DESTINATION share/fish/vendor_completions.d)
install(FILES ${HERE}/copyright ../README.md DESTINATION share/doc/torchbpf)
install(DIRECTORY ../docs DESTINATION share/doc/torchbpf)
install(FILES lintian-overrides DESTINATION share/lintian/overrides RENAME torchbpf COMPONENT debian EXCLUDE_FROM_ALL)

# The project has no address. Whoever passes the package on can give their own, as to Debian's tools.
if(DEFINED ENV{DEBFULLNAME} AND DEFINED ENV{DEBEMAIL})
  set(CPACK_DEBIAN_PACKAGE_MAINTAINER "$ENV{DEBFULLNAME} <$ENV{DEBEMAIL}>")
else()
  set(CPACK_DEBIAN_PACKAGE_MAINTAINER "The torchbpf authors")
endif()
if(TARGET torchbpf_cupti)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.17)")
endif()
if(NOT TORCHBPF_STATIC)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()
set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} torchbpf ALL / ${PROJECT_BINARY_DIR} torchbpf debian /)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "tells why a PyTorch job hangs, without stopping it")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Attaches with eBPF and follows the waits across threads, processes, ranks
and hosts to the source line that holds everyone up.
.
This package has the program, a systemd unit for its daemon, and rules and a
dashboard for Prometheus. The daemon stays off until it is enabled.")
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "openssh-client, prometheus, slurm-client")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/postinst ${CMAKE_CURRENT_SOURCE_DIR}/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
                                                WORLD_EXECUTE)
include(CPack)
