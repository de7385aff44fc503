/* Enough of NVIDIA's driver, cuBLASLt and cuDNN to list a card and to load kernels. A copy serves as each.
 *
 *     MOCK_SM           the card's compute capability, such as 86
 *     MOCK_THREADS_k    the launch bound of the kernel named k
 *
 * It prints "shared k BYTES" for the dynamic shared memory that each kernel is given. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

static int number(const char *prefix, const char *name)
{
    char variable[128];
    snprintf(variable, sizeof variable, "MOCK_%s%s", prefix, name);
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device)
{
    snprintf(name, (size_t)capacity, "Mock %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    (void)device;
    *bytes = (size_t)8 << 30;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = (size_t)8 << 30;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute name, CUdevice device)
{
    (void)device;
    *value = name == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? number("", "SM") / 10
             : name == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? number("", "SM") % 10
                                                                    : 0;
    return CUDA_SUCCESS;
}

/* A kernel's handle is its name. */
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    (void)module;
    *function = (CUfunction)name;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute name, CUfunction function)
{
    *value = name == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? number("THREADS_", (const char *)function) : 0;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute name, int value)
{
    if (name == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        fprintf(stderr, "shared %s %d\n", (const char *)function, value);
    return CUDA_SUCCESS;
}

size_t cublasLtGetVersion(void)
{
    return 130700;
}

size_t cudnnGetVersion(void)
{
    return 94200;
}
