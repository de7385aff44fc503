/* What the files of this module share. */
#ifndef GESSO_RUN_INTERNAL_H
#define GESSO_RUN_INTERNAL_H

#include "run/run.h"

/* The ring's slots use the first marks. A slot holds several of the longest rows that a graph can have. */
enum { RING_SLOTS = 4, MARK_DONE = RING_SLOTS };
#define SLOT_BYTES (16 * MIB)

/* convert.c: writes rows of a weight as its ops read them, except that FORM_STORED keeps the file's type. */
gesso_status run_convert(pool *threads, const graph_weight *w, int64_t first_row, int64_t rows, uint8_t *out,
                         gesso_error *err);

/* weights.c */
gesso_status run_find_weight(run_device *d, const graph_weight *what, size_t *index, gesso_error *err);
gesso_status run_upload(run_device *d, const run_weight *w, void *buffer, int64_t offset_bytes,
                        gesso_error *err);

/* Gives each weight that the programs need, once, in the order of first use. Start from run_walk_start. */
typedef struct run_walk {
    run_device *device;
    run_list programs;
    size_t program, buffer;
} run_walk;

run_walk run_walk_start(run_device *d, run_list programs);
run_weight *run_walk_next(run_walk *walk);

/* program.c */
void run_bind(run_program *p, int64_t work_offset);
gesso_status run_prepare(run_program *p, gesso_error *err);
gesso_status run_drain(run_device *d, gesso_error *err);

#endif
