#include "cli/preview.h"

#include "cli/output.h"
#include "cli/signals.h"
#include "common/log.h"

#include <string.h>

gesso_status preview_start(preview *p, const app_options *o, gesso_error *err)
{
    if (strcmp(o->preview, "none") == 0 || o->command == APP_PLAN)
        return GESSO_OK;
    if (o->command == APP_RUN && log_shows(LOG_INFO))
        p->terminal = terminal_detect(log_stream());
    return p->terminal == TERMINAL_PLAIN || o->preview_path ? output_preview_name(o, p->path, err) : GESSO_OK;
}

void preview_show(preview *p, const gesso_image *image)
{
    gesso_error err;
    signals_set_writing(true);
    if (*p->path && output_save_picture(p->path, image, NULL, &err) != GESSO_OK) {
        preview_erase(p);
        log_line(LOG_WARN, "no more previews are saved: %s", err.message);
        *p->path = '\0';
    }
    signals_set_writing(false);
    if (p->terminal != TERMINAL_PLAIN) {
        terminal_draw(log_stream(), p->terminal, image);
        p->on_screen = true;
    }
}

void preview_erase(preview *p)
{
    if (p->on_screen)
        terminal_erase(log_stream(), p->terminal);
    p->on_screen = false;
}
