/* The folder of pictures that outlast the server. Each file is named for its job: ID_0.png, ID_1.png... */
#ifndef GESSO_APPS_SAVED_H
#define GESSO_APPS_SAVED_H

#include "server/server.h"

/* Writes one of the task's pictures. A failure is a warning, as the answer still has the picture. */
void saved_add(task *t, int index, const char *file, size_t bytes);

/* Gives a job's pictures as [{index, b64_json}], which is empty if it has none. */
gesso_status saved_read(const account *u, const char *id, json_t **images, gesso_error *err);

#endif
