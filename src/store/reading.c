/* Reads the headers of local files, through the index. */
#include "store/local.h"

#include "base/pool.h"
#include "base/system.h"

/* The index is saved after each batch, so that little is lost if a first listing is stopped. */
enum { BATCH_FILES = 256, FEW_FILES = 16, MOST_THREADS = 8 };

static void take_facts(local_file *file)
{
    file->weights = weights_of(file->facts);
    if (!file->bytes)
        file->bytes = file->weights.bytes;
}

static bool is_known(local_files *files, local_file *file)
{
    if (!file->facts && file->stamp &&
        (file->facts = json_incref(index_get(&files->index, file->path, file->stamp))) != NULL)
        take_facts(file);
    return file->facts != NULL;
}

/* It touches nothing but the one file of the batch. */
static void read_header(void *batch, int64_t index, int thread)
{
    local_file *file = ((local_file **)batch)[index];
    gesso_error err;
    (void)thread;
    file->is_damaged = weights_read(file->path, &file->facts, &err) != GESSO_OK;
    if (file->is_damaged)
        file->facts = json_pack("{so}", "problem", json_text(err.message));
    take_facts(file);
}

/* The index keeps no failure, since its cause may pass. */
static void remember(local_files *files, const local_file *file)
{
    if (file->stamp && !file->is_damaged)
        index_put(&files->index, file->path, file->stamp, file->facts);
}

const weights *local_read(local_files *files, local_file *file)
{
    if (!is_known(files, file)) {
        read_header(&file, 0, 0);
        remember(files, file);
    }
    return &file->weights;
}

static bool is_unread(local_files *files, local_file *file, bool only_parts)
{
    return file->is_listed && (!only_parts || local_may_be_part(file)) && !is_known(files, file);
}

void local_read_ahead(local_files *files, bool only_parts)
{
    size_t unread = 0;
    pool *threads;
    for (local_file *file = files->first; file; file = file->next)
        unread += is_unread(files, file, only_parts);
    if (unread <= FEW_FILES ||
        pool_create(&files->heap, MIN(os_cores(), MOST_THREADS), &threads, NULL) != GESSO_OK)
        return;
    tell(files->listener, TELL_NEWS, "Reading the headers of %zu files, which is done once for each", unread);
    for (local_file *file = files->first; file;) {
        local_file *batch[BATCH_FILES];
        int count = 0;
        for (; file && count < BATCH_FILES; file = file->next)
            if (is_unread(files, file, only_parts))
                batch[count++] = file;
        pool_run(threads, count, read_header, batch);
        for (int i = 0; i < count; i++)
            remember(files, batch[i]);
        index_save(&files->index);
    }
    pool_destroy(threads);
}
