#include "common/usage.h"

#define MODEL_NOTES                                                                                      \
    "MODEL is demo (a built-in toy), a name from `gesso list`, a folder or a file. --diffusion-model,\n" \
    "--llm and --vae each name one part. Settings default to those of the model's makers.\n"             \
    "The other flags of sd-cli are understood too: see sd-cli --help.\n"

#define SERVER_NOTES "The flags of a picture are the defaults of each request.\n"

static const char run_examples[] =
    "  gesso run demo -p \"a red triangle on a white background\"      no download is needed\n"
    "  gesso run klein-4b -p \"a fox\" -W 1216 -H 832 -b 4 -o foxes/   four pictures, in a folder\n"
    "  gesso run MODEL -p \"a {red|grey} fox <lora:ink:0.8>\"          a choice, and a LoRA\n"
    "  gesso run MODEL -p \"a wolf\" -i fox.png --strength 0.6         image to image; --mask inpaints\n"
    "  gesso run MODEL -p \"a fox\" --grid cfg-scale=3,5,7             a labelled sheet\n"
    "  gesso run --from fox.png --variation-strength 0.1 -b 4        variations of a picture\n"
    "  gesso run --workflow portrait.json                            a ComfyUI workflow\n";

static const char run_flags[] =
    "--prompt, --negative-prompt, --output, --width, --height, --batch-count, --seed, --steps, --cfg-scale, "
    "--sampling-method, --init-img, --strength, --mask, --ref-image, --hires, --lora-model-dir, "
    "--wildcard-dir, --variation-strength, --from, --grid, --prompts, --workflow, --backend, --help-all";

const usage_command usage_commands[] = {
    {APP_RUN, "run", "[MODEL] -p TEXT", "Make a picture", .notes = MODEL_NOTES, .examples = run_examples,
     .common_flags = run_flags},
    {APP_SERVE, "serve", "[MODEL]", "Serve a page to paint in, and four HTTP APIs",
     .notes = MODEL_NOTES SERVER_NOTES},
    {APP_UPSCALE, "upscale", "PICTURE...", "Enlarge pictures with an ESRGAN model",
     .notes = "A folder stands for the pictures in it. Several results are named NAME-upscaled.png, unless "
              "-o is given.\n"},
    {APP_PREPROCESS, "preprocess", "PICTURE", "Save a picture's edges, depth or tile map, for a ControlNet",
     .notes = ""},
    {APP_PLAN, "plan", "[MODEL]", "Show the memory that a job would take, without running it",
     .notes = MODEL_NOTES},
    {APP_BENCH, "bench", "[MODEL]", "Time each stage of a job beside its limit", .notes = MODEL_NOTES},
    {APP_VERIFY, "verify", "[MODEL]", "Compare a small job on this card with the same in f32",
     .notes = MODEL_NOTES},
    {APP_CONVERT, "convert", "INPUT", "Write a weight file as GGUF, quantised if --type says so",
     .notes = ""},
    {APP_PULL, "pull", "NAME[:TAG]", "Download a model from Hugging Face",
     .notes = "`gesso list` shows the names and tags. The name cuda downloads NVIDIA's libraries instead.\n"},
    {APP_LIST, "list", "", "List the models that have names, and which are here", .notes = ""},
    {APP_DEVICES, "devices", "", "List the devices, and why any are missing", .notes = ""},
    {APP_INSPECT, "inspect", "FILE", "Say what a weight file is, and whether it will run",
     .notes = "With -v, every tensor is listed.\n"},
    {0},
};

#define STAND_IN_NOTES                                                                           \
    "This is Gesso, with the flags, defaults and log of stable-diffusion.cpp.\n"                 \
    "Defaults: 512x512, 20 steps, CFG scale 7, seed 42, euler (euler_a for Stable Diffusion),\n" \
    "the cuda noise generator.\n"

const usage_command usage_sd_cli = {APP_SD_CLI, "sd-cli", "", "Make pictures from diffusion models",
                                    .notes = STAND_IN_NOTES};
const usage_command usage_sd_server = {APP_SD_SERVER, "sd-server", "", "Serve diffusion models over HTTP",
                                       .notes = STAND_IN_NOTES SERVER_NOTES};
