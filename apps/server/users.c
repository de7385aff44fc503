#include "server/users.h"

#include "base/disk.h"
#include "base/file.h"
#include "base/str.h"
#include "base/system.h"
#include "request/prompt_file.h"

#include <nettle/memops.h>
#include <strings.h>

const char *users_output_folder(const app_options *o)
{
    return !o->output_folder ? "outputs" : *o->output_folder ? o->output_folder : NULL;
}

gesso_status user_subfolder(const account *u, mem_arena *memory, const char **folder, gesso_error *err)
{
    if (!*folder || !*u->name)
        return GESSO_OK;
    *folder = file_inside(memory, *folder, u->name);
    return *folder ? GESSO_OK : err_no_memory(err);
}

const shelf_model *user_model(const account *u, const shelf *sh)
{
    const shelf_model *chosen = u->model, *current = chosen ? shelf_find(sh, chosen->id) : NULL;
    return current && current->description ? current : sh->usual;
}

account *users_with_key(const user_list *list, const char *key)
{
    account *found = NULL;
    for (account *u = list->users; u < list->users + list->count; u++)
        if (u->key && strlen(u->key) == strlen(key) && memeql_sec(u->key, key, strlen(key)))
            found = u;
    return found;
}

/* In any case, as a name is a folder's too. */
account *users_named(const user_list *list, const char *name)
{
    for (account *u = list->users; u < list->users + list->count; u++)
        if (strcasecmp(u->name, name) == 0)
            return u;
    return NULL;
}

/* A line is "NAME KEY" or "NAME:KEY". No message quotes it, as it may be all key. */
static gesso_status add_user(user_list *list, const char *line, mem_arena *memory, gesso_error *err)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    const size_t name_bytes = strspn(line, letters), gap = strspn(line + name_bytes, ": \t");
    const char *key = line + name_bytes + gap;
    if (name_bytes == 0 || name_bytes >= USER_NAME_BYTES || gap == 0 || os_name_fault(".", line, name_bytes))
        return err_fail(err, GESSO_BAD_FILE,
                        "it needs a name of 1 to %d letters, digits, _ or -, then a space and a key",
                        USER_NAME_BYTES - 1);
    if (strlen(key) < USER_LEAST_KEY_BYTES || key[strcspn(key, " \t")])
        return err_fail(err, GESSO_BAD_FILE, "a key needs at least %d characters, and no space",
                        USER_LEAST_KEY_BYTES);
    if (list->count == USERS_MOST)
        return err_fail(err, GESSO_UNSUPPORTED, "a server has at most %d users", USERS_MOST);
    account *u = &list->users[list->count];
    memcpy(u->name, line, name_bytes);
    if (users_named(list, u->name) || users_with_key(list, key))
        return err_fail(err, GESSO_BAD_FILE, "an earlier line has the same name or key");
    u->key = str_format(memory, "%s", key);
    list->count++;
    return u->key ? GESSO_OK : err_no_memory(err);
}

static gesso_status read_lines(prompt_file *file, mem_arena *memory, user_list *list, gesso_error *err)
{
    for (int number = 1;; number++) {
        const char *line;
        TRY(prompt_file_next(file, &line, err));
        if (!line)
            return list->count > 0 ? GESSO_OK
                                   : err_fail(err, GESSO_BAD_FILE, "--api-keys: the file names no user");
        if (*line && *line != '#' && add_user(list, line, memory, err) != GESSO_OK)
            return err_blame(err, "--api-keys, line %d", number);
    }
}

gesso_status users_read(const app_options *o, mem_arena *memory, user_list *list, gesso_error *err)
{
    const char *key = o->api_key ? o->api_key : os_variable_as_set(memory, "GESSO_API_KEY");
    *list = (user_list){mem_arena_alloc(memory, o->api_keys ? USERS_MOST : 1, sizeof(account)), 0};
    if (!list->users)
        return err_no_memory(err);
    if (key && o->api_keys)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "give either --api-keys, or one key by --api-key or GESSO_API_KEY");
    if (key && !*key)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the key of --api-key or GESSO_API_KEY is empty");
    if (o->api_keys) {
        prompt_file *file;
        TRY(prompt_file_open("--api-keys", o->api_keys, &file, err));
        const gesso_status status = read_lines(file, memory, list, err);
        prompt_file_close(file);
        TRY(status);
    } else {
        list->users[list->count++].key = key;
    }
    for (account *u = list->users; u < list->users + list->count; u++) {
        pthread_mutex_init(&u->gallery_lock, NULL);
        u->folder = users_output_folder(o);
        TRY(user_subfolder(u, memory, &u->folder, err));
    }
    return GESSO_OK;
}
