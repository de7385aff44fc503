#include <png.h>

#include "pictures/colour.h"
#include "pictures/image_read.h"

/* Compressed text can swell a thousandfold, so what libpng takes and what it passes over are both bounded. */
enum { MAX_TAKEN_BYTES = 8 * IMAGE_MAX_TEXT_BYTES, MAX_WARNINGS = 16 };

typedef struct png_reader {
    image_reader *r;
    size_t at, taken_bytes;
    int warnings;
    gesso_status status; /* the first failure */
    gesso_error *err;
} png_reader;

static void on_error(png_structp png, png_const_charp message)
{
    png_reader *p = png_get_error_ptr(png);
    if (p->status == GESSO_OK)
        p->status = err_fail(p->err, GESSO_BAD_FILE, "the PNG file is damaged (%s)", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message)
{
    png_reader *p = png_get_error_ptr(png);
    if (++p->warnings > MAX_WARNINGS)
        on_error(png, message);
}

static png_voidp on_allocate(png_structp png, png_alloc_size_t bytes)
{
    png_reader *p = png_get_mem_ptr(png);
    p->taken_bytes += bytes;
    if (p->taken_bytes > MAX_TAKEN_BYTES) {
        p->status =
            err_fail(p->err, GESSO_UNSUPPORTED, "the PNG file's metadata needs more than the limit of %d MiB",
                     MAX_TAKEN_BYTES >> 20);
        return NULL;
    }
    void *memory = mem_alloc(p->r->heap, bytes, 1);
    if (!memory)
        p->status = err_no_memory(p->err);
    return memory;
}

static void on_release(png_structp png, png_voidp memory)
{
    (void)png;
    mem_free(memory);
}

static void on_read(png_structp png, png_bytep data, size_t bytes)
{
    png_reader *p = png_get_io_ptr(png);
    if (p->status == GESSO_OK && bytes > p->r->bytes - p->at)
        p->status = image_cut_short(p->err, "PNG");
    if (p->status != GESSO_OK)
        png_longjmp(png, 1);
    memcpy(data, p->r->data + p->at, bytes);
    p->at += bytes;
}

/* The data of a chunk that libpng has kept unread, if it has this length. */
static const png_byte *find_chunk(png_structp png, png_infop info, const char *name, size_t bytes)
{
    png_unknown_chunkp chunks;
    int count = png_get_unknown_chunks(png, info, &chunks);
    for (int i = 0; i < count; i++)
        if (strcmp((const char *)chunks[i].name, name) == 0 && chunks[i].size == bytes)
            return chunks[i].data;
    return NULL;
}

/* The standard ranks the chunks: cICP, iCCP, sRGB, and last cHRM with gAMA. */
static void read_colours(image_reader *r, png_structp png, png_infop info)
{
    enum { PRIMARIES, TRANSFER, MATRIX, FULL_RANGE, CODES, UNSPECIFIED = 2, UNIT = 100000 };
    const png_byte *codes = find_chunk(png, info, "cICP", CODES), *points = find_chunk(png, info, "cHRM", 32),
                   *gamma = find_chunk(png, info, "gAMA", 4);
    if (codes && (codes[PRIMARIES] == UNSPECIFIED || codes[TRANSFER] == UNSPECIFIED))
        codes = NULL;
    colour_space space;
    png_charp name;
    png_bytep profile;
    png_uint_32 profile_bytes;
    int compression;
    if (codes && codes[FULL_RANGE] && colour_space_of_codes(codes[PRIMARIES], codes[TRANSFER], &space)) {
        colour_write_profile(&space, &r->profile);
    } else if (png_get_iCCP(png, info, &name, &compression, &profile, &profile_bytes)) {
        buffer_append(&r->profile, profile, profile_bytes);
    } else if (codes) {
        r->has_unknown_colours = true;
    } else if (points && gamma && png_get_uint_32(gamma) > 0 && !find_chunk(png, info, "sRGB", 1)) {
        for (size_t i = 0; i < 8; i++)
            space.points[i / 2][i % 2] = (double)png_get_uint_32(points + 4 * i) / UNIT;
        space.gamma = (double)UNIT / png_get_uint_32(gamma);
        colour_write_profile(&space, &r->profile);
    }
}

static gesso_status read_metadata(image_reader *r, png_structp png, png_infop info, gesso_error *err)
{
    png_bytep exif;
    png_uint_32 exif_bytes;
    if (png_get_eXIf_1(png, info, &exif_bytes, &exif))
        TRY(image_read_exif(r, exif, exif_bytes, err));
    read_colours(r, png, info);
    png_textp chunks;
    int count = png_get_text(png, info, &chunks, NULL);
    for (int i = 0; i < count; i++)
        if (strcmp(chunks[i].key, "parameters") == 0)
            image_set_text(r, chunks[i].text, strlen(chunks[i].text));
        else
            image_offer_graph(r, chunks[i].key, strlen(chunks[i].key), chunks[i].text,
                              strlen(chunks[i].text));
    return GESSO_OK;
}

static gesso_status read_png(image_reader *r, png_structp png, png_infop info, gesso_error *err)
{
    static const png_byte wanted[] = "eXIf\0iCCP\0iTXt\0tEXt\0zTXt";
    static const png_byte unread[] = "cHRM\0cICP\0gAMA\0sRGB"; /* libpng's versions differ over these */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); /* all but the pixels and tRNS */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, wanted, sizeof wanted / 5);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, unread, sizeof unread / 5);
    png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    png_set_chunk_malloc_max(png, IMAGE_MAX_TEXT_BYTES + 1024);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* image_reserve has the better message */
    png_read_info(png, info);
    if (r->may_skip_pixels) {
        r->width = (int)png_get_image_width(png, info);
        r->height = (int)png_get_image_height(png, info);
        return read_metadata(r, png, info, err);
    }

    bool alpha =
        (png_get_color_type(png, info) & PNG_COLOR_MASK_ALPHA) || png_get_valid(png, info, PNG_INFO_tRNS);
    TRY(image_reserve(r, png_get_image_width(png, info), png_get_image_height(png, info), alpha ? 4 : 3,
                      err));
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < passes; pass++)
        for (ptrdiff_t y = 0; y < r->height; y++)
            png_read_row(png, r->pixels + y * r->width * r->channels, NULL);
    png_read_end(png, info);
    return read_metadata(r, png, info, err);
}

static void try_reading(png_reader *p, png_structp png, png_infop info)
{
    if (setjmp(png_jmpbuf(png)))
        return;
    gesso_status status = read_png(p->r, png, info, p->err);
    if (status != GESSO_OK)
        p->status = status;
}

gesso_status image_decode_png(image_reader *r, gesso_error *err)
{
    png_reader p = {.r = r, .err = err};
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &p, on_error, on_warning, &p,
                                               on_allocate, on_release);
    png_infop info = png_create_info_struct(png);
    if (info) {
        png_set_read_fn(png, &p, on_read);
        try_reading(&p, png, info);
    } else if (p.status == GESSO_OK) {
        p.status = err_fail(err, GESSO_IO_ERROR, "libpng did not start");
    }
    png_destroy_read_struct(&png, &info, NULL);
    return p.status;
}
