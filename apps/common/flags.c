#include "common/flags.h"

#include "base/str.h"
#include "request/dialects/peer.h"

#define TO(member) offsetof(app_options, member)
#define RANGE(from, to) .low = (from), .high = (to)

enum {
    GESSO_MAKERS = APP_RUN | APP_BENCH | APP_PLAN,
    WORKFLOW_RUNNERS = APP_RUN | APP_PLAN,
    FILE_MAKERS = APP_SD_CLI | GESSO_MAKERS,
    MAKERS = FILE_MAKERS | APP_SERVERS | APP_VERIFY,
    WRITERS = MAKERS | APP_UPSCALE | APP_PREPROCESS | APP_CONVERT,
    REPORTERS = GESSO_MAKERS | APP_VERIFY | APP_DEVICES | APP_INSPECT | APP_LIST,
    EVERY_COMMAND = WRITERS | REPORTERS | APP_PULL,
};

static const option task_flags[] = {
    {NULL, "--prompts", OPTION_PATH, TO(prompts),
     "a job for each line, of text or JSON; run it again to resume", .tasks = APP_RUN},
    {NULL, "--grid", OPTION_TEXTS, TO(axes),
     "compare values on one sheet, as cfg-scale=3,5,7; repeat it for rows", .tasks = APP_RUN},
    {NULL, "--workflow", OPTION_PATH, TO(workflow), "a ComfyUI workflow: its JSON, or a picture that it made",
     .tasks = WORKFLOW_RUNNERS},
    {NULL, "--set", OPTION_TEXTS, TO(changes),
     "change one of its inputs, as NODE.INPUT=VALUE; repeat it for more", .tasks = WORKFLOW_RUNNERS},
    {NULL, "--print-workflow", OPTION_SWITCH, TO(print_workflow),
     "print it in ComfyUI's API format, with its nodes' ids, and stop", .tasks = WORKFLOW_RUNNERS},
    {NULL, "--models-dir", OPTION_PATH, TO(models_folder),
     "look for models in this folder, such as ComfyUI's or Forge's",
     .tasks = GESSO_MAKERS | APP_VERIFY | APP_UPSCALE | APP_PREPROCESS | APP_LIST},
    {NULL, "--input-dir", OPTION_PATH, TO(input_folder),
     "where its pictures are (ComfyUI's input folder, or else the workflow's own)",
     .tasks = WORKFLOW_RUNNERS},
    {NULL, "--output-dir", OPTION_PATH, TO(output_folder), "where it saves, unless -o names a file (here)",
     .tasks = WORKFLOW_RUNNERS},
    {NULL, "-M, --mode", OPTION_TEXT, TO(mode), "what to do",
     .choices = "img_gen, adetailer, upscale, convert, metadata", .tasks = APP_SD_CLI},
    {NULL, "--convert-name", OPTION_SWITCH, TO(convert_names),
     "in converting one part, give its tensors the part's prefix", .tasks = APP_SD_CLI},
    {NULL, "--image", OPTION_PATH_OR_NONE, TO(image), "the picture whose metadata to print",
     .tasks = APP_SD_CLI},
    {NULL, "--metadata-format", OPTION_CHOICE, TO(metadata_format), "how", .choices = "text, json",
     .tasks = APP_SD_CLI},
    {NULL, "--metadata-brief", OPTION_SWITCH, TO(metadata_brief), "without the JSON at its end",
     .tasks = APP_SD_CLI},
    {NULL, "--check", OPTION_SWITCH, TO(check),
     "test every kernel on each device, or on --backend, and print a report", .tasks = APP_DEVICES},
    {NULL, "--list-devices", OPTION_SWITCH, TO(list_devices),
     .help = "print each device's name and description, and exit"},
};

static const option server_flags[] = {
    {NULL, "-l, --listen-ip", OPTION_TEXT, TO(listen_ip), "the address to listen on (127.0.0.1)",
     .tasks = APP_SERVERS},
    {NULL, "--listen-port", OPTION_INT, TO(listen_port), "its port; 0 for any free one (1234)",
     RANGE(0, 65535), .tasks = APP_SERVERS},
    {NULL, "--models-dir", OPTION_PATH, TO(models_folder),
     "offer each model in this folder, which may be ComfyUI's or Forge's", .tasks = APP_SERVERS},
    {NULL, "--allow-downloads", OPTION_SWITCH, TO(allow_downloads),
     "let clients download models, although other machines can reach the server", .tasks = APP_SERVE},
    {NULL, "--output-dir", OPTION_TEXT, TO(output_folder),
     "where the page's pictures are saved (outputs); \"\" for nowhere", .tasks = APP_SERVERS},
    {NULL, "--input-dir", OPTION_PATH, TO(input_folder), "where ComfyUI's clients upload pictures",
     .tasks = APP_SERVE},
    {NULL, "--comfy-frontend", OPTION_PATH, TO(comfy_frontend),
     "serve the copy of ComfyUI's editor that is in this folder", .tasks = APP_SERVE},
    {NULL, "--comfy-templates", OPTION_PATH, TO(comfy_templates), "and its templates, from this one",
     .tasks = APP_SERVE},
    {NULL, "--idle-release", OPTION_FLOAT, TO(idle_seconds),
     "give the device back after this many idle seconds (0: never)", RANGE(0, 1e7), .tasks = APP_SERVERS},
    {NULL, "--api-key", OPTION_TEXT, TO(api_key), "the key that requests must bring; or set GESSO_API_KEY",
     .tasks = APP_SERVERS},
    {NULL, "--api-keys", OPTION_PATH, TO(api_keys),
     "a file with a line NAME KEY for each user, whose work is then private", .tasks = APP_SERVERS},
    {NULL, "--user-jobs", OPTION_INT, TO(user_jobs),
     "how many unfinished jobs one user may have (16 with --api-keys)", RANGE(1, 1024), .tasks = APP_SERVERS},
    {NULL, "--allow-host", OPTION_LIST, TO(allowed_hosts),
     "names by which clients reach this server, besides localhost", .tasks = APP_SERVERS},
    {NULL, "--allow-origin", OPTION_LIST, TO(allowed_origins),
     "web sites that may call it, such as https://example.com", .tasks = APP_SERVERS},
    {NULL, "--instance", OPTION_TEXT, TO(instance), "a word that ends each job id, for a proxy to route by",
     .tasks = APP_SERVERS},
    {NULL, "--serve-html-path", OPTION_PATH, TO(html_path), "a page to serve in place of the built-in one",
     .tasks = APP_SERVERS},
};

static const option output_flags[] = {
    {NULL, "-o, --output", OPTION_PATH, TO(output),
     ".png, .jpg or .webp; %d or %03d counts on (output.png, then output_1.png...)", .tasks = APP_SD_CLI},
    {NULL, "-o, --output", OPTION_PATH, TO(output),
     "a .png, .jpg or .webp file, or a folder/; it may have {seed}, {prompt} or %03d",
     .tasks = GESSO_MAKERS | APP_PREPROCESS},
    {NULL, "-o, --output", OPTION_PATH, TO(output),
     "a .png, .jpg or .webp file, or a folder/; {name} is the input's", .tasks = APP_UPSCALE},
    {NULL, "-o, --output", OPTION_PATH, TO(output), "the GGUF file to write (output.gguf)",
     .tasks = APP_CONVERT},
    {NULL, "--output-begin-idx", OPTION_INT, TO(first_index), "the first picture's number (0)",
     .tasks = FILE_MAKERS},
    {NULL, "--preview-path", OPTION_PATH_OR_NONE, TO(preview_path),
     "where previews go (preview.png; for gesso, the terminal if there is one)", .tasks = FILE_MAKERS},
    {NULL, "--report", OPTION_PATH, TO(report), "write the settings, memory plan and timings as JSON",
     .tasks = FILE_MAKERS},
    {NULL, "--repeats", OPTION_INT, TO(repeats), "runs to take the median of (3)", RANGE(1, 1000),
     .tasks = APP_BENCH},
    {NULL, "--json", OPTION_SWITCH, TO(json), "print the result as JSON", .tasks = REPORTERS},
    {NULL, "-v, --verbose", OPTION_SWITCH, TO(verbose), "say more", .tasks = EVERY_COMMAND},
    {NULL, "--log-level", OPTION_CHOICE, TO(log_level), "the least to say",
     .choices = "debug, verbose, info, warn, error", .tasks = WRITERS | APP_PULL},
    {NULL, "--color", OPTION_SWITCH, TO(color), .help = "colour the log"},
    {NULL, "--version", OPTION_SWITCH, TO(version), .help = "print the version and exit"},
    {NULL, "-h, --help", OPTION_SWITCH, TO(help), "print this help and exit", .tasks = EVERY_COMMAND},
    {NULL, "--help-all", OPTION_SWITCH, TO(help_all), "print every flag and exit", .tasks = APP_RUN},
};

static const option_group server_group = OPTION_GROUP("Server", OPTIONS_OF_RUN, server_flags);
static const option_group task_group = OPTION_GROUP("Task", OPTIONS_OF_RUN, task_flags);
static const option_group output_group = OPTION_GROUP("Output", OPTIONS_OF_RUN, output_flags);

const option_group *const flag_groups[] = {
    &option_groups[GROUP_MODEL],
    &option_groups[GROUP_FOLDERS],
    &server_group,
    &task_group,
    &option_groups[GROUP_PICTURE],
    &option_groups[GROUP_CACHE],
    &option_groups[GROUP_INPUTS],
    &option_groups[GROUP_CONTROL],
    &option_groups[GROUP_DETAILER],
    &option_groups[GROUP_HIRES],
    &option_groups[GROUP_REFINER],
    &option_groups[GROUP_DEVICES],
    &option_groups[GROUP_RESULTS],
    &output_group,
    &peer_lacking_flags,
    &peer_tuning_flags,
    &peer_dependent_flags,
    NULL,
};

bool flags_are_own(const option_group *group)
{
    return group == &server_group || group == &task_group || group == &output_group;
}

bool flag_suits_workflows(const option_group *group, const option *f)
{
    return group == &option_groups[GROUP_DEVICES] || group == &option_groups[GROUP_FOLDERS] ||
           group->role == OPTIONS_INERT ||
           (flags_are_own(group) ? !str_is_listed("--prompts, --grid, --report, --preview-path", f->flags)
                                 : str_is_listed("--from, --embd-dir", f->flags));
}

bool flag_serves(const option *f, app_command command)
{
    static const unsigned commands_of_task[FOR_BITS][2] = {
        {FOR_PICTURES, MAKERS},       {FOR_BATCHES, MAKERS & ~(APP_BENCH | APP_VERIFY)},
        {FOR_PLANS, APP_PLAN},        {FOR_REPEATS, GESSO_MAKERS},
        {FOR_UPSCALING, APP_UPSCALE}, {FOR_CONVERTING, APP_CONVERT},
        {FOR_CHECKS, APP_DEVICES},    {FOR_FILES, FILE_MAKERS},
        {FOR_MAPS, APP_PREPROCESS},
    };
    unsigned tasks = command;
    for (size_t i = 0; i < COUNT(commands_of_task); i++)
        tasks |= commands_of_task[i][1] & command ? commands_of_task[i][0] : 0;
    return f->flags && option_serves(f, tasks);
}

bool flag_is_listed(const option_group *group, const option *f, app_command command)
{
    return flag_serves(f, command) && (group->role <= OPTIONS_OF_JOB || (command & APP_STAND_INS));
}
