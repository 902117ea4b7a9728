# The program carries these libraries, so it goes with their notices.
set(LINKED libc6-dev libstdc++6 libabsl-dev libarchive-dev libbpf-dev libbz2-dev libcapstone-dev libcli11-dev libdw-dev
           libevent-dev libiberty-dev liblzma-dev libprotozero-dev libtomlplusplus-dev libutf8proc-dev libzstd-dev
           rapidjson-dev zlib1g-dev)
file(READ ../LICENSE COPYRIGHT)
foreach(package ${LINKED})
  if(NOT EXISTS /usr/share/doc/${package}/copyright)
    message(WARNING "/usr/share/doc/${package}/copyright is missing. Add that library's notice if you pass the program on.")
    continue()
  endif()
  # The LGPL asks for the sources of the very version that was linked. A cross-build does not link the installed one.
  set(source "")
  if(NOT CMAKE_CROSSCOMPILING)
    execute_process(COMMAND dpkg-query -W -f ", from \${source:Package} \${source:Version}\n" ${package}
                    OUTPUT_VARIABLE source ERROR_QUIET)
    string(REGEX REPLACE "\n.*" "" source "${source}")
  endif()
  file(READ /usr/share/doc/${package}/copyright notice)
  string(APPEND COPYRIGHT "\n==== ${package}${source} ====\n\n${notice}")
endforeach()
file(WRITE ${HERE}/copyright "${COPYRIGHT}")

# They refer to texts that only Debian and its derivatives have, so the wheel and the lone program take those along.
file(GLOB COMMON_LICENSES /usr/share/common-licenses/*)
foreach(license ${COMMON_LICENSES})
  string(FIND "${COPYRIGHT}" ${license} mention)
  if(mention GREATER -1 AND NOT IS_SYMLINK ${license})
    file(READ ${license} text)
    string(APPEND TEXTS "\n==== ${license} ====\n\n${text}")
  endif()
endforeach()
file(WRITE ${HERE}/standalone/copyright "${COPYRIGHT}${TEXTS}")
