/* For builds without libcurl. */
#include "download/fetch.h"

#include "base/error.h"

gesso_status fetch_check(gesso_error *err)
{
    return err_fail(err, GESSO_UNSUPPORTED,
                    "this build cannot download: it was made without libcurl. "
                    "`gesso list --json` names the files to fetch by other means.");
}

gesso_status fetch_items(const store_item *items, size_t count, fetch_stopped *stopped,
                         fetch_progress *progress, gesso_error *err)
{
    (void)items, (void)count, (void)stopped, (void)progress;
    return fetch_check(err);
}

gesso_status fetch_cuda(fetch_stopped *stopped, gesso_error *err)
{
    (void)stopped;
    return fetch_check(err);
}
