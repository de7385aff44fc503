#include "base/choices.h"

/* SplitMix64. */
uint64_t choices_draw(uint64_t *seed)
{
    uint64_t z = *seed += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
}

/* The bar or the closing brace that ends the part at `at`; or `end`. */
static const char *end_of_part(const char *at, const char *end)
{
    for (size_t depth = 0; at < end && (depth > 0 || (*at != '|' && *at != '}')); at++) {
        depth += (size_t)(*at == '{') - (size_t)(*at == '}');
        at += *at == '\\' && at + 1 < end;
    }
    return at;
}

static gesso_status pick(byte_buffer *out, const char *at, const char *end, int depth, uint64_t *seed,
                         gesso_error *err)
{
    if (depth > CHOICES_MOST_DEPTH)
        return err_fail(err, GESSO_UNSUPPORTED, "braces are nested more than %d deep", CHOICES_MOST_DEPTH);
    for (; at < end; at += at < end) {
        if (*at != '{') {
            const size_t is_escape = *at == '\\' && at + 1 < end;
            const size_t is_dropped = is_escape && strchr("{|}", at[1]);
            buffer_append(out, at + is_dropped, 1 + is_escape - is_dropped);
            at += is_escape;
            continue;
        }
        const char *chosen = at + 1;
        uint64_t count = 0;
        do { /* the nth part takes the place of the earlier ones with a chance of 1 in n */
            chosen = choices_draw(seed) % ++count == 0 ? at + 1 : chosen;
            at = end_of_part(at + 1, end);
        } while (at < end && *at == '|');
        TRY(pick(out, chosen, end_of_part(chosen, end), depth + 1, seed, err));
    }
    return GESSO_OK;
}

gesso_status choices_pick(byte_buffer *out, const char *text, uint64_t *seed, gesso_error *err)
{
    return pick(out, text, text + strlen(text), 0, seed, err);
}
