/* Every kernel, as one module. */
#include "attention.cuh"
#include "conv.cuh"
#include "expand.cuh"
#include "rows.cuh"
