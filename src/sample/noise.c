/* Noise kernels. Each generator works on a block at a time, in loops without calls or branches, which
 * compilers turn into vector code. That is why the logarithm and the sine are polynomials here and not
 * libm's. */
#include "sample/noise.h"

#include <math.h>

#include "sample/sample.h"

enum { BLOCK = 256 };

const char *smp_rng_name(int index)
{
    static const char *const names[] = {"cuda", "cpu", "std_default"};
    return index >= 0 && index < (int)COUNT(names) ? names[index] : NULL;
}

/* -2 ln u, for a normal float u in (0, 1]. With u = 2^e m and m near 1, ln m = 2 atanh((m - 1) / (m + 1)). */
static inline float minus_two_log(float u)
{
    const uint32_t root_half = 0x3F3504F3;
    uint32_t bits;
    memcpy(&bits, &u, sizeof bits);
    bits += 0x3F800000 - root_half;
    float minus_e = (float)(127 - (int32_t)(bits >> 23));
    bits = (bits & 0x7FFFFF) + root_half;
    float m;
    memcpy(&m, &bits, sizeof m);

    float s = (1 - m) / (1 + m), q = s * s;
    return minus_e * 1.38629436f +
           s * (4 + q * (4.0f / 3 + q * (4.0f / 5 + q * (4.0f / 7 + q * (4.0f / 9)))));
}

/* sin(2 pi t) for t in [-1/4, 1/4], by Taylor's series. */
static inline float quarter_sine(float t)
{
    float q = t * t;
    float high = -76.7058598f + q * (42.0586939f + q * (-15.0946426f + q * 3.81995258f));
    return t * (6.28318531f + q * (-41.3417022f + q * (81.6052493f + q * high)));
}

/* These two take whole turns, in [0, 1]. */
static inline float sine(float t)
{
    float from_half = 0.5f - t;
    return copysignf(quarter_sine(0.25f - fabsf(fabsf(from_half) - 0.25f)), from_half);
}

static inline float cosine(float t)
{
    return quarter_sine(fabsf(0.5f - t) - 0.25f);
}

/* ---- cuda: Philox4x32-10 (Salmon et al. 2011), one counter (draw, 0, i, 0) for each value ---- */

__attribute__((always_inline)) static inline void philox_block(uint64_t seed, uint32_t draw, uint32_t first,
                                                               float *values, int count)
{
    uint32_t radius[BLOCK], angle[BLOCK];
    for (int i = 0; i < count; i++) {
        uint32_t c0 = draw, c1 = 0, c2 = first + (uint32_t)i, c3 = 0;
        uint32_t k0 = (uint32_t)seed, k1 = (uint32_t)(seed >> 32);
        for (int round = 0; round < 10; round++) {
            uint64_t p0 = (uint64_t)c0 * 0xD2511F53, p1 = (uint64_t)c2 * 0xCD9E8D57;
            c0 = (uint32_t)(p1 >> 32) ^ c1 ^ k0;
            c1 = (uint32_t)p1;
            c2 = (uint32_t)(p0 >> 32) ^ c3 ^ k1;
            c3 = (uint32_t)p0;
            k0 += 0x9E3779B9;
            k1 += 0xBB67AE85;
        }
        radius[i] = c0;
        angle[i] = c1;
    }
    for (int i = 0; i < count; i++) {
        float u = (float)radius[i] * 0x1p-32f + 0x1p-33f, t = (float)angle[i] * 0x1p-32f + 0x1p-33f;
        values[i] = sqrtf(minus_two_log(u)) * sine(t);
    }
}

/* The 64-bit products want wide vectors. AVX2 brings no fused multiply-add, so the bits are the same. */
#ifdef __x86_64__
__attribute__((target("avx2"))) static void philox_block_avx2(uint64_t seed, uint32_t draw, uint32_t first,
                                                              float *values, int count)
{
    philox_block(seed, draw, first, values, count);
}
#endif

void noise_philox(uint64_t seed, uint32_t draw, float *values, int64_t count)
{
    int64_t at = 0;
#ifdef __x86_64__
    for (; __builtin_cpu_supports("avx2") && at + BLOCK <= count; at += BLOCK)
        philox_block_avx2(seed, draw, (uint32_t)at, values + at, BLOCK);
#endif
    for (; at < count; at += BLOCK)
        philox_block(seed, draw, (uint32_t)at, values + at, (int)MIN(BLOCK, count - at));
}

/* ---- cpu: MT19937 (Matsumoto and Nishimura 1998), paired as torch.randn pairs it ---- */

static inline uint32_t twisted(uint32_t word, uint32_t next, uint32_t far)
{
    uint32_t joined = (word & 0x80000000) | (next & 0x7FFFFFFF);
    return far ^ (joined >> 1) ^ ((0 - (next & 1)) & 0x9908B0DF);
}

static void twist(uint32_t *state)
{
    enum { N = NOISE_TWISTER_WORDS, M = 397 };
    for (int i = 0; i < N - M; i++)
        state[i] = twisted(state[i], state[i + 1], state[i + M]);
    for (int i = N - M; i < N - 1; i++)
        state[i] = twisted(state[i], state[i + 1], state[i + M - N]);
    state[N - 1] = twisted(state[N - 1], state[0], state[M - 1]);
}

static inline float tempered_uniform(uint32_t word)
{
    word ^= word >> 11;
    word ^= (word << 7) & 0x9D2C5680;
    word ^= (word << 15) & 0xEFC60000;
    word ^= word >> 18;
    return (float)(int32_t)(word & 0xFFFFFF) * 0x1p-24f;
}

enum { GROUP = 16, HALF = GROUP / 2 };

static void twister_words(noise_source *source, uint32_t *words, int count)
{
    for (int taken = 0; taken < count;) {
        if (source->twister_used == NOISE_TWISTER_WORDS) {
            twist(source->twister);
            source->twister_used = 0;
        }
        int run = MIN(count - taken, NOISE_TWISTER_WORDS - source->twister_used);
        memcpy(words + taken, source->twister + source->twister_used, (size_t)run * sizeof *words);
        source->twister_used += run;
        taken += run;
    }
}

static void twister_group(noise_source *source, float *values)
{
    uint32_t words[GROUP];
    twister_words(source, words, GROUP);
    for (int j = 0; j < HALF; j++) {
        float radius = sqrtf(minus_two_log(1 - tempered_uniform(words[j])));
        float t = tempered_uniform(words[j + HALF]);
        values[j] = radius * cosine(t);
        values[j + HALF] = radius * sine(t);
    }
}

/* For a part of a group at the end, torch spends as many words, then draws the last 16 values again. */
static void twister_draw(noise_source *source, float *values, int64_t count)
{
    for (int64_t at = 0; at + GROUP <= count; at += GROUP)
        twister_group(source, values + at);
    if (count % GROUP == 0)
        return;
    uint32_t spent[GROUP];
    float last[GROUP];
    int64_t kept = MIN(count, GROUP);
    twister_words(source, spent, (int)(count % GROUP));
    twister_group(source, last);
    memcpy(values + count - kept, last, (size_t)kept * sizeof *values);
}

/* ---- std_default: minstd_rand0 and Marsaglia's polar method, as libstdc++ has them ---- */

#define LEHMER_MODULUS 0x7FFFFFFFu

static inline uint32_t lehmer_times(uint32_t state, uint32_t factor)
{
    uint64_t product = (uint64_t)state * factor;
    uint32_t folded = (uint32_t)(product & LEHMER_MODULUS) + (uint32_t)(product >> 31);
    return (folded & LEHMER_MODULUS) + (folded >> 31);
}

static inline float lehmer_signed_uniform(uint32_t state)
{
    float u = (float)(int32_t)(state - 1) * 0x1p-31f;
    return 2 * MIN(u, 0x1.fffffep-1f) - 1;
}

static void polar_block(noise_source *source, float *values, int pairs)
{
    float x[BLOCK / 2] = {0}, y[BLOCK / 2] = {0};
    uint32_t state = source->lehmer;
    int found = 0;
    while (found < pairs) {
        x[found] = lehmer_signed_uniform(lehmer_times(state, 16807));
        state = lehmer_times(state, 16807 * 16807);
        y[found] = lehmer_signed_uniform(state);
        float square = x[found] * x[found] + y[found] * y[found];
        found += (square <= 1) & (square > 0);
    }
    source->lehmer = state;
    for (int i = 0; i < found; i++) {
        float square = x[i] * x[i] + y[i] * y[i], scale = sqrtf(minus_two_log(square) / square);
        values[2 * i] = y[i] * scale;
        values[2 * i + 1] = x[i] * scale;
    }
}

void noise_seed(noise_source *source, noise_kind kind, uint64_t seed)
{
    uint32_t low = (uint32_t)seed;
    source->kind = kind;
    source->seed = seed;
    source->draws = 0;
    source->lehmer = MAX(low % LEHMER_MODULUS, 1);
    source->twister_used = NOISE_TWISTER_WORDS;
    for (uint32_t i = 0; i < NOISE_TWISTER_WORDS; i++) {
        source->twister[i] = low;
        low = 1812433253 * (low ^ (low >> 30)) + i + 1;
    }
}

void noise_draw(noise_source *source, float *values, int64_t count)
{
    switch (source->kind) {
    case NOISE_CUDA: noise_philox(source->seed, source->draws++, values, count); break;
    case NOISE_CPU: twister_draw(source, values, count); break;
    case NOISE_STD_DEFAULT:
        for (int64_t at = 0; at < count; at += BLOCK)
            polar_block(source, values + at, (int)MIN(BLOCK, count - at) / 2);
        break;
    }
}

/* ---- Variations ---- */

static void vary_column(float *values, const float *other, int64_t end, int stride, double strength)
{
    double product = 0, own_square = 0, other_square = 0;
    for (int64_t i = 0; i < end; i += stride) {
        product += (double)values[i] * other[i];
        own_square += (double)values[i] * values[i];
        other_square += (double)other[i] * other[i];
    }
    const double angle = acos(product / sqrt(own_square * other_square));
    const bool is_arc = sin(angle) > 1e-3; /* false for NaN too: parallel vectors are mixed along a line */
    const double own_weight = is_arc ? sin((1 - strength) * angle) / sin(angle) : 1 - strength;
    const double other_weight = is_arc ? sin(strength * angle) / sin(angle) : strength;
    for (int64_t i = 0; i < end; i += stride)
        values[i] = (float)(own_weight * values[i] + other_weight * other[i]);
}

void noise_vary(float *values, const float *other, int64_t count, int height, int width, float strength)
{
    const int64_t area = (int64_t)height * width;
    for (int64_t channel = 0; channel < count; channel += area)
        for (int x = 0; x < width; x++)
            vary_column(values + channel + x, other + channel + x, area, width, strength);
}
