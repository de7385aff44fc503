# In place of CMake's own, which looks for libraries to link. The kernels and the headers are the same for every
# system, so the toolkit for Linux serves.
find_program(CUDAToolkit_NVCC_EXECUTABLE nvcc HINTS ${CUDAToolkit_ROOT}/bin PATHS /usr/local/cuda/bin)
if(CUDAToolkit_NVCC_EXECUTABLE)
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --version OUTPUT_VARIABLE banner)
  string(REGEX MATCH "V(([0-9]+)\\.[0-9.]+)" banner "${banner}")
  set(CUDAToolkit_VERSION ${CMAKE_MATCH_1})
  set(CUDAToolkit_VERSION_MAJOR ${CMAKE_MATCH_2})
  file(REAL_PATH ${CUDAToolkit_NVCC_EXECUTABLE} nvcc)
  get_filename_component(root ${nvcc}/../.. ABSOLUTE)
  find_path(CUDAToolkit_INCLUDE_DIRS cublasLt.h PATHS ${root}/include ${root}/targets/x86_64-linux/include
    NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
endif()
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CUDAToolkit
  REQUIRED_VARS CUDAToolkit_NVCC_EXECUTABLE CUDAToolkit_INCLUDE_DIRS VERSION_VAR CUDAToolkit_VERSION)
