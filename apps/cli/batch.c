/* --prompts: a job for each line of a file. */
#include "cli/commands.h"

#include "base/file.h"
#include "cli/names.h"
#include "cli/output.h"
#include "cli/session.h"
#include "common/log.h"
#include "common/signals.h"
#include "request/prompt_file.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    GROUP_LINES = 16,
    SAMPLED_BYTES = 1 << 20, /* of a file, to tell whether it is text */
    MOST_STRAY_CONTROLS = 3,
};

typedef struct batch {
    const app_options *options;
    prompt_file *file;
    prompt_file *ahead; /* the same file, further on; NULL for a pipe */
    int lines_ahead;    /* read from that so far */
    session session;
    int unreadable_lines;
    int jobs, failures, first_failure, plain_lines;
} batch;

static bool is_control(unsigned unit)
{
    return unit < ' ' && !(unit >= '\t' && unit <= '\r') && unit != '\033';
}

/* Any file has some lines that happen to be UTF-8. Text has hardly any control characters, and other data has
 * one in every ten bytes. */
static bool is_binary(const char *path)
{
    FILE *file = os_stream(path, false);
    if (!file)
        return false;
    const int first = getc(file), second = getc(file);
    const bool is_big_endian = first == 0xFE && second == 0xFF;
    const bool is_wide = is_big_endian || (first == 0xFF && second == 0xFE);
    int controls = is_control((unsigned)first) + is_control((unsigned)second);
    for (int i = 0, byte; i < SAMPLED_BYTES && controls <= MOST_STRAY_CONTROLS && (byte = getc(file)) != EOF;
         i++) {
        const unsigned next = is_wide ? (unsigned)getc(file) : 0;
        controls += is_control(is_big_endian ? (unsigned)byte << 8 | next : next << 8 | (unsigned)byte);
    }
    fclose(file);
    return controls > MOST_STRAY_CONTROLS;
}

static gesso_status check_characters(const char *line, gesso_error *err)
{
    for (; *line; line++)
        if (is_control((unsigned char)*line))
            return err_fail(err, GESSO_BAD_FILE, "the line has the control character 0x%02x", *line);
    return GESSO_OK;
}

static gesso_status refuse_binary(const char *path, gesso_error *err)
{
    return err_fail(
        err, GESSO_BAD_FILE,
        "--prompts: '%.1500s' is not a text file. It needs UTF-8, or UTF-16 with a byte-order mark.", path);
}

/* "{red|blue} fox" and "{{fox}}" are prompts. What opens as an object does, even a mistyped one, is not. */
static bool is_json(const char *path, const char *line)
{
    const char *dot = strrchr(path, '.');
    if (dot &&
        (strcasecmp(dot, ".json") == 0 || strcasecmp(dot, ".jsonl") == 0 || strcasecmp(dot, ".ndjson") == 0))
        return true;
    if (*line != '{')
        return false;
    line += 1 + strspn(line + 1, " \t");
    const size_t word_bytes = strspn(line, "abcdefghijklmnopqrstuvwxyz_");
    return !*line || strchr("\"'}", *line) || strncmp(line, "\xE2\x80\x9C", 3) == 0 /* a curly quote */ ||
           (word_bytes > 0 && strncmp(line + word_bytes, ": ", 2) == 0);
}

/* "[dim] fox" is a prompt. An array's first line is "[" alone, or goes on with an object or a string. */
static bool opens_array(const char *line)
{
    return *line == '[' && strchr("{\"", line[1 + strspn(line + 1, " \t")]) != NULL;
}

static gesso_status set_member(app_options *o, const char *key, const json_t *value, gesso_error *err)
{
    if (json_is_null(value) || options_set_from_line(o, key, value, err) == GESSO_OK)
        return GESSO_OK;
    return err_blame(err, "\"%.100s\"", key);
}

static gesso_status read_settings(app_options *o, const char *line, gesso_error *err)
{
    json_error_t error;
    json_t *settings = json_loads(line, JSON_REJECT_DUPLICATES, &error);
    gesso_status status = GESSO_OK;
    if (!json_is_object(settings))
        status = err_fail(err, GESSO_BAD_FILE, "the line is not one JSON object%s%s", settings ? "" : ": ",
                          settings ? "" : error.text);
    for (void *at = json_object_iter(settings); at && status == GESSO_OK;
         at = json_object_iter_next(settings, at))
        status = set_member(o, json_object_iter_key(at), json_object_iter_value(at), err);
    json_decref(settings);
    if (status == GESSO_OK && !o->settings.request.prompt)
        return err_fail(err, GESSO_BAD_ARGUMENT, "there is no \"prompt\", here or in -p");
    return status;
}

static gesso_status read_line(app_options *o, const char *line, gesso_error *err)
{
    if (o->settings.seed_is_random)
        TRY(settings_draw_seed(&o->settings, err));
    if (o->settings.variation_is_random)
        TRY(settings_draw_variation(&o->settings, err));
    if (is_json(o->prompts, line)) {
        TRY(read_settings(o, line, err));
    } else {
        TRY(settings_set_text(&o->settings, ORIGIN_LINE, "prompt", line, err));
    }
    settings_settle(&o->settings);
    return GESSO_OK;
}

/* A line that has its picture is probably done. */
static gesso_status encode_options(batch *b, app_options *o, prepared_job *job, const char *line,
                                   gesso_error *err)
{
    char path[PATH_MAX];
    TRY(read_line(o, line, err));
    TRY(output_name(o, o->settings.request.batch_count - 1, path, err));
    if (file_exists(path))
        return GESSO_OK;
    o->settings.init_image = o->settings.mask = o->settings.outpaint = NULL;
    o->settings.control = o->settings.ip_adapter = (settings_controls){0};
    o->settings.references.count = 0;
    o->settings.hires = false;
    TRY(prepared_load(job, err));
    TRY(prepared_describe(job, b->session.engine, b->session.model, err));
    return gesso_engine_encode(b->session.engine, &job->request, err);
}

static gesso_status run_options(batch *b, app_options *o, prepared_job *job, const char *line,
                                gesso_error *err)
{
    if (o->settings.request.prompt && !is_json(o->prompts, line) && b->plain_lines++ == 0)
        log_line(LOG_WARN, "a plain line is the whole prompt, so -p is not used for it");
    TRY(read_line(o, line, err));
    TRY(prepared_load(job, err));
    TRY(output_check(o, err));
    return session_run(&b->session, o, job, err);
}

typedef gesso_status line_use(batch *b, app_options *o, prepared_job *job, const char *line,
                              gesso_error *err);

static gesso_status use_line(batch *b, line_use *use, int number, const char *line, gesso_error *err)
{
    app_options o = *b->options;
    prepared_job job;
    settings_derive(&o.settings, &b->options->settings);
    prepared_init(&job, &o.settings);
    o.line = number;
    const gesso_status status = use(b, &o, &job, line, err);
    prepared_clear(&job);
    settings_clear(&o.settings);
    return status;
}

/* So that the encoder and the denoiser change places on the device once for a group, not for each line.
 * What is wrong with a line is said when its turn comes. */
static void encode_group(batch *b)
{
    gesso_error ignored;
    log_set_muted(true);
    for (int i = 0; i < GROUP_LINES && b->lines_ahead < INT_MAX && !signals_received(); i++) {
        const char *line;
        prompt_file_next(b->ahead, &line, &ignored);
        b->lines_ahead++;
        if (line && *line)
            use_line(b, encode_options, b->lines_ahead, line, &ignored);
    }
    log_set_muted(false);
}

/* Fails only for what would fail every later line too. */
static gesso_status run_lines(batch *b, gesso_error *err)
{
    for (int number = 1; number < INT_MAX; number++) {
        const char *line;
        if (b->ahead && number > b->lines_ahead)
            encode_group(b);
        if (signals_received())
            return err_fail(err, GESSO_CANCELLED, "cancelled");
        gesso_status status = prompt_file_next(b->file, &line, err);
        if (status != GESSO_BAD_FILE && !line)
            return status;
        if (line && !*line)
            continue;
        if (line && (status = check_characters(line, err)) != GESSO_OK)
            line = NULL;
        if (!line && !b->ahead && (b->jobs == 0 || ++b->unreadable_lines > MOST_STRAY_CONTROLS))
            return refuse_binary(b->options->prompts, err); /* a pipe could not be sampled */
        log_set_line(number);
        if (b->jobs++ == 0 && line && opens_array(line))
            return err_fail(err, GESSO_BAD_FILE,
                            "--prompts: this is a JSON array. Write one object on each line.");
        if (line)
            status = use_line(b, run_options, number, line, err);
        if (status == GESSO_CANCELLED || b->session.cannot_go_on)
            return status;
        if (status != GESSO_OK) {
            log_line(LOG_ERROR, "%s", err->message);
            b->first_failure = b->failures++ ? b->first_failure : number;
        }
    }
    return err_fail(err, GESSO_BAD_FILE, "--prompts: the file has more than %d lines", INT_MAX - 1);
}

static gesso_status run_batch(batch *b, gesso_error *err)
{
    const app_options *o = b->options;
    session *s = &b->session;
    app_options first = *o;
    first.line = 1;
    TRY(names_check_for_batch(o, err));
    TRY(prompt_file_open("--prompts", o->prompts, &b->file, err));
    if (file_size(o->prompts) >= 0) {
        if (is_binary(o->prompts))
            return refuse_binary(o->prompts, err);
        TRY(prompt_file_open("--prompts", o->prompts, &b->ahead, err));
    }
    TRY(output_check(&first, err));
    TRY(session_open(s, o, err));
    TRY(journal_open(&first, s->model, &s->journal, err));

    const gesso_status status = run_lines(b, err);
    if (status == GESSO_OK || status == GESSO_CANCELLED)
        log_set_line(0);
    TRY(status);
    if (b->jobs == 0)
        return err_fail(err, GESSO_BAD_FILE, "--prompts: '%s' has no prompt", o->prompts);
    log_line(LOG_INFO, "Pictures: %d made, %d already there", s->d.saved, journal_kept(s->journal));
    if (b->failures > 0)
        return err_fail(err, GESSO_BAD_FILE,
                        "%d of %d jobs failed, the first on line %d. The same command tries them again and "
                        "keeps the rest.",
                        b->failures, b->jobs, b->first_failure);
    return GESSO_OK;
}

gesso_status command_batch(const app_options *o, gesso_error *err)
{
    batch b = {.options = o};
    const gesso_status status = run_batch(&b, err);
    session_close(&b.session);
    prompt_file_close(b.file);
    prompt_file_close(b.ahead);
    journal_close(b.session.journal, status == GESSO_OK);
    return status;
}
