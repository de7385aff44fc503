/* One request of a server's client, in whichever dialect, on its way to a job. All of it is untrusted. */
#ifndef GESSO_REQUEST_DIALECTS_CLIENT_H
#define GESSO_REQUEST_DIALECTS_CLIENT_H

#include "request/shelf.h"

/* docs/server.md states each. */
enum {
    CLIENT_MOST_NESTING = 32,
    CLIENT_MOST_VALUES = 100000,
    CLIENT_MOST_TEXT_BYTES = 1 << 20, /* of a field, and of a picture whose settings are read */
    CLIENT_MOST_RULES = 16,           /* in image_preprocess */
    CLIENT_MOST_PICTURES = 64,
    CLIENT_MOST_RESULT_MIB = 2048,
};

/* A picture's file, as it was sent. */
typedef struct client_file {
    const char *data;
    size_t bytes;
    bool is_base64;
} client_file;

/* A part of a form. */
typedef struct client_part {
    char *name, *data; /* each ends with a zero byte */
    char *file_name;   /* or NULL */
    size_t bytes, capacity;
} client_part;

/* The server's, which counts the memory that pictures take. */
typedef gesso_status client_decoder(void *user, client_file file, gesso_colours colours,
                                    gesso_picture **picture, gesso_error *err);

/* It points into itself, so it is not copied. */
typedef struct client_request {
    /* The server sets these three after client_start. */
    json_t *body;
    client_decoder *decode;
    void *user;

    shelf *shelf;
    option_dialect dialect;
    const shelf_model *model;
    job_settings settings;
    prepared_job job;
    json_t *field_names; /* under each option that the request has set, its own name for it */
    const char *format;
    int quality, batches;
    bool is_saved;          /* the client asks the server to keep its pictures too */
    bool is_model_at_fault; /* for the failure, and not the request */
} client_request;

/* Starts from the shelf's settings. Clear it, after a failure too. */
gesso_status client_start(client_request *c, shelf *sh, listener to, gesso_error *err);

/* Frees the settings and the pictures. The first leaves what client_respell needs. */
void client_forget_job(client_request *c);
void client_clear(client_request *c);

#define client_warn(c, ...) tell(&(c)->settings.listener, TELL_WARNING, __VA_ARGS__)

/* Has a message of the library name the client's own fields. */
void client_respell(const client_request *c, char *message, size_t capacity);

/* A JSON object, within the limits on nesting and on the number of values. `what` names it in a message. */
gesso_status client_parse_json(const char *what, const char *text, size_t bytes, json_t **result,
                               gesso_error *err);

/* Gives the request its model as the files now are. */
gesso_status client_renew_model(client_request *c, gesso_error *err);

/* Once all its fields are read: does that, finds the files, and fills `job.request`. */
gesso_status client_prepare(client_request *c, gesso_error *err);

#endif
