# The program again, on a GPU that fails when it is told to.
add_executable(faulty_gesso faulty.c ${PROJECT_SOURCE_DIR}/apps/cli/main.c)
target_link_libraries(faulty_gesso PRIVATE gesso_program gesso_engine fake_gpu)
target_link_options(faulty_gesso PRIVATE LINKER:--wrap=gesso_engine_open,--wrap=gesso_job_run,--wrap=os_seconds
  LINKER:--wrap=gesso_image_encode,--wrap=gesso_runtime_open)
set_target_properties(faulty_gesso PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# stress.py computes on one thread, and under ThreadSanitizer the arithmetic would take nearly all of its time.
option(GESSO_STRESS_THREADS "With -fsanitize=thread, leave the CPU's kernels out" OFF)
if(GESSO_STRESS_THREADS)
  target_compile_options(gesso_cpu PRIVATE -fno-sanitize=thread)
  target_compile_options(fake_gpu PRIVATE -fno-sanitize=thread)
endif()
