# Each target is tests/bin/fuzz_NAME. Without GESSO_FUZZ it only replays the files that it is given.
option(GESSO_FUZZ "Link the fuzz targets with libFuzzer, as `make fuzz` does" OFF)
if(WIN32)
  return()
endif()

add_compile_definitions(_XOPEN_SOURCE=700)
add_library(fuzz_support STATIC fuzz.c exact_arena.c weights.c)
target_compile_options(fuzz_support PUBLIC ${GESSO_WARNINGS})
target_link_libraries(fuzz_support PUBLIC gesso_weights gesso_pictures)
target_link_options(fuzz_support INTERFACE LINKER:--undefined=__wrap_mem_arena_alloc
  LINKER:--wrap=mem_arena_alloc,--wrap=mem_arena_strndup,--wrap=mem_arena_clear)

foreach(part mutate_text replay)
  add_library(fuzz_${part} OBJECT ${part}.c)
  target_link_libraries(fuzz_${part} PRIVATE fuzz_support)
endforeach()
add_custom_target(fuzzers)

# gesso_fuzz(NAME [TEXT] [SOURCES file...] [USES module...]): TEXT is for inputs of JSON or lines.
function(gesso_fuzz name)
  cmake_parse_arguments(ARG "TEXT" "" "SOURCES;USES" ${ARGN})
  add_executable(fuzz_${name} ${name}.c ${ARG_SOURCES})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support ${ARG_USES})
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  if(GESSO_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    target_link_libraries(fuzz_${name} PRIVATE $<$<BOOL:${ARG_TEXT}>:fuzz_mutate_text>)
  else()
    target_link_libraries(fuzz_${name} PRIVATE fuzz_replay)
  endif()
  add_dependencies(fuzzers fuzz_${name})
endfunction()

gesso_fuzz(safetensors TEXT)
gesso_fuzz(gguf)
gesso_fuzz(torch)
gesso_fuzz(tokenizers USES gesso_text)
gesso_fuzz(prompt USES gesso_request gesso_engine)
gesso_fuzz(graphs TEXT USES gesso_comfy)

add_library(fuzz_jobs OBJECT jobs.c)
target_link_libraries(fuzz_jobs PUBLIC fuzz_support gesso_program gesso_engine)
target_link_options(fuzz_jobs INTERFACE LINKER:--wrap=gesso_job_run,--wrap=gesso_devices,--wrap=socket
  LINKER:--wrap=gesso_engine_encode,--wrap=job_try_plan,--wrap=file_open,--wrap=os_stream)

gesso_fuzz(flags TEXT USES fuzz_jobs)
target_link_options(fuzz_flags PRIVATE
  LINKER:--wrap=session_open,--wrap=session_run,--wrap=session_close
  LINKER:--wrap=output_check,--wrap=journal_open,--wrap=journal_kept)

# libmicrohttpd's reader of forms asks this program for the request's headers.
gesso_fuzz(requests TEXT USES fuzz_jobs)
target_link_options(fuzz_requests PRIVATE LINKER:--wrap=exchange_submit,--wrap=MHD_create_response_from_buffer)

# No kernel is run, and instrumenting them takes minutes.
if(GESSO_FUZZ)
  foreach(module cpu ref vulkan)
    target_compile_options(gesso_${module} PRIVATE -fno-sanitize=all -O0)
  endforeach()
  foreach(module graph models plan run) # nor is a graph a path through a parser
    target_compile_options(gesso_${module} PRIVATE -fno-sanitize=fuzzer-no-link)
  endforeach()
endif()
