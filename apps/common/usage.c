#include "common/usage.h"

#define MODEL_NOTES                                                                                      \
    "MODEL is demo (a built-in toy), a name from `gesso list`, a folder or a file. --diffusion-model,\n" \
    "--llm and --vae each name one part. Settings default to those of the model's makers.\n"             \
    "The other flags of sd-cli are understood too: see sd-cli --help.\n"

#define SERVER_NOTES "The flags of a picture are the defaults of each request.\n"

const usage_command usage_commands[] = {
    {APP_RUN, "run", "[MODEL] -p TEXT", "Make a picture", MODEL_NOTES},
    {APP_SERVE, "serve", "[MODEL]", "Serve a page to paint in, and four HTTP APIs", MODEL_NOTES SERVER_NOTES},
    {APP_UPSCALE, "upscale", "PICTURE", "Enlarge a picture with an ESRGAN model", ""},
    {APP_PREPROCESS, "preprocess", "PICTURE", "Save a picture's edges, depth or tile map, for a ControlNet",
     ""},
    {APP_PLAN, "plan", "[MODEL]", "Show the memory that a job would take, without running it", MODEL_NOTES},
    {APP_BENCH, "bench", "[MODEL]", "Time each stage of a job beside its limit", MODEL_NOTES},
    {APP_VERIFY, "verify", "[MODEL]", "Compare a small job on this card with the same in f32", MODEL_NOTES},
    {APP_CONVERT, "convert", "INPUT", "Write a weight file as GGUF, quantised if --type says so", ""},
    {APP_PULL, "pull", "NAME[:TAG]", "Download a model from Hugging Face",
     "`gesso list` shows the names and tags. The name cuda downloads NVIDIA's libraries instead.\n"},
    {APP_LIST, "list", "", "List the models that have names, and which are here", ""},
    {APP_DEVICES, "devices", "", "List the devices, and why any are missing", ""},
    {APP_INSPECT, "inspect", "FILE", "Say what a weight file is, and whether it will run",
     "With -v, every tensor is listed.\n"},
    {0},
};

#define STAND_IN_NOTES                                                                           \
    "This is Gesso, with the flags, defaults and log of stable-diffusion.cpp.\n"                 \
    "Defaults: 512x512, 20 steps, CFG scale 7, seed 42, euler (euler_a for Stable Diffusion),\n" \
    "the cuda noise generator.\n"

const usage_command usage_sd_cli = {APP_SD_CLI, "sd-cli", "", "Make pictures from diffusion models",
                                    STAND_IN_NOTES};
const usage_command usage_sd_server = {APP_SD_SERVER, "sd-server", "", "Serve diffusion models over HTTP",
                                       STAND_IN_NOTES SERVER_NOTES};
