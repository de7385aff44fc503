add_executable(bench_cpu main.c bench.c)
target_compile_options(bench_cpu PRIVATE -Wall -Wextra)
target_link_libraries(bench_cpu PRIVATE gesso_cpu)

# The comparison is written for oneDNN 2, whose C interface version 3 changed.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES dnnl)
check_symbol_exists(dnnl_matmul_desc_init dnnl.h GESSO_HAVE_ONEDNN_2)
find_package(OpenMP QUIET COMPONENTS C)
if(GESSO_HAVE_ONEDNN_2 AND OpenMP_C_FOUND)
  target_sources(bench_cpu PRIVATE onednn.c)
  target_compile_definitions(bench_cpu PRIVATE BENCH_ONEDNN)
  target_link_libraries(bench_cpu PRIVATE dnnl OpenMP::OpenMP_C)
endif()
