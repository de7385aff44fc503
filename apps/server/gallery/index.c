#include "base/disk.h"
#include "base/file.h"
#include "base/find.h"
#include "base/str.h"
#include "base/system.h"
#include "request/infotext.h"
#include "server/gallery/gallery.h"

#include <sqlite3.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { BUSY_MILLISECONDS = 10000, MOST_PROMPT_BYTES = 16 << 10 };

static const double reading_seconds = 0.3;

/* A new layout takes new names for its tables. `about` is NULL until the file has been read. */
static const char schema[] =
    "PRAGMA synchronous = OFF; PRAGMA secure_delete = ON;"
    "CREATE TABLE IF NOT EXISTS pictures (name TEXT PRIMARY KEY, written INTEGER, bytes INTEGER,"
    "    starred INTEGER DEFAULT 0, words TEXT, about TEXT);"
    "CREATE INDEX IF NOT EXISTS newest ON pictures (written DESC, name DESC);"
    "CREATE TABLE IF NOT EXISTS thumbnails (name TEXT PRIMARY KEY, written INTEGER, file BLOB);";

/* After a failure, every call does nothing. */
typedef struct database {
    sqlite3 *sqlite;
    int code;
    const char *folder;
    char path[PATH_MAX];
    mem_heap heap;
    mem_arena memory;
} database;

static bool note(database *d, int code)
{
    if (d->code == SQLITE_OK && code != SQLITE_ROW && code != SQLITE_DONE)
        d->code = code;
    return code == SQLITE_ROW;
}

static void execute(database *d, const char *sql)
{
    if (d->code == SQLITE_OK)
        note(d, sqlite3_exec(d->sqlite, sql, NULL, NULL, NULL));
}

static sqlite3_stmt *prepare(database *d, const char *sql)
{
    sqlite3_stmt *s = NULL;
    if (d->code == SQLITE_OK)
        note(d, sqlite3_prepare_v2(d->sqlite, sql, -1, &s, NULL));
    return s;
}

/* Gives whether there is a row. Once there is none, the statement is ready to be used again. */
static bool step(database *d, sqlite3_stmt *s)
{
    const bool has_row = d->code == SQLITE_OK && note(d, sqlite3_step(s));
    if (!has_row)
        sqlite3_reset(s);
    return has_row;
}

static void bind_text(sqlite3_stmt *s, int place, const char *text)
{
    if (s)
        sqlite3_bind_text(s, place, text, -1, SQLITE_TRANSIENT);
}

static void bind_number(sqlite3_stmt *s, int place, int64_t number)
{
    if (s)
        sqlite3_bind_int64(s, place, number);
}

static const char *text_at(sqlite3_stmt *s, int column)
{
    const unsigned char *text = sqlite3_column_text(s, column);
    return text ? (const char *)text : "";
}

static void open_database(database *d, const char *folder, bool in_memory)
{
    *d = (database){.folder = folder, .memory = {.heap = &d->heap}};
    snprintf(d->path, sizeof d->path, "%s%s/.index.sqlite", file_is_absolute(folder) ? "" : "./",
             folder); /* never a URI */
    note(d, sqlite3_open(in_memory ? ":memory:" : d->path, &d->sqlite));
    if (d->code == SQLITE_OK)
        sqlite3_busy_timeout(d->sqlite, BUSY_MILLISECONDS);
    execute(d, schema);
}

static void close_database(database *d)
{
    sqlite3_close(d->sqlite);
    mem_arena_clear(&d->memory);
    if (d->code == SQLITE_CORRUPT || d->code == SQLITE_NOTADB || d->code == SQLITE_ERROR)
        os_remove_file(d->path);
}

/* For matching in any case; to free, or NULL. */
static char *fold(const char *text)
{
    return (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)text);
}

/* ---- Reading the folder ---- */

/* Gives {name: [written, bytes, starred]} of the rows, or NULL. */
static json_t *list_rows(database *d)
{
    json_t *rows = json_object();
    sqlite3_stmt *s = prepare(d, "SELECT name, written, bytes, starred FROM pictures");
    while (step(d, s))
        json_object_set_new_nocheck(rows, text_at(s, 0),
                                    json_pack("[I, I, b]", (json_int_t)sqlite3_column_int64(s, 1),
                                              (json_int_t)sqlite3_column_int64(s, 2),
                                              sqlite3_column_int(s, 3)));
    sqlite3_finalize(s);
    return rows;
}

static json_t *list_stars(database *d)
{
    const char *folder = file_inside(&d->memory, d->folder, ".stars");
    json_t *stars = json_object();
    find_list list = {0};
    if (folder)
        (void)find_every_file(&d->memory, folder, &list, NULL);
    for (size_t i = 0; i < list.count; i++)
        json_object_set_nocheck(stars, list.paths[i] + list.name_at, json_true());
    return stars;
}

static void forget_rows(database *d, json_t *rows)
{
    static const char *const deletions[] = {"DELETE FROM pictures WHERE name = ?",
                                            "DELETE FROM thumbnails WHERE name = ?"};
    for (size_t i = 0; i < COUNT(deletions); i++) {
        sqlite3_stmt *s = prepare(d, deletions[i]);
        for (void *at = json_object_iter(rows); at; at = json_object_iter_next(rows, at)) {
            bind_text(s, 1, json_object_iter_key(at));
            step(d, s);
        }
        sqlite3_finalize(s);
    }
}

static void scan(database *d, const find_list *files)
{
    json_t *rows = list_rows(d), *stars = list_stars(d);
    sqlite3_stmt *add =
        prepare(d, "REPLACE INTO pictures (name, starred, written, bytes) VALUES (?, ?, ?, ?)");
    sqlite3_stmt *star = prepare(d, "UPDATE pictures SET starred = ?2 WHERE name = ?1");
    for (size_t i = 0; i < files->count; i++) {
        const char *name = files->paths[i] + files->name_at;
        int64_t bytes = 0;
        const int64_t written = gallery_is_name(name) ? gallery_written(files->paths[i], &bytes) : -1;
        const json_t *row = json_object_get(rows, name);
        const bool is_starred = json_object_get(stars, name) != NULL;
        const bool is_known = row && json_integer_value(json_array_get(row, 0)) == written &&
                              json_integer_value(json_array_get(row, 1)) == bytes;
        if (written < 0)
            continue;
        if (!is_known || json_is_true(json_array_get(row, 2)) != is_starred) {
            bind_number(add, 3, written);
            bind_number(add, 4, bytes);
            bind_text(is_known ? star : add, 1, name);
            bind_number(is_known ? star : add, 2, is_starred);
            step(d, is_known ? star : add);
        }
        json_object_del(rows, name);
    }
    sqlite3_finalize(add);
    sqlite3_finalize(star);
    forget_rows(d, rows);
    json_decref(rows);
    json_decref(stars);
}

/* ---- Reading a picture ---- */

/* ComfyUI's graph does not say which text is the prompt, so this gives them all. */
static void describe_graph(json_t *about, const char *text)
{
    static const char *const members[][2] = {
        {"ckpt_name", "model"}, {"unet_name", "model"}, {"seed", "seed"}, {"noise_seed", "seed"}};
    byte_buffer prompts = {.heap = &(mem_heap){0}};
    json_t *graph = NULL, *node, *value;
    const char *id, *name;
    (void)json_load_wide("", text, strlen(text), &graph, NULL);
    json_object_foreach(graph, id, node)
        json_object_foreach(json_object_get(node, "inputs"), name, value) {
            if (json_string_length(value) > 0 && str_is_listed("text, prompt, value, t5xxl", name))
                buffer_print(&prompts, "%s%s", prompts.bytes ? "\n" : "", json_string_value(value));
            for (size_t i = 0; i < COUNT(members); i++)
                if (strcmp(name, members[i][0]) == 0 && (json_is_string(value) || json_is_integer(value)))
                    json_object_set_new(about, members[i][1],
                                        json_is_string(value) ? json_incref(value)
                                                              : json_sprintf("%" JSON_INTEGER_FORMAT,
                                                                             json_integer_value(value)));
        }
    char *prompt = buffer_take_text(&prompts);
    json_object_set_new(about, "prompt", json_text(prompt ? prompt : ""));
    mem_free(prompt);
    json_decref(graph);
}

static void describe_parameters(json_t *about, char *text)
{
    static const char *const members[][2] = {{"Seed", "seed"},
                                             {"Model", "model"},
                                             {"Steps", "steps"},
                                             {"CFG scale", "cfg"},
                                             {"Sampler", "sampler"}};
    json_t *infotext = infotext_parse(text);
    json_object_set(about, "prompt", json_object_get(infotext, "prompt"));
    for (size_t i = 0; i < COUNT(members); i++)
        json_object_set(about, members[i][1],
                        json_object_get(json_object_get(infotext, "settings"), members[i][0]));
    if (!json_object_get(about, "model"))
        json_object_set(about, "model", (json_t *)json_at(infotext, "sdcpp.models.diffusion_model"));
    json_decref(infotext);
}

/* One that cannot be read has no size. */
static json_t *describe(const char *path)
{
    char *text = NULL;
    json_t *file = NULL;
    if (path && gesso_picture_describe(path, &text, NULL) == GESSO_OK)
        (void)json_take(text, &file, NULL);
    json_t *about = json_pack("{s:O?, s:O?, s:s}", "width", json_object_get(file, "width"), "height",
                              json_object_get(file, "height"), "prompt", "");
    char *parameters = json_at(file, "parameters") ? strdup(json_string_at(file, "parameters")) : NULL;
    if (parameters)
        describe_parameters(about, parameters);
    else if (json_at(file, "graph"))
        describe_graph(about, json_string_at(file, "graph"));
    if (json_string_length(json_object_get(about, "prompt")) > MOST_PROMPT_BYTES) {
        char start[MOST_PROMPT_BYTES];
        snprintf(start, sizeof start, "%s", json_string_at(about, "prompt"));
        json_object_set_new(about, "prompt", json_text(start));
    }
    free(parameters);
    json_decref(file);
    return about;
}

static void read_picture(database *d, const char *name, sqlite3_stmt *update)
{
    json_t *about = describe(file_inside(&d->memory, d->folder, name));
    json_t *all = json_pack("s++++++", json_string_at(about, "prompt"), "\n", json_string_at(about, "model"),
                            "\n", json_string_at(about, "seed"), "\n", name);
    char *words = all ? fold(json_string_value(all)) : NULL, *text = json_dumps(about, JSON_COMPACT);
    bind_text(update, 1, name);
    bind_text(update, 2, words);
    bind_text(update, 3, text ? text : "{}");
    step(d, update);
    free(words);
    free(text);
    json_decref(all);
    json_decref(about);
}

/* The newest first. Gives how many are left. */
static int64_t read_pictures(database *d, double seconds)
{
    const double end = os_seconds() + seconds;
    json_t *names = json_array();
    sqlite3_stmt *s = prepare(d, "SELECT name FROM pictures WHERE about IS NULL ORDER BY written DESC");
    while (step(d, s))
        json_array_append_new(names, json_string(text_at(s, 0)));
    sqlite3_finalize(s);
    size_t done = 0;
    s = prepare(d, "UPDATE pictures SET words = ?2, about = ?3 WHERE name = ?1");
    while (done < json_array_size(names) && d->code == SQLITE_OK && (done == 0 || os_seconds() < end))
        read_picture(d, json_string_value(json_array_get(names, done++)), s);
    sqlite3_finalize(s);
    const size_t left = json_array_size(names) - done;
    json_decref(names);
    return (int64_t)left;
}

/* ---- Searching ---- */

/* The user's words are bound as values, and are never part of the statement. */
static sqlite3_stmt *prepare_search(database *d, const gallery_query *query, const char *columns,
                                    const char *ending)
{
    char *words = fold(query->words), *each[GALLERY_MOST_WORDS], *rest = NULL;
    int count = 0;
    for (char *word = words ? strtok_r(words, " ", &rest) : NULL; word && count < GALLERY_MOST_WORDS;
         word = strtok_r(NULL, " ", &rest))
        each[count++] = word;
    byte_buffer sql = {.heap = &d->heap};
    buffer_print(&sql, "SELECT %s FROM pictures WHERE starred >= %d", columns,
                 words ? query->only_starred : 2);
    for (int i = 0; i < count; i++)
        buffer_print(&sql, " AND instr(words, ?%d)", i + 1);
    buffer_print(&sql, " %s", ending);
    char *text = buffer_take_text(&sql);
    note(d, text ? SQLITE_OK : SQLITE_NOMEM);
    sqlite3_stmt *s = prepare(d, text);
    for (int i = 0; i < count; i++)
        bind_text(s, i + 1, each[i]);
    mem_free(text);
    free(words);
    return s;
}

static json_t *find(database *d, const gallery_query *query, int64_t unread)
{
    char ending[128];
    snprintf(ending, sizeof ending, "ORDER BY written DESC, name DESC LIMIT %lld OFFSET %lld",
             (long long)query->limit, (long long)query->offset);
    sqlite3_stmt *s = prepare_search(d, query, "count(*)", "");
    const json_int_t total = step(d, s) ? sqlite3_column_int64(s, 0) : 0;
    sqlite3_finalize(s);
    json_t *pictures = json_array();
    s = prepare_search(d, query, "name, written, starred, about", ending);
    while (step(d, s)) {
        json_t *picture =
            json_pack("{s:s, s:I, s:b}", "name", text_at(s, 0), "written",
                      (json_int_t)sqlite3_column_int64(s, 1) / 1000, "starred", sqlite3_column_int(s, 2));
        json_object_update_new(picture, json_loads(text_at(s, 3), 0, NULL));
        json_push(&pictures, picture);
    }
    sqlite3_finalize(s);
    return json_pack("{s:I, s:I, s:o}", "total", total, "unread", (json_int_t)unread, "pictures", pictures);
}

/* A damaged index is removed, and a second try makes a new one. If the folder cannot be written, as on a full
 * disk, a last try keeps the index in memory. */
gesso_status gallery_search(const char *folder, const gallery_query *query, json_t **result, gesso_error *err)
{
    enum { FIRST, ANEW, IN_MEMORY };
    mem_arena memory = {.heap = &(mem_heap){0}};
    find_list files = {0};
    gesso_status status = GESSO_OK;
    *result = NULL;
    for (int attempt = file_exists(folder) ? FIRST : IN_MEMORY;
         attempt <= IN_MEMORY && !*result && status == GESSO_OK; attempt++) {
        database d;
        int64_t unread = 0;
        open_database(&d, folder, attempt == IN_MEMORY);
        sqlite3_stmt *any = prepare(&d, "SELECT 1 FROM pictures LIMIT 1");
        const bool is_empty = !step(&d, any);
        sqlite3_finalize(any);
        if ((query->rescans || is_empty) &&
            (status = find_every_file(&memory, folder, &files, err)) == GESSO_OK) {
            execute(&d, "BEGIN IMMEDIATE");
            scan(&d, &files);
            unread = read_pictures(&d, attempt == IN_MEMORY ? 10 * reading_seconds : reading_seconds);
            execute(&d, "COMMIT");
        }
        json_t *found = find(&d, query, attempt == IN_MEMORY ? 0 : unread);
        if (d.code == SQLITE_OK && status == GESSO_OK)
            *result = json_incref(found);
        else if (attempt == IN_MEMORY && status == GESSO_OK)
            status = err_fail(err, GESSO_IO_ERROR, "cannot search the gallery: %s", sqlite3_errstr(d.code));
        json_decref(found);
        close_database(&d);
    }
    mem_arena_clear(&memory);
    return *result || status != GESSO_OK ? status : err_no_memory(err);
}

/* ---- Thumbnails ---- */

void gallery_recall_thumbnail(const char *folder, const char *name, int64_t written, char **file,
                              size_t *bytes)
{
    database d;
    open_database(&d, folder, false);
    sqlite3_stmt *s = prepare(&d, "SELECT file FROM thumbnails WHERE name = ? AND written = ?");
    bind_text(s, 1, name);
    bind_number(s, 2, written);
    const void *kept = step(&d, s) ? sqlite3_column_blob(s, 0) : NULL;
    *bytes = kept ? (size_t)sqlite3_column_bytes(s, 0) : 0;
    *file = kept ? malloc(*bytes) : NULL;
    if (*file)
        memcpy(*file, kept, *bytes);
    sqlite3_finalize(s);
    close_database(&d);
}

void gallery_keep_thumbnail(const char *folder, const char *name, int64_t written, const char *file,
                            size_t bytes)
{
    database d;
    open_database(&d, folder, false);
    sqlite3_stmt *s = prepare(&d, "REPLACE INTO thumbnails VALUES (?, ?, ?)");
    bind_text(s, 1, name);
    bind_number(s, 2, written);
    if (s)
        sqlite3_bind_blob(s, 3, file, (int)bytes, SQLITE_STATIC);
    step(&d, s);
    sqlite3_finalize(s);
    close_database(&d);
}
