gesso_module(gesso_base
  SOURCES buffer.c choices.c clock.c disk_${GESSO_SYSTEM}.c error.c file.c file_${GESSO_SYSTEM}.c find.c json.c listener.c free.c memory.c pool.c str.c
          suggest.c system_${GESSO_SYSTEM}.c
  USES Threads::Threads ${CMAKE_DL_LIBS} m dep::jansson dep::utf8proc $<$<BOOL:${WIN32}>:bcrypt>)
target_compile_definitions(gesso_base PRIVATE _POSIX_C_SOURCE=200809L _FILE_OFFSET_BITS=64)

# For programs alone: the library has no global state, signal handler or socket.
add_library(gesso_process STATIC process_${GESSO_SYSTEM}.c sockets_${GESSO_SYSTEM}.c)
target_compile_definitions(gesso_process PUBLIC _POSIX_C_SOURCE=200809L)
target_compile_options(gesso_process PRIVATE ${GESSO_WARNINGS})
target_link_libraries(gesso_process PUBLIC gesso_base $<$<BOOL:${WIN32}>:ws2_32>)
