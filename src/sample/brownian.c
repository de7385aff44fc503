/* Levy's construction: the seed fixes W at the multiples of 2^-DEPTH, each from its two neighbours one level
 * up. Inside such a cell, points are drawn in the order visited, from the bridge between the known ones. So
 * increments are exactly independent and normal, however short, and a step costs at most DEPTH + 2 draws. */
#include "sample/brownian.h"

#include <math.h>

#include "base/util.h"

enum { DEPTH = 8 };

/* The tree's nodes are Philox draws that no run reaches by counting. */
#define FIRST_NODE 0x80000000u

void brownian_start(brownian *path, uint64_t seed, float *buffers, int64_t count)
{
    /* An empty interval above every sigma: nothing is known yet. */
    *path = (brownian){seed, count, 2, 2, buffers, buffers + count, buffers + 2 * count};
}

/* Draws W(at) given both ends, into `result`, which may be either of them. */
static void bridge(const brownian *path, double at, const float *noise, float *result)
{
    double part = (at - path->from) / (path->to - path->from);
    float weight = (float)part, spread = (float)sqrt(part * (path->to - at));
    for (int64_t i = 0; i < path->count; i++)
        result[i] = path->at_from[i] + weight * (path->at_to[i] - path->at_from[i]) + spread * noise[i];
}

static void find_cell(brownian *path, double sigma, float *scratch)
{
    path->from = 0;
    path->to = 1;
    memset(path->at_from, 0, (size_t)path->count * sizeof(float));
    noise_philox(path->seed, FIRST_NODE, path->at_to, path->count);
    for (uint32_t node = 1; node < 1u << DEPTH;) {
        double middle = (path->from + path->to) / 2;
        bool upper = sigma > middle;
        noise_philox(path->seed, FIRST_NODE + node, scratch, path->count);
        bridge(path, middle, scratch, upper ? path->at_from : path->at_to);
        *(upper ? &path->from : &path->to) = middle;
        node = 2 * node + upper;
    }
}

/* Leaves W(sigma) in at_to. */
static void move_to(brownian *path, noise_source *detail, double sigma, float *scratch)
{
    if (sigma <= path->from)
        find_cell(path, sigma, scratch);
    if (sigma < path->to) {
        noise_draw(detail, scratch, path->count);
        bridge(path, sigma, scratch, path->at_to);
        path->to = sigma;
    }
}

void brownian_step(brownian *path, noise_source *detail, double sigma, double next, float *noise)
{
    move_to(path, detail, sigma, noise);
    memcpy(path->before, path->at_to, (size_t)path->count * sizeof(float));
    move_to(path, detail, next, noise);
    float scale = (float)(1 / sqrt(sigma - next));
    for (int64_t i = 0; i < path->count; i++)
        noise[i] = (path->before[i] - path->at_to[i]) * scale;
}
