/* Weights that pass: their tensors, all in one array, are closed while the device stays open. */
#ifndef GESSO_RUN_FORGET_H
#define GESSO_RUN_FORGET_H

#include "run/run.h"

/* A list of all the programs that know a device's weights. */
typedef struct run_user {
    run_list programs;
    struct run_user *next;
} run_user;

typedef struct run_passing {
    const ckpt_tensor *tensors;
    size_t count;
} run_passing;

/* run_reserve, with the passing weights in slabs of their own, which can go without taking others along. */
gesso_status run_reserve_apart(run_device *d, run_list programs, const run_layout *layout,
                               run_passing passing, gesso_error *err);

/* Between jobs: removes every trace of the weights, which none of the users' programs may read. */
void run_forget(run_device *d, run_passing passing, const run_user *users);

#endif
