/* The driver, cuBLASLt and cuDNN, opened at run time. */
#ifndef GESSO_CUDA_LIBRARIES_H
#define GESSO_CUDA_LIBRARIES_H

#include "base/error.h"

#include <cublasLt.h>
#include <cuda.h>

enum { CUDA_OLDEST_CAPABILITY = 75, CUDA_OLDEST_MAJOR = 12 };

/* X(result, name, parameter types...). Many names are macros of cuda.h that add a version. */
// clang-format off
#define CUDA_DRIVER_FUNCTIONS(X) \
    X(CUresult, cuInit, unsigned) \
    X(CUresult, cuDriverGetVersion, int *) \
    X(CUresult, cuGetErrorString, CUresult, const char **) \
    X(CUresult, cuDeviceGetCount, int *) \
    X(CUresult, cuDeviceGet, CUdevice *, int) \
    X(CUresult, cuDeviceGetName, char *, int, CUdevice) \
    X(CUresult, cuDeviceGetPCIBusId, char *, int, CUdevice) \
    X(CUresult, cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice) \
    X(CUresult, cuDeviceTotalMem, size_t *, CUdevice) \
    X(CUresult, cuDevicePrimaryCtxRetain, CUcontext *, CUdevice) \
    X(CUresult, cuDevicePrimaryCtxRelease, CUdevice) \
    X(CUresult, cuCtxSetCurrent, CUcontext) \
    X(CUresult, cuModuleLoadData, CUmodule *, const void *) \
    X(CUresult, cuModuleUnload, CUmodule) \
    X(CUresult, cuModuleGetFunction, CUfunction *, CUmodule, const char *) \
    X(CUresult, cuFuncGetAttribute, int *, CUfunction_attribute, CUfunction) \
    X(CUresult, cuFuncSetAttribute, CUfunction, CUfunction_attribute, int) \
    X(CUresult, cuLaunchKernelEx, const CUlaunchConfig *, CUfunction, void **, void **) \
    X(CUresult, cuTensorMapEncodeIm2col, CUtensorMap *, CUtensorMapDataType, cuuint32_t, void *, const cuuint64_t *, \
      const cuuint64_t *, const int *, const int *, cuuint32_t, cuuint32_t, const cuuint32_t *, CUtensorMapInterleave, \
      CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) \
    X(CUresult, cuTensorMapEncodeTiled, CUtensorMap *, CUtensorMapDataType, cuuint32_t, void *, \
      const cuuint64_t *, const cuuint64_t *, const cuuint32_t *, const cuuint32_t *, CUtensorMapInterleave, \
      CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) \
    X(CUresult, cuMemGetInfo, size_t *, size_t *) \
    X(CUresult, cuMemAlloc, CUdeviceptr *, size_t) \
    X(CUresult, cuMemFree, CUdeviceptr) \
    X(CUresult, cuMemHostAlloc, void **, size_t, unsigned) \
    X(CUresult, cuMemFreeHost, void *) \
    X(CUresult, cuMemHostRegister, void *, size_t, unsigned) \
    X(CUresult, cuMemHostUnregister, void *) \
    X(CUresult, cuMemcpyHtoDAsync, CUdeviceptr, const void *, size_t, CUstream) \
    X(CUresult, cuMemcpyDtoHAsync, void *, CUdeviceptr, size_t, CUstream) \
    X(CUresult, cuMemsetD8Async, CUdeviceptr, unsigned char, size_t, CUstream) \
    X(CUresult, cuStreamCreate, CUstream *, unsigned) \
    X(CUresult, cuStreamDestroy, CUstream) \
    X(CUresult, cuStreamSynchronize, CUstream) \
    X(CUresult, cuStreamWaitEvent, CUstream, CUevent, unsigned) \
    X(CUresult, cuStreamBeginCapture, CUstream, CUstreamCaptureMode) \
    X(CUresult, cuStreamEndCapture, CUstream, CUgraph *) \
    X(CUresult, cuEventCreate, CUevent *, unsigned) \
    X(CUresult, cuEventDestroy, CUevent) \
    X(CUresult, cuEventRecord, CUevent, CUstream) \
    X(CUresult, cuEventSynchronize, CUevent) \
    X(CUresult, cuGraphDestroy, CUgraph) \
    X(CUresult, cuGraphGetRootNodes, CUgraph, CUgraphNode *, size_t *) \
    X(CUresult, cuGraphNodeGetType, CUgraphNode, CUgraphNodeType *) \
    X(CUresult, cuGraphKernelNodeGetParams, CUgraphNode, CUDA_KERNEL_NODE_PARAMS *) \
    X(CUresult, cuGraphKernelNodeGetAttribute, CUgraphNode, CUkernelNodeAttrID, CUkernelNodeAttrValue *) \
    X(CUresult, cuGraphMemsetNodeGetParams, CUgraphNode, CUDA_MEMSET_NODE_PARAMS *) \
    X(CUresult, cuGraphInstantiate, CUgraphExec *, CUgraph, unsigned long long) \
    X(CUresult, cuGraphExecDestroy, CUgraphExec) \
    X(CUresult, cuGraphLaunch, CUgraphExec, CUstream)

#define CUDA_BLAS_FUNCTIONS(X) \
    X(size_t, cublasLtGetVersion, void) \
    X(const char *, cublasLtGetStatusString, cublasStatus_t) \
    X(cublasStatus_t, cublasLtCreate, cublasLtHandle_t *) \
    X(cublasStatus_t, cublasLtDestroy, cublasLtHandle_t) \
    X(cublasStatus_t, cublasLtMatmulDescInit_internal, cublasLtMatmulDesc_t, size_t, cublasComputeType_t, \
      cudaDataType_t) \
    X(cublasStatus_t, cublasLtMatmulDescSetAttribute, cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t, \
      const void *, size_t) \
    X(cublasStatus_t, cublasLtMatrixLayoutInit_internal, cublasLtMatrixLayout_t, size_t, cudaDataType, \
      uint64_t, uint64_t, int64_t) \
    X(cublasStatus_t, cublasLtMatmulPreferenceInit_internal, cublasLtMatmulPreference_t, size_t) \
    X(cublasStatus_t, cublasLtMatmulPreferenceSetAttribute, cublasLtMatmulPreference_t, \
      cublasLtMatmulPreferenceAttributes_t, const void *, size_t) \
    X(cublasStatus_t, cublasLtMatmulAlgoGetHeuristic, cublasLtHandle_t, cublasLtMatmulDesc_t, \
      cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, \
      cublasLtMatmulPreference_t, int, cublasLtMatmulHeuristicResult_t *, int *) \
    X(cublasStatus_t, cublasLtMatmul, cublasLtHandle_t, cublasLtMatmulDesc_t, const void *, const void *, \
      cublasLtMatrixLayout_t, const void *, cublasLtMatrixLayout_t, const void *, const void *, \
      cublasLtMatrixLayout_t, void *, cublasLtMatrixLayout_t, const cublasLtMatmulAlgo_t *, void *, size_t, \
      cudaStream_t)

/* cuDNN is not part of the toolkit, so the build does without its headers. Its handles and descriptors are
 * pointers, and its statuses and names are ints. */
#define CUDA_DNN_FUNCTIONS(X) \
    X(size_t, cudnnGetVersion, void) \
    X(size_t, cudnnGetCudartVersion, void) \
    X(int, cudnnCreate, void **) \
    X(int, cudnnDestroy, void *) \
    X(int, cudnnSetStream, void *, CUstream) \
    X(int, cudnnBackendCreateDescriptor, int, void **) \
    X(int, cudnnBackendDestroyDescriptor, void *) \
    X(int, cudnnBackendSetAttribute, void *, int, int, int64_t, const void *) \
    X(int, cudnnBackendGetAttribute, void *, int, int, int64_t, int64_t *, void *) \
    X(int, cudnnBackendFinalize, void *) \
    X(int, cudnnBackendExecute, void *, void *, void *)
// clang-format on

typedef struct cuda_libraries {
#define CUDA_MEMBER(result, name, ...) result (*(name))(__VA_ARGS__);
    CUDA_DRIVER_FUNCTIONS(CUDA_MEMBER)
    CUDA_BLAS_FUNCTIONS(CUDA_MEMBER)
    CUDA_DNN_FUNCTIONS(CUDA_MEMBER)
#undef CUDA_MEMBER

    /* The first needs CUDA 12.3, and the second refuses some graphs that the first reads. One is there. */
    CUresult (*dependent_nodes)(CUgraphNode, CUgraphNode *, CUgraphEdgeData *, size_t *);
    CUresult (*older_dependent_nodes)(CUgraphNode, CUgraphNode *, size_t *);

    int devices;
    int driver_version, blas_major;   /* of CUDA; the first is 1000 * major + 10 * minor */
    size_t blas_version, dnn_version; /* 10000 * major + 100 * minor + patch; 0 without a usable cuDNN */
} cuda_libraries;

/* Opens the libraries and starts the driver. Fails unless there is a device. If every card is too old,
 * only the driver is opened. */
gesso_status cuda_libraries_open(cuda_libraries *api, gesso_error *err);

/* GESSO_OK, or the failure of `what` as GESSO_NO_MEMORY or GESSO_DEVICE_ERROR. */
gesso_status cuda_check(const cuda_libraries *api, CUresult result, const char *what, gesso_error *err);

/* Calls a function of the driver, and gives a gesso_status. */
#define CUDA_CALL(api, err, name, ...) cuda_check(api, (api)->name(__VA_ARGS__), #name, err)

#endif
