/* The task that saves a batch of pictures as PNG files, under ComfyUI's names and with the graph inside. */
#include "base/disk.h"
#include "base/system.h"
#include "comfy/tensors.h"
#include "workflow/job.h"

#include <stdio.h>
#include <stdlib.h>

enum { ALIGNMENT = 64, MOST_KEY_BYTES = 79 /* of a PNG's text */, MOST_NAME_BYTES = 200 };

typedef struct saving {
    comfy_call *call;
    const comfy_node *owner;
    comfy_saving how;
    const char *folder; /* the counter follows its files. It may be NULL unless they are written */
    bool is_written;    /* or else the caller takes the files */
    const char *subfolder, *stem;
} saving;

typedef struct state {
    value_list inputs;
    uint8_t *pixels, *memory;
} state;

static const char *type_of(const saving *s)
{
    return s->how.place == SAVE_TO_TEMP ? "temp" : "output";
}

static comfy_showing *showing_of(const comfy_call *c, const comfy_node *n)
{
    return &c->showings[n - c->graph->nodes];
}

static gesso_status show(comfy_showing *showing, const char *member, json_t *shown, gesso_error *err)
{
    showing->output = showing->output ? showing->output : json_object();
    return json_object_set_new(showing->output, member, shown) == 0 ? GESSO_OK : err_no_memory(err);
}

void comfy_show(comfy_call *c, const char *member, json_t *shown)
{
    show(showing_of(c, c->node), member, shown, comfy_ok(c) ? comfy_error(c) : NULL);
}

/* ---- Names ---- */

static const char *replaced(mem_arena *arena, const char *text, const char *word, int digits, int number)
{
    byte_buffer out = {.heap = arena->heap};
    for (const char *found; text && (found = strstr(text, word)) != NULL; text = found + strlen(word)) {
        buffer_append(&out, text, (size_t)(found - text));
        buffer_print(&out, "%0*d", digits, number);
    }
    buffer_print(&out, "%s", text ? text : "");
    const char *result =
        text && !out.failed ? mem_arena_strndup(arena, (const char *)out.data, out.bytes) : NULL;
    mem_free(out.data);
    return result;
}

static const char *expanded(comfy_call *c, const char *prefix, comfy_tensor pictures)
{
    const struct tm now = os_local_time();
    const struct {
        const char *word;
        int digits, number;
    } fields[] = {{"%width%", 1, pictures.width},    {"%height%", 1, pictures.height},
                  {"%year%", 1, now.tm_year + 1900}, {"%month%", 2, now.tm_mon + 1},
                  {"%day%", 2, now.tm_mday},         {"%hour%", 2, now.tm_hour},
                  {"%minute%", 2, now.tm_min},       {"%second%", 2, now.tm_sec}};
    for (size_t i = 0; i < COUNT(fields); i++)
        prefix = replaced(&c->memory, prefix, fields[i].word, fields[i].digits, fields[i].number);
    return prefix;
}

static void take_prefix(comfy_call *c, saving *s, comfy_tensor pictures)
{
    const char *given = strlen(s->how.prefix) < PATH_MAX / 2 ? expanded(c, s->how.prefix, pictures) : NULL;
    char *prefix = given ? comfy_copy(c, given, strlen(given) + 1) : NULL;
    for (char *at = prefix; at && (at = strchr(at, '\\')) != NULL;)
        *at = '/';
    char *slash = prefix ? strrchr(prefix, '/') : NULL;
    s->subfolder = slash ? prefix : "";
    s->stem = slash ? slash + 1 : prefix;
    if (!prefix || strlen(s->stem) > MOST_NAME_BYTES)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "filename_prefix is too long");
    else if (!file_stays_inside(prefix))
        comfy_fail(c, GESSO_BAD_ARGUMENT, "filename_prefix: '%.200s' leads out of the output folder", prefix);
    else if (s->folder && os_name_fault(s->folder, s->stem, strlen(s->stem)) && *s->stem)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "filename_prefix: %s",
                   os_name_fault(s->folder, s->stem, strlen(s->stem)));
    if (slash)
        *slash = 0;
}

/* One more than the highest that follows the stem in the folder. */
static long first_counter(const char *folder, const char *stem)
{
    os_folder *names = folder ? os_folder_open(folder) : NULL;
    const size_t bytes = strlen(stem);
    long highest = 0;
    for (const char *name; names && (name = os_folder_next(names)) != NULL;) {
        const long counter =
            util_starts_with(name, stem) && name[bytes] == '_' ? strtol(name + bytes + 1, NULL, 10) : 0;
        highest = counter < INT32_MAX / 2 ? MAX(highest, counter) : highest;
    }
    if (names)
        os_folder_close(names);
    return highest + 1;
}

/* ---- Running ---- */

static gesso_picture picture_of(const state *own)
{
    const value *pictures = own->inputs.items[0];
    return (gesso_picture){.image = {pictures->width, pictures->height, pictures->channels, own->pixels}};
}

static size_t text_room(const saving *s)
{
    return s->how.place == SAVE_TO_STORE ? 0 : s->call->png_texts.bytes;
}

static gesso_status infer(task *t, void *own_state, gesso_error *err)
{
    state *own = own_state;
    const gesso_picture picture = picture_of(own);
    const size_t bytes = ROUND_UP(text_room(task_payload(t)), ALIGNMENT) +
                         image_png_workspace_bytes(&picture, 0, pool_threads(task_threads(t)));
    TRY(task_scratch(t, &own->pixels,
                     (int64_t)picture.image.width * picture.image.height * picture.image.channels, err));
    return task_scratch(t, &own->memory, (int64_t)bytes, err);
}

/* The file's head moves forward, and the texts take the gap. */
static gesso_status encode(task *t, const state *own, int item, const uint8_t **file, size_t *bytes,
                           gesso_error *err)
{
    const saving *s = task_payload(t);
    const gesso_picture picture = picture_of(own);
    uint8_t *workspace = own->memory + ROUND_UP(text_room(s), ALIGNMENT), *start = workspace - text_room(s);
    planes_truncate(planes_of(own->inputs.items[0], item), own->pixels);
    TRY(image_encode_png_within(&picture, task_threads(t), workspace, bytes, err));
    memmove(start, workspace, IMAGE_PNG_HEAD_BYTES);
    if (text_room(s) > 0)
        memcpy(start + IMAGE_PNG_HEAD_BYTES, s->call->png_texts.data, text_room(s));
    *file = start;
    *bytes += text_room(s);
    return GESSO_OK;
}

typedef struct naming {
    mem_arena arena;
    const char *folder; /* with the subfolder; or NULL */
    long counter;
} naming;

static gesso_status put_in_store(const saving *s, const void *file, size_t bytes, json_t **files,
                                 gesso_error *err)
{
    const gesso_comfy_options *o = &s->call->graph->comfy->options;
    char id[64];
    TRY(o->put_picture(file, bytes, "png", id, o->user, err));
    json_push(files, json_pack("{ss so ss ss}", "source", "http", "id", json_text(id), "content-type",
                               "image/png", "type", "output"));
    return GESSO_OK;
}

static gesso_status put_in_folder(const saving *s, naming *n, int item, const void *file, size_t bytes,
                                  json_t **files, gesso_error *err)
{
    const gesso_comfy_job_options *o = s->call->options;
    const char *stem = replaced(&n->arena, s->stem, "%batch_num%", 1, item), *name, *path;
    const char *folder = s->is_written ? n->folder : s->subfolder;
    do {
        name = stem ? str_format(&n->arena, "%s_%05ld%s.png", stem, n->counter++, s->how.ending) : NULL;
        path = name && *folder ? file_inside(&n->arena, folder, name) : name;
    } while (path && s->is_written && file_exists(path));
    if (!path)
        return err_no_memory(err);
    char culprit[FILE_MAX_PATH_BYTES];
    if (!s->is_written)
        TRY(o->on_file(s->owner->id, path, s->how.place == SAVE_TO_TEMP, file, bytes, o->user, err));
    else if (file_make_parents(path, culprit))
        TRY(file_replace(path, file, (int64_t)bytes, err));
    else
        return err_fail(err, GESSO_IO_ERROR, "cannot make the folder %.1500s: %s", culprit, strerror(errno));
    json_push(files,
              json_pack("{ss ss ss}", "filename", name, "subfolder", s->subfolder, "type", type_of(s)));
    return GESSO_OK;
}

static gesso_status save_all(task *t, const state *own, naming *n, json_t **files, gesso_error *err)
{
    const saving *s = task_payload(t);
    if (s->folder &&
        !(n->folder = *s->subfolder ? file_inside(&n->arena, s->folder, s->subfolder) : s->folder))
        return err_no_memory(err);
    n->counter = first_counter(n->folder, s->stem);
    TRY(job_check_files(t->job, err));
    for (int item = 0; item < own->inputs.items[0]->frames; item++) {
        const uint8_t *file;
        size_t bytes;
        TRY(encode(t, own, item, &file, &bytes, err));
        TRY(s->how.place == SAVE_TO_STORE ? put_in_store(s, file, bytes, files, err)
                                          : put_in_folder(s, n, item, file, bytes, files, err));
    }
    return GESSO_OK;
}

/* It changes if one of the files is removed, or another picture takes its name. Zero if one is missing. */
static digest stamp_files(const saving *s, const json_t *files)
{
    mem_arena memory = {.heap = &s->call->heap};
    const char *folder = file_inside(&memory, s->folder, s->subfolder);
    digest stamp = {0};
    for (size_t i = 0; folder && i < json_array_size(files); i++) {
        const char *path = file_inside(&memory, folder, json_string_at(json_array_get(files, i), "filename"));
        os_info info;
        if (!path || !os_look(path, &info)) {
            stamp = (digest){0};
            break;
        }
        const int64_t facts[] = {info.bytes, info.seconds, info.nanoseconds};
        digest_add(&stamp, facts, sizeof facts);
    }
    mem_arena_clear(&memory);
    return stamp;
}

static void remember(const saving *s, digest key, json_t *files)
{
    gesso_comfy *comfy = s->call->graph->comfy;
    const digest stamp = stamp_files(s, files);
    if (digest_equals(stamp, (digest){0}))
        return;
    comfy_saved *entry = &comfy->saved[comfy->next_saved++ % COUNT(comfy->saved)];
    json_decref(entry->files);
    *entry = (comfy_saved){key, stamp, json_incref(files)};
}

/* Names and the list of files take a little memory that is not the job's. */
static gesso_status run(task *t, void *own, gesso_error *err)
{
    const saving *s = task_payload(t);
    naming n = {.arena.heap = &s->call->heap};
    json_t *files = json_array();
    const gesso_status status = save_all(t, own, &n, &files, err);
    mem_arena_clear(&n.arena);
    if (status != GESSO_OK) {
        json_decref(files);
        return status;
    }
    if (s->is_written && t->job->seed_offset == 0)
        remember(s, task_output(t)->key, files);
    showing_of(s->call, s->owner)->unsaved--;
    return show(showing_of(s->call, s->owner), s->how.member, files, err);
}

static const node_kind saving_kind = {.name = "save tensor",
                                      .gives = VALUE_FILE,
                                      .parameters = comfy_task_inputs,
                                      .state_bytes = sizeof(state),
                                      .infer = infer,
                                      .run = run,
                                      .has_effect = true};

/* ---- Planning ---- */

static void add_text(comfy_call *c, const char *key, const json_t *content)
{
    char *text = json_dumps(content, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(16));
    if (text && *key && strlen(key) <= MOST_KEY_BYTES)
        image_write_png_text(&c->png_texts, key, text);
    if (!text || c->png_texts.failed)
        comfy_fail(c, GESSO_NO_MEMORY, "out of host memory");
    free(text);
}

static void write_texts(comfy_call *c)
{
    const char *extra = c->options->extra_pnginfo, *key;
    json_t *members = NULL, *member;
    add_text(c, "prompt", c->graph->root);
    if (extra && comfy_ok(c))
        json_load_wide("extra_pnginfo", extra, strlen(extra), &members, comfy_error(c));
    json_object_foreach(members, key, member)
        add_text(c, key, member);
    json_decref(members);
}

static const char *folder_for(comfy_call *c, saving_place place)
{
    const gesso_comfy_options *o = &c->graph->comfy->options;
    const char *own = c->options->output_folder;
    if (place == SAVE_TO_STORE && !o->put_picture)
        comfy_fail(c, GESSO_UNSUPPORTED, "this node gives its pictures to a server, and there is none");
    if (place == SAVE_TO_STORE)
        return NULL;
    const char *folder = place == SAVE_TO_TEMP ? o->temp_folder
                         : own                 ? comfy_copy(c, own, strlen(own) + 1)
                                               : o->output_folder;
    if (!folder && !c->options->on_file)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "there is no %s folder", place == SAVE_TO_TEMP ? "temp" : "output");
    return folder;
}

void comfy_save(comfy_call *c, comfy_tensor pictures, comfy_saving how)
{
    saving s = {
        c,  c->node, how, folder_for(c, how.place), how.place != SAVE_TO_STORE && !c->options->on_file,
        "", ""};
    if (how.place != SAVE_TO_STORE)
        take_prefix(c, &s, pictures);
    if (c->png_texts.bytes == 0 && !c->options->no_metadata)
        write_texts(c);
    if (!comfy_ok(c))
        return;
    const char *texts[] = {s.owner->id, how.member, s.folder ? s.folder : "",
                           s.subfolder, s.stem,     how.ending ? how.ending : ""};
    digest key = {0};
    for (size_t i = 0; i < COUNT(texts); i++)
        digest_add(&key, texts[i], strlen(texts[i]));
    digest_add(&key, &c->options->no_metadata, sizeof c->options->no_metadata);
    showing_of(c, c->node)->unsaved++;
    comfy_add_task(c, &saving_kind, comfy_copy(c, &s, sizeof s), key, &pictures.value, 1);
}

gesso_status saving_recall(comfy_call *c, gesso_job *job, gesso_error *err)
{
    const gesso_comfy *comfy = c->graph->comfy;
    for (size_t i = 0; i < job->task_count && job->seed_offset == 0; i++) {
        task *t = job->tasks[i];
        const saving *s = t->node->kind == &saving_kind ? task_payload(t) : NULL;
        for (const comfy_saved *entry = comfy->saved;
             s && s->is_written && !t->is_spared && entry < comfy->saved + COUNT(comfy->saved); entry++) {
            t->is_spared = entry->files && digest_equals(entry->key, t->output.key) &&
                           digest_equals(entry->stamp, stamp_files(s, entry->files));
            if (!t->is_spared)
                continue;
            showing_of(c, s->owner)->unsaved--;
            TRY(show(showing_of(c, s->owner), s->how.member, json_incref(entry->files), err));
        }
    }
    return GESSO_OK;
}
