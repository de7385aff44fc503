/* Which type each tensor gets in a converted file. docs/formats.md has the same as a table. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "formats/convert.h"
#include "formats/reader.h"

enum { MAX_RULES = 256, MIN_QUANTISED_SIDE = 256 };

/* Layers outside the repeated blocks, and modulations. They are small, and their errors reach every token. */
static const char sensitive_layers[] = "(^|\\.)(img_in|txt_in|time_in|guidance_in|vector_in|final_layer|norm_"
                                       "out|llm_adapter|first|last|tmlp|tproj|"
                                       "txtmlp|txtfusion|text_fusion|time_mod_proj|\\w*embedder|time\\w*_"
                                       "embed|pos_embed\\w*)\\.|modulation|^proj_out\\.";

/* Rows of these are read one at a time, and ggml's GPU back ends cannot do that for every block type. */
static const char table_layers[] = "embed_tokens|token_embd|embedding";

typedef struct rule {
    pcre2_code *pattern;
    dtype type;
} rule;

typedef struct chooser {
    dtype wanted; /* DT_OTHER keeps the types */
    pcre2_code *sensitive, *tables;
    pcre2_match_data *match;
    rule rules[MAX_RULES];
    size_t rule_count;
    gesso_error *err;
} chooser;

/* ---- The options ---- */

/* DT_OTHER unless dt_encode makes it. */
static dtype writable_type(const char *name, size_t length)
{
    for (dtype type = DT_F32; type <= DT_Q6_K; type++)
        if ((type <= DT_BF16 || type >= DT_Q8_0) && strlen(dt_name(type)) == length &&
            strncmp(name, dt_name(type), length) == 0)
            return type;
    return DT_OTHER;
}

static gesso_status advise_types(gesso_error *err)
{
    err_advise(err, "The types are f32, f16, bf16, q8_0, q4_0, q4_1, q5_0, q5_1 and q2_K to q6_K.");
    return GESSO_BAD_ARGUMENT;
}

static gesso_status compile(const char *pattern, size_t length, pcre2_code **code, gesso_error *err)
{
    int error;
    PCRE2_SIZE offset;
    *code = pcre2_compile((PCRE2_SPTR)pattern, length, 0, &error, &offset, NULL);
    if (*code)
        return GESSO_OK;
    if (error == PCRE2_ERROR_HEAP_FAILED)
        return err_no_memory(err);
    PCRE2_UCHAR cause[128];
    pcre2_get_error_message(error, cause, sizeof cause);
    return err_fail(err, GESSO_BAD_ARGUMENT, "the type rule '%.*s' is not a valid pattern: %s",
                    (int)MIN(length, 200), pattern, (const char *)cause);
}

/* A pattern ends at its first =, so it may hold commas. */
static gesso_status parse_rules(chooser *k, const char *text)
{
    while (text && *(text += strspn(text, ", "))) {
        if (k->rule_count == MAX_RULES)
            return err_fail(k->err, GESSO_BAD_ARGUMENT, "there are more type rules than the limit of %d",
                            MAX_RULES);
        const char *equals = strchr(text, '=');
        if (!equals) {
            err_set(k->err, GESSO_BAD_ARGUMENT, "the type rule '%.200s' is not of the form pattern=type",
                    text);
            return advise_types(k->err);
        }
        size_t length = strcspn(equals + 1, ",");
        rule *r = &k->rules[k->rule_count];
        r->type = writable_type(equals + 1, length);
        if (r->type == DT_OTHER) {
            err_set(k->err, GESSO_BAD_ARGUMENT, "a type rule has the unknown type '%.*s'",
                    (int)MIN(length, 64), equals + 1);
            return advise_types(k->err);
        }
        TRY(compile(text, (size_t)(equals - text), &r->pattern, k->err));
        k->rule_count++;
        text = equals + 1 + length;
    }
    return GESSO_OK;
}

static gesso_status start(chooser *k, const gesso_convert_options *o)
{
    const char *name = o->weight_type ? o->weight_type : "";
    k->wanted = writable_type(name, strlen(name));
    if (*name && k->wanted == DT_OTHER) {
        err_set(k->err, GESSO_BAD_ARGUMENT, "unknown weight type '%.64s'", name);
        return advise_types(k->err);
    }
    TRY(compile(sensitive_layers, strlen(sensitive_layers), &k->sensitive, k->err));
    TRY(compile(table_layers, strlen(table_layers), &k->tables, k->err));
    k->match = pcre2_match_data_create(1, NULL);
    return k->match ? parse_rules(k, o->type_rules) : err_no_memory(k->err);
}

static gesso_status matches(chooser *k, const pcre2_code *pattern, const char *name, bool *found)
{
    int code = pcre2_match(pattern, (PCRE2_SPTR)name, strlen(name), 0, 0, k->match, NULL);
    *found = code >= 0;
    if (code == PCRE2_ERROR_NOMEMORY)
        return err_no_memory(k->err);
    if (code < PCRE2_ERROR_NOMATCH)
        return err_fail(k->err, GESSO_BAD_ARGUMENT, "a type rule takes too long to match the name %s", name);
    return GESSO_OK;
}

/* ---- The types ---- */

static bool is_vector(const ckpt_tensor *t)
{
    for (int i = 0; i < t->rank; i++)
        if (t->shape[i] == t->count)
            return true;
    return t->rank == 0;
}

static bool rows_fit(const ckpt_tensor *t, dtype type)
{
    return t->shape[t->rank - 1] % dt_block_values(type) == 0;
}

/* GGUF has no fp8 and no scales. f16 holds every fp8 value, and more bits than any scaled type has. */
static dtype kept_type(const ckpt_tensor *t)
{
    if (t->type == DT_F64)
        return DT_F32;
    bool is_fp8 = t->type == DT_F8_E4M3 || t->type == DT_F8_E5M2;
    return is_fp8 || (t->scale && t->type != DT_F32) || !rows_fit(t, t->type) ? DT_F16 : t->type;
}

/* A type with shorter blocks and at least as many bits, if the rows need one. */
static dtype fitted_type(const ckpt_tensor *t, dtype type)
{
    if (!rows_fit(t, type) && type >= DT_Q2_K)
        type = type <= DT_Q3_K ? DT_Q4_0 : type == DT_Q4_K ? DT_Q5_0 : type == DT_Q5_K ? DT_Q5_1 : DT_Q8_0;
    return rows_fit(t, type) ? type : kept_type(t);
}

static gesso_status choose_type(chooser *k, const ckpt_tensor *t, dtype *type)
{
    bool found;
    for (size_t i = 0; i < k->rule_count; i++) {
        TRY(matches(k, k->rules[i].pattern, t->name, &found));
        if (found) {
            *type = fitted_type(t, k->rules[i].type);
            return GESSO_OK;
        }
    }
    TRY(matches(k, k->sensitive, t->name, &found));
    bool in_blocks = k->wanted >= DT_Q8_0;
    bool is_large = t->rank == 2 && MIN(t->shape[0], t->shape[1]) >= MIN_QUANTISED_SIDE;
    bool is_kept =
        k->wanted == DT_OTHER || found || !util_ends_with(t->name, "weight") || (in_blocks && !is_large);
    TRY(matches(k, k->tables, t->name, &found));
    if (k->wanted != DT_F32 && is_kept)
        *type = kept_type(t);
    else
        *type = fitted_type(t, in_blocks && found ? DT_Q8_0 : k->wanted);
    return GESSO_OK;
}

/* Scales and their descriptions go, as they are applied. So do masks and bytes, for which GGUF has no type.
 */
static bool is_left_out(const ckpt *c, const ckpt_tensor *t)
{
    bool is_untyped = strcmp(t->type_name, "U8") == 0 || strcmp(t->type_name, "BOOL") == 0;
    return t->count == 0 || ckpt_is_quantisation(c, t) || (is_untyped && !util_ends_with(t->name, "weight"));
}

static gesso_status choose_tensor(chooser *k, const ckpt_tensor *t, convert_tensor *out)
{
    *out = (convert_tensor){t, t->type, true, t->bytes};
    bool is_integer = t->type == DT_I8 || (t->type == DT_OTHER && ckpt_gguf_number(t->type_name) >= 0);
    if (is_integer && t->count <= t->file->bytes && !util_ends_with(t->name, "weight"))
        return GESSO_OK;
    if (t->refusal)
        return err_fail(k->err, GESSO_UNSUPPORTED, "%s: tensor %s %s", t->path, t->name, t->refusal);
    out->type = DT_F32;
    if (!is_vector(t))
        TRY(choose_type(k, t, &out->type));
    out->is_copy = out->type == t->type && !t->scale;
    out->bytes = dt_bytes(out->type, t->count);
    return GESSO_OK;
}

gesso_status convert_choose(mem_heap *heap, const ckpt *c, const gesso_convert_options *options,
                            convert_plan *plan, gesso_error *err)
{
    plan->tensors = mem_alloc(heap, ckpt_count(c), sizeof *plan->tensors);
    if (!plan->tensors)
        return err_no_memory(err);
    chooser k = {.err = err};
    gesso_status status = start(&k, options);
    for (size_t i = 0; i < ckpt_count(c) && status == GESSO_OK; i++)
        if (!is_left_out(c, ckpt_at(c, i)))
            status = choose_tensor(&k, ckpt_at(c, i), &plan->tensors[plan->count++]);
    for (size_t i = 0; i < k.rule_count; i++)
        pcre2_code_free(k.rules[i].pattern);
    pcre2_code_free(k.sensitive);
    pcre2_code_free(k.tables);
    pcre2_match_data_free(k.match);
    if (status == GESSO_OK && plan->count == 0)
        return ckpt_bad(err, ckpt_path(c), "there are no tensors to convert");
    return status;
}
