/* The way from a name or a lone denoiser to a model's files. */
#include "store/store.h"

#include "base/disk.h"
#include "base/file.h"
#include "base/process.h"
#include "base/str.h"
#include "base/suggest.h"

#include "store/library.h"
#include "store/places.h"

#include <stdio.h>
#include <string.h>

enum { KLEIN_9B_ENCODER_WIDTH = 4096 };

static const char *const option_names[STORE_PARTS] = {"diffusion_model", "text_encoder", "autoencoder",
                                                      "clip_l", "vision_tower"};

/* One search for a model's files. */
typedef struct search {
    const char **slots[STORE_PARTS]; /* in the options */
    const char *folder;
    store_paths *paths;
    const listener *listener;
    store_download *download;
    store_lack lack;
} search;

static void take(search *s, catalog_role role, const local_file *file)
{
    store_lack *l = &s->lack;
    if (s->slots[role])
        *s->slots[role] = s->paths->of[role];
    if (!file) {
        l->items[l->count++] = (store_item){
            .part = catalog_part_of(l->choice.model, role), .tag = l->choice.tag, .path = s->paths->of[role]};
        return;
    }
    places_format(s->paths->of[role], "%s", file->path);
    tell(s->listener, TELL_NEWS, "%s: %s (%s)", catalog_role_name(role), file->path,
         local_place_name(file->place));
}

gesso_status store_find_lack(const char *name, const listener *to, store_paths *paths, store_lack *lack,
                             gesso_error *err)
{
    search s = {.paths = paths, .listener = to};
    local_files files;
    TRY(catalog_parse(name, &s.lack.choice, err));
    TRY(local_scan(NULL, NULL, to, &files, err));
    for (catalog_role role = 0; role < CATALOG_ROLES; role++)
        if (local_needs(&files, &s.lack.choice, role))
            take(&s, role, local_find(&files, &s.lack.choice, role));
    local_clear(&files);
    *lack = s.lack;
    for (size_t i = 0; i < lack->count; i++)
        lack->items[i].tag = lack->choice.tag;
    return GESSO_OK;
}

static gesso_status offer(const search *s, const char *refusal, gesso_error *err)
{
    err_set(err, GESSO_IO_ERROR, "%s", refusal);
    return s->download ? s->download(&s->lack, err) : GESSO_IO_ERROR;
}

static gesso_status resolve_name(search *s, gesso_error *err)
{
    local_files files;
    const catalog_choice *choice = &s->lack.choice;
    const store_lack *l = &s->lack;
    const bool has_encoder = *s->slots[CATALOG_ENCODER] != NULL;
    TRY(local_scan(s->folder, NULL, s->listener, &files, err));
    for (catalog_role role = 0; role < CATALOG_ROLES; role++) {
        if (*s->slots[role] || !local_needs(&files, choice, role) || (role == CATALOG_TOWER && has_encoder))
            continue;
        take(s, role, local_find(&files, choice, role));
    }
    catalog_choice other = {.model = choice->model};
    const bool has_other = l->count && l->items[0].part->role == CATALOG_DENOISER &&
                           (local_find(&files, &other, CATALOG_DENOISER) || local_next_tag(&files, &other));
    local_clear(&files);
    if (!l->count)
        return GESSO_OK;

    char name[CATALOG_NAME_BYTES], other_name[CATALOG_NAME_BYTES], refusal[STORE_PATH_BYTES];
    catalog_name(choice, name);
    if (has_other)
        tell(s->listener, TELL_NEWS, "%s is here, but %s was asked for", catalog_name(&other, other_name),
             name);
    places_format(refusal, "the %s of %s is not on this machine. Download it with: gesso pull %s",
                  catalog_role_name(l->items[0].part->role), name, name);
    return offer(s, refusal, err);
}

static const catalog_model *model_like(const weights *denoiser)
{
    const catalog_model *model, *first = NULL;
    for (size_t i = 0; (model = catalog_at(i)) != NULL; i++) {
        if (strcmp(model->denoiser.kind, denoiser->kinds[CATALOG_DENOISER]) != 0)
            continue;
        if (denoiser->wanted_width == KLEIN_9B_ENCODER_WIDTH && strcmp(model->name, "klein-9b") == 0)
            return model;
        first = first ? first : model;
    }
    return first;
}

/* Qwen3-4B and Qwen3-VL-4B have the same shapes, and a GGUF of the latter leaves its vision tower out. */
static bool looks_like_vl(const local_file *file)
{
    const char *name = file_base_name(file->path);
    return file->weights.has_vision || strstr(name, "vl") || strstr(name, "VL");
}

static bool fits(local_files *files, local_file *file, const catalog_part *part, const weights *denoiser)
{
    if (!local_is(files, file, part))
        return false;
    return part->role != CATALOG_ENCODER || !denoiser->wanted_width ||
           file->weights.width == denoiser->wanted_width;
}

/* The largest file with one of the part's names, being the least quantised. Failing that, a loose file of the
 * right shapes. */
static const local_file *find_companion(local_files *files, const listener *to, const catalog_part *part,
                                        const weights *denoiser)
{
    const local_file *best = NULL;
    char tag[CATALOG_TAG_BYTES];
    for (local_file *file = files->first; file; file = file->next)
        if (local_is_named(file, part, tag) && fits(files, file, part, denoiser) &&
            (!best || (file->place == best->place && file->bytes > best->bytes)))
            best = file;
    const bool wants_vl = strstr(part->title, "-VL-") != NULL;
    for (local_file *file = files->first; file && !best; file = file->next) {
        if (*file->key || !local_may_be_part(file) || !fits(files, file, part, denoiser) ||
            (part->role == CATALOG_ENCODER && looks_like_vl(file) != wants_vl))
            continue;
        tell(to, TELL_WARNING, "taking %s for the %s %s by its shapes alone. If it is not, use `%s`.",
             file->path, part->title, catalog_role_name(part->role), option_names[part->role]);
        best = file;
    }
    return best;
}

static gesso_status find_companions(search *s, const char *path, const weights *denoiser, gesso_error *err)
{
    const catalog_choice choice = s->lack.choice = (catalog_choice){.model = model_like(denoiser)};
    if (!choice.model || !choice.model->encoder)
        return GESSO_OK;

    local_files files;
    const store_lack *l = &s->lack;
    bool is_blind = false;
    TRY(local_scan(s->folder, path, s->listener, &files, err));
    for (catalog_role role = CATALOG_ENCODER; role < CATALOG_ROLES; role++) {
        if (*s->slots[role] || *denoiser->kinds[role] || !local_needs(&files, &choice, role))
            continue;
        const local_file *file =
            find_companion(&files, s->listener, catalog_part_of(choice.model, role), denoiser);
        take(s, role, file);
        is_blind |= role == CATALOG_ENCODER && file && !file->weights.has_vision;
    }
    const local_file *tower =
        is_blind && !*s->slots[CATALOG_TOWER] && catalog_part_of(choice.model, CATALOG_TOWER)
            ? local_find(&files, &choice, CATALOG_TOWER)
            : NULL;
    if (tower) /* it is not asked for, as only references need it */
        take(s, CATALOG_TOWER, tower);
    local_clear(&files);
    if (!l->count)
        return GESSO_OK;

    const catalog_part *part = l->items[0].part;
    char refusal[STORE_PATH_BYTES];
    places_format(
        refusal,
        "%.1000s needs the %s %s, and none was found. Name its file with `%s`, or download it with: "
        "gesso pull %s",
        path, part->title, catalog_role_name(part->role), option_names[part->role], part->key);
    for (size_t i = 1; i < l->count; i++)
        snprintf(refusal + strlen(refusal), sizeof refusal - strlen(refusal), " && gesso pull %s",
                 l->items[i].part->key);
    return offer(s, refusal, err);
}

static gesso_status resolve_file(search *s, const char *path, gesso_error *err)
{
    json_t *facts;
    if ((*s->slots[CATALOG_ENCODER] && *s->slots[CATALOG_AUTOENCODER]) ||
        weights_read(path, &facts, &(gesso_error){0}) != GESSO_OK)
        return GESSO_OK; /* the engine says what is wrong with a file */
    const weights denoiser = weights_of(facts);
    const gesso_status status = find_companions(s, path, &denoiser, err);
    json_decref(facts);
    return status;
}

/* The part that would be looked for to fill a role, or NULL. */
static const catalog_part *part_named(const weights *denoiser, const char *role_name)
{
    const catalog_model *model = model_like(denoiser);
    for (catalog_role role = CATALOG_ENCODER; model && model->encoder && role < CATALOG_ROLES; role++)
        if (strcmp(catalog_role_name(role), role_name) == 0)
            return catalog_part_of(model, role);
    return NULL;
}

static json_t *list_lacks(local_files *files, const weights *denoiser, const char *pulled_name)
{
    json_t *lacks = json_array();
    const char *role;
    for (size_t i = 0; (role = json_string_value(json_array_get(denoiser->needs, i))) != NULL; i++) {
        const catalog_part *part = part_named(denoiser, role);
        if (!part)
            json_push(&lacks, json_pack("{ss sn}", "what", role, "pull"));
        else if (!find_companion(files, &listener_deaf, part, denoiser))
            json_push(&lacks, json_pack("{ss++ ss}", "what", part->title, " ", role, "pull",
                                        pulled_name ? pulled_name : part->key));
    }
    return lacks;
}

/* Models of one family and size lack the same, so each answer is worked out once. */
const json_t *library_lacks(local_files *files, const local_file *model)
{
    const weights *w = &model->weights;
    const char *pulled_name = model->pulled_as ? model->name : NULL;
    const char *needs = w->needs ? json_dump_in(&files->memory, w->needs) : "",
               *key = needs ? str_format(&files->memory, "%s %lld %s %s", w->kinds[CATALOG_DENOISER],
                                         (long long)w->wanted_width, needs, pulled_name ? pulled_name : "")
                            : NULL;
    files->lacks = files->lacks ? files->lacks : json_object();
    if (key && !json_object_get(files->lacks, key))
        json_object_set_new(files->lacks, key, list_lacks(files, w, pulled_name));
    return json_object_get(files->lacks, key);
}

gesso_status store_resolve_stem(const char *folder, store_kind kind, const char **name, mem_arena *memory,
                                const listener *to, gesso_error *err)
{
    catalog_choice choice = {0};
    const char *path;
    if (!*name || file_exists(*name) || strcmp(*name, "demo") == 0)
        return GESSO_OK;
    if (kind == STORE_MODEL)
        (void)catalog_parse(*name, &choice, NULL);
    if (choice.model)
        return GESSO_OK;
    TRY(library_find_path(folder, to, kind, *name, memory, &path, err));
    *name = path ? path : *name;
    return GESSO_OK;
}

/* A key that was pulled stands for its file, unless it is a path itself. */
static void resolve_key(const char **slot, char *path)
{
    char store[STORE_PATH_BYTES];
    if (*slot && !file_exists(*slot) && places_is_key(*slot) &&
        places_store(store, &(gesso_error){0}) == GESSO_OK && places_format(path, "%s/%s", store, *slot) &&
        file_exists(path))
        *slot = path;
}

/* `catalog_message` has the names that can be pulled. */
static gesso_status refuse_name(const char *folder, const char *name, const char *catalog_message,
                                gesso_error *err)
{
    const suggestion nearest = library_suggest(folder, STORE_MODEL, name);
    if (*nearest.text)
        return err_fail(err, GESSO_IO_ERROR, "there is no file, folder or model named '%.200s'.%s", name,
                        nearest.text);
    return err_fail(err, GESSO_IO_ERROR,
                    "there is no such file or folder, and %s `gesso list` shows your own models too.",
                    catalog_message);
}

gesso_status store_resolve(const char *folder, gesso_engine_options *options, mem_arena *memory,
                           const listener *to, store_download *download, gesso_error *err)
{
    store_paths *paths = mem_arena_alloc(memory, 1, sizeof *paths);
    search whole = {.slots = {&options->diffusion_model, &options->text_encoder, &options->autoencoder,
                              &options->clip_l, &options->vision_tower},
                    .folder = folder,
                    .paths = paths,
                    .listener = to,
                    .download = download},
           *s = &whole;
    if (!paths)
        return err_no_memory(err);
    if (options->model && !*options->model)
        options->model = NULL;
    for (size_t i = 0; i < STORE_PARTS; i++) {
        if (*s->slots[i] && !**s->slots[i])
            *s->slots[i] = NULL;
        resolve_key(s->slots[i], paths->of[i]);
    }
    if (!options->diffusion_model)
        resolve_key(&options->model, paths->of[CATALOG_DENOISER]);

    const char *model = options->model, *path = model ? model : options->diffusion_model;
    os_info info;
    if (!path || (model && strcmp(model, "demo") == 0))
        return GESSO_OK;
    if (os_look(path, &info)) {
        const bool is_denoiser = !model || (info.kind == OS_FILE && !options->diffusion_model);
        return is_denoiser ? resolve_file(s, path, err) : GESSO_OK;
    }
    if (!model || strpbrk(model, OS_SEPARATORS "."))
        return GESSO_OK; /* meant as a path */

    catalog_choice *choice = &s->lack.choice;
    gesso_error why;
    if (catalog_parse(model, choice, &why) != GESSO_OK)
        return choice->model ? err_fail(err, why.status, "%s", why.message)
                             : refuse_name(folder, model, why.message, err);
    if (!options->variant && !options->diffusion_model)
        options->variant = choice->model->variant;
    options->model = NULL;
    return resolve_name(s, err);
}
