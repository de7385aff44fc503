set(GESSO_CUDA_ARCHITECTURES "80;86;90;120" CACHE STRING
  "Compute capabilities, from 80 on, that get machine code; the driver compiles for others. 75 is always built.")

if(GESSO_CUDA)
  find_package(CUDAToolkit 12.8 QUIET)
endif()
if(NOT GESSO_CUDA OR NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  if(GESSO_CUDA STREQUAL REQUIRED)
    message(FATAL_ERROR "nvcc 12.8 or later was not found. To do without CUDA, pass -DGESSO_CUDA=OFF.")
  endif()
  message(STATUS "No CUDA back end: it needs GESSO_CUDA=ON and nvcc 12.8 or later")
  gesso_module(gesso_cuda SOURCES absent.c USES gesso_base)
  set_target_properties(gesso_cuda PROPERTIES GESSO_CUDA_MAJOR 0)
  return()
endif()

gesso_module(gesso_cuda
  SOURCES attention.c attention_bytes.c blas.c conv.c device.c dnn.c launch.c libraries.c linear.c memory.c
          ops.c prepared.c products.c recording.c rows.c trials.c
  USES gesso_base gesso_weights dep::zlib)
set_target_properties(gesso_cuda PROPERTIES GESSO_CUDA_MAJOR ${CUDAToolkit_VERSION_MAJOR})
target_include_directories(gesso_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})

# Embeds kernels that are compiled for the architecture `base`, as each kind of code that follows it.
# The symbol with _ptx appended is for drivers that are older than the toolkit.
function(embed_kernels symbol source base)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.fatbin)
  list(JOIN ARGN "," codes)
  set(kept ${CMAKE_CURRENT_BINARY_DIR}/${symbol}) # the tests read each card's code there
  set(ptx ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.ptx.gz)
  add_custom_command(OUTPUT ${fatbin} ${ptx}
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${kept}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${kept}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -std=c++17 -I${PROJECT_SOURCE_DIR}/src
            $<$<BOOL:${GESSO_WERROR}>:--Werror=all-warnings> -Xfatbin=-compress-all
            -arch=compute_${base} -code=${codes} -MD -MF ${fatbin}.d --keep --keep-dir=${kept}
            -o ${fatbin} ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${source}
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${kept} -DOUTPUT=${ptx} -P ${CMAKE_CURRENT_SOURCE_DIR}/older_ptx.cmake
    DEPENDS kernels/${source} older_ptx.cmake
    DEPFILE ${fatbin}.d
    COMMENT "Compiling CUDA kernels for ${codes}"
    COMMAND_EXPAND_LISTS VERBATIM)
  gesso_embed(gesso_cuda ${symbol} ${fatbin})
  gesso_embed(gesso_cuda ${symbol}_ptx ${ptx})
endfunction()

foreach(machine ${GESSO_CUDA_ARCHITECTURES})
  if(machine LESS 90)
    list(APPEND before_90 sm_${machine})
  else()
    list(APPEND from_90 sm_${machine})
  endif()
endforeach()
embed_kernels(cuda_kernels_sm75 all.cu 75 sm_75 compute_75)
embed_kernels(cuda_kernels all.cu 80 ${before_90} compute_80)
embed_kernels(cuda_kernels_from90 all.cu 90 ${from_90} compute_90)
embed_kernels(cuda_kernels_sm90 hopper.cu 90a sm_90a)
