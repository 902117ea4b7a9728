# Fails if the readers, with the parts of the base library that they pull in, call anything that could reach the machine.
# C functions must be on the list below. Of C++'s, those for files, streams, threads and clocks are refused.
set(harmless
    "mem[a-z]+|bcmp|str(len|nlen|cmp|ncmp|chr)|fnmatch|free|abort|abs|inet_ntop|htonl|sigabbrev_np|gnu_dev_[a-z]+|strerror.*"
    "cs_[a-z_]+|utf8proc_[a-z_0-9]+|cplus_demangle|_Unwind_.*|_GLOBAL_OFFSET_TABLE_|__cxa_.*|__gxx_.*|__dso_handle"
    "__dynamic_cast|__libc_single_threaded|__stack_chk_fail|__(mem|str)[a-z]+_chk|__tls_get_addr|__u?(div|mod)ti3"
    "__aarch64_(cas|swp|ld)[a-z0-9_]+|__stack_chk_guard"
    "__(asan|ubsan|sanitizer|sancov|start|stop)_.*")
list(JOIN harmless "|" harmless)
set(harmful "filesystem|basic_(i|o)?fstream|basic_filebuf|St6thread|_clock3now|4absl.*(3Now|GetCurrentTime|Sleep)")

execute_process(COMMAND ${LINKER} -r --whole-archive ${READERS} --no-whole-archive ${BASE} -o ${READERS}.o
                COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${NM} --undefined-only --format=posix ${READERS}.o OUTPUT_VARIABLE table
                COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE ${READERS}.o)
string(REGEX MATCHALL "[^\n ]+ U" symbols "${table}")
list(TRANSFORM symbols REPLACE " U$" "")
set(refused)
foreach(symbol ${symbols})
  # One of ours that is still undefined lies in the analysis, or in the library that does touch the machine.
  if(symbol MATCHES "^_ZNK?8torchbpf|${harmful}" OR NOT symbol MATCHES "^(_Z.*|${harmless})$")
    list(APPEND refused ${symbol})
  endif()
endforeach()
if(refused)
  file(REMOVE ${READERS})
  message(FATAL_ERROR "The readers may reach the machine only through Target, but they use: ${refused}")
endif()
