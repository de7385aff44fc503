/* A wrapper of the CPU back end that runs each op again with other numbers of threads, on copies of its
 * operands that start at other bytes, and fails unless every run gives the same bits. Each copy, and the
 * scratch, is an allocation of its exact size, so a sanitizer sees any access past one. The wrapper takes
 * bf16 at every level, and fails a run that allocates. */
#ifndef GESSO_TESTS_CPU_STEADY_H
#define GESSO_TESTS_CPU_STEADY_H

#include "backends/backend.h"

extern const backend be_steady;

#endif
