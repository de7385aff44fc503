#include <png.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/pool.h"
#include "base/system.h"
#include "base/utf8.h"
#include "pictures/image.h"

static void on_error(png_structp png, png_const_charp message)
{
    err_set(png_get_error_ptr(png), GESSO_IO_ERROR, "libpng: %s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message)
{
    (void)png;
    (void)message;
}

/* ---- Memory. All of it is cut from one workspace, and the file grows from the workspace's start ---- */

enum {
    DEFLATE_BYTES = 288 << 10, /* zconf.h asks for 256 KiB, "plus a few kilobytes" */
    LIBPNG_BYTES = 32 << 10,   /* its structures, and the chunks beside the profile and the text */
    ALIGNMENT = 16
};

typedef struct region {
    uint8_t *next, *end;
} region;

static void *cut(region *r, size_t bytes)
{
    bytes = ROUND_UP(bytes, ALIGNMENT);
    if (bytes > (size_t)(r->end - r->next))
        return NULL;
    r->next += bytes;
    return r->next - bytes;
}

static region cut_region(region *r, size_t bytes)
{
    uint8_t *first = cut(r, bytes);
    return (region){first, r->next};
}

static png_voidp on_allocate(png_structp png, png_alloc_size_t bytes)
{
    return cut(png_get_mem_ptr(png), bytes);
}

static void on_free(png_structp png, png_voidp memory)
{
    (void)png;
    (void)memory;
}

static voidpf on_deflate_allocate(voidpf memory, uInt count, uInt item_bytes)
{
    return cut(memory, (size_t)count * item_bytes);
}

static void on_deflate_free(voidpf memory, voidpf address)
{
    (void)memory;
    (void)address;
}

static void on_write(png_structp png, png_bytep data, size_t bytes)
{
    region *file = png_get_io_ptr(png);
    if (bytes > (size_t)(file->end - file->next))
        png_error(png, "the file is larger than was reserved");
    if (bytes > 0)
        memcpy(file->next, data, bytes);
    file->next += bytes;
}

static void on_flush(png_structp png)
{
    (void)png;
}

static bool is_utf8_beyond_ascii(const char *text)
{
    bool beyond = false;
    for (const char *at = text; *at; at++)
        beyond |= (uint8_t)*at > 127;
    return beyond && utf8_is_text(text, strlen(text));
}

/* Front ends for diffusion models expect raw UTF-8 in tEXt, which the standard defines as Latin-1. Readers
 * that follow the standard get the right text from the iTXt chunk after it. */
static void set_text(png_structp png, png_infop info, const char *text)
{
    png_text chunks[] = {
        {.compression = PNG_TEXT_COMPRESSION_NONE, .key = "parameters", .text = (png_charp)text},
        {.compression = PNG_ITXT_COMPRESSION_NONE, .key = "parameters", .text = (png_charp)text},
    };
    png_set_text(png, info, chunks, is_utf8_beyond_ascii(text) ? 2 : 1);
}

void image_write_png_text(byte_buffer *out, const char *key, const char *text)
{
    uint8_t number[4];
    png_save_uint_32(number, (png_uint_32)(strlen(key) + 1 + strlen(text)));
    buffer_append(out, number, sizeof number);
    const size_t start = out->bytes;
    buffer_print(out, "tEXt%s%c%s", key, 0, text);
    png_save_uint_32(number,
                     out->failed ? 0 : (png_uint_32)crc32_z(0, out->data + start, out->bytes - start));
    buffer_append(out, number, sizeof number);
}

/* Compressing takes longer than a GPU's decoder, and libpng does it on one thread. So bands of rows are
 * compressed apart, each up to a byte boundary, which makes them one stream when joined. */
enum {
    BAND_BYTES = 192 << 10,
    MAX_THREADS = 8,
    ZLIB_HEAD_BYTES = 2,
    ADLER_BYTES = 4,
    CHUNK_BYTES = 12,
    PAETH = 4
};

typedef struct band {
    uint8_t *data; /* room for the stream's head, the compressed rows, and room for its checksum */
    size_t bytes;  /* of the compressed rows; 0 if memory ran out */
    uLong checksum;
    z_off_t raw_bytes;
} band;

typedef struct banding {
    const gesso_image *image;
    int rows, count, threads;
    size_t row_bytes, capacity;
    size_t spacing; /* of the bands' data: more than a band takes in the file */
    const uint8_t *zeros;
    region thread_memory[MAX_THREADS];
    band *bands;
} banding;

static banding banding_of(const gesso_image *image, int threads)
{
    banding all = {.image = image, .row_bytes = (size_t)image->width * (size_t)image->channels + 1};
    all.rows = (int)MIN(CEIL_DIV(BAND_BYTES, all.row_bytes), (size_t)image->height);
    all.count = CEIL_DIV(image->height, all.rows);
    all.threads = MIN(MIN(all.count, MAX_THREADS), threads);
    all.capacity = deflateBound(NULL, (uLong)all.rows * (uLong)all.row_bytes) + 16; /* and a flush's marker */
    all.spacing = ROUND_UP(ZLIB_HEAD_BYTES + all.capacity + ADLER_BYTES + CHUNK_BYTES, ALIGNMENT);
    return all;
}

/* The workspace's parts, in order. The file is written over the bands, and stays a band behind. */
enum { PART_HEAD, PART_BANDS, PART_LIBPNG, PART_TABLE, PART_ZEROS, PART_THREADS, PARTS };

static size_t measure_parts(const banding *all, size_t profile_bytes, size_t text_bytes, size_t parts[PARTS])
{
    size_t row_bytes = ROUND_UP(all->row_bytes, ALIGNMENT), total = 0;
    parts[PART_HEAD] = LIBPNG_BYTES + 2 * profile_bytes + 2 * text_bytes + all->spacing;
    parts[PART_BANDS] = (size_t)all->count * all->spacing;
    parts[PART_LIBPNG] =
        LIBPNG_BYTES + (profile_bytes ? DEFLATE_BYTES + 3 * profile_bytes : 0) + 2 * text_bytes;
    parts[PART_TABLE] = (size_t)all->count * sizeof(band);
    parts[PART_ZEROS] = row_bytes;
    parts[PART_THREADS] = (size_t)all->threads * (DEFLATE_BYTES + row_bytes);
    for (int i = 0; i < PARTS; i++)
        total += ROUND_UP(parts[i], ALIGNMENT);
    return total;
}

size_t image_png_workspace_bytes(const gesso_picture *picture, size_t text_bytes, int threads)
{
    banding all = banding_of(&picture->image, threads);
    size_t parts[PARTS];
    return measure_parts(&all, picture->profile ? picture->profile_bytes : 0, text_bytes, parts);
}

static void filter_row(const uint8_t *restrict row, const uint8_t *restrict above, size_t bytes,
                       size_t channels, uint8_t *restrict out)
{
    *out++ = PAETH;
    for (size_t i = 0; i < channels; i++)
        out[i] = (uint8_t)(row[i] - above[i]);
    for (size_t i = channels; i < bytes; i++) {
        int a = row[i - channels], b = above[i], c = above[i - channels];
        int from_a = abs(b - c), from_b = abs(a - c), from_c = abs(a + b - 2 * c);
        int other = from_b <= from_c ? b : c;
        out[i] = (uint8_t)(row[i] - (from_a <= MIN(from_b, from_c) ? a : other));
    }
}

static void compress_band(const banding *all, int index, region memory)
{
    band *b = &all->bands[index];
    size_t bytes = all->row_bytes - 1;
    uint8_t *filtered = cut(&memory, all->row_bytes);
    int first = index * all->rows, end = MIN(first + all->rows, all->image->height);

    /* Filtered photographs have few long matches, so searching for them takes most of the time and gains
     * little. */
    z_stream z = {.next_out = b->data + ZLIB_HEAD_BYTES,
                  .avail_out = (uInt)all->capacity,
                  .zalloc = on_deflate_allocate,
                  .zfree = on_deflate_free,
                  .opaque = &memory};
    if (deflateInit2(&z, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, 8, Z_RLE) != Z_OK)
        return;
    b->checksum = adler32(0, NULL, 0);
    for (int y = first; y < end; y++) {
        const uint8_t *row = all->image->pixels + (size_t)y * bytes;
        filter_row(row, y > 0 ? row - bytes : all->zeros, bytes, (size_t)all->image->channels, filtered);
        z.next_in = filtered;
        z.avail_in = (uInt)all->row_bytes;
        b->checksum = adler32(b->checksum, filtered, z.avail_in);
        deflate(&z, y + 1 < end ? Z_NO_FLUSH : end < all->image->height ? Z_SYNC_FLUSH : Z_FINISH);
    }
    b->bytes = z.avail_out > 0 ? z.total_out : 0;
    b->raw_bytes = (z_off_t)z.total_in;
    deflateEnd(&z);
}

static void compress_share(void *context, int64_t share, int thread)
{
    (void)thread;
    const banding *all = context;
    for (int i = (int)share; i < all->count; i += all->threads)
        compress_band(all, i, all->thread_memory[share]);
}

static gesso_status compress_bands(banding *all, region regions[PARTS], pool *threads, gesso_error *err)
{
    all->bands = (void *)regions[PART_TABLE].next;
    all->zeros = memset(regions[PART_ZEROS].next, 0, all->row_bytes);
    for (int i = 0; i < all->count; i++)
        all->bands[i] = (band){.data = cut(&regions[PART_BANDS], all->spacing)};
    for (int i = 0; i < all->threads; i++)
        all->thread_memory[i] = cut_region(&regions[PART_THREADS], DEFLATE_BYTES + all->row_bytes);
    pool_run(threads, all->threads, compress_share, all);
    for (int i = 0; i < all->count; i++)
        if (all->bands[i].bytes == 0)
            return err_no_memory(err);
    return GESSO_OK;
}

static void write_bands(png_structp png, const banding *all)
{
    static const uint8_t head[ZLIB_HEAD_BYTES] = {0x78, 0x01}; /* RFC 1950: deflate with a 32 KiB window */
    uLong checksum = adler32(0, NULL, 0);
    for (int i = 0; i < all->count; i++) {
        const band *b = &all->bands[i];
        size_t start = i == 0 ? 0 : ZLIB_HEAD_BYTES, end = ZLIB_HEAD_BYTES + b->bytes;
        checksum = adler32_combine(checksum, b->checksum, b->raw_bytes);
        memcpy(b->data, head, sizeof head);
        png_save_uint_32(b->data + end, (png_uint_32)checksum);
        end += i + 1 == all->count ? ADLER_BYTES : 0;
        png_write_chunk(png, (png_const_bytep) "IDAT", b->data + start, end - start);
    }
    png_write_chunk(png, (png_const_bytep) "IEND", NULL, 0);
}

static gesso_status write_png(png_structp png, png_infop info, const banding *all,
                              const gesso_picture *picture)
{
    if (setjmp(png_jmpbuf(png)))
        return GESSO_IO_ERROR;
    png_set_IHDR(png, info, (png_uint_32)all->image->width, (png_uint_32)all->image->height, 8,
                 all->image->channels == 4 ? PNG_COLOR_TYPE_RGBA : PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_set_benign_errors(png, 1); /* a profile that libpng finds fault with must not cost the picture */
    if (picture->profile)
        png_set_iCCP(png, info, "ICC profile", PNG_COMPRESSION_TYPE_BASE, picture->profile,
                     (png_uint_32)picture->profile_bytes);
    if (picture->parameters)
        set_text(png, info, picture->parameters);
    png_write_info(png, info);
    write_bands(png, all);
    return GESSO_OK;
}

gesso_status image_encode_png_within(const gesso_picture *picture, pool *threads, uint8_t *workspace,
                                     size_t *bytes, gesso_error *err)
{
    banding all = banding_of(&picture->image, pool_threads(threads));
    size_t parts[PARTS];
    size_t total = measure_parts(&all, picture->profile ? picture->profile_bytes : 0,
                                 picture->parameters ? strlen(picture->parameters) : 0, parts);
    region whole = {.end = workspace + total}, regions[PARTS];
    whole.next = workspace;
    for (int i = 0; i < PARTS; i++)
        regions[i] = cut_region(&whole, parts[i]);
    region file = {regions[PART_HEAD].next, regions[PART_BANDS].end};
    TRY(compress_bands(&all, regions, threads, err));

    png_structp png = png_create_write_struct_2(PNG_LIBPNG_VER_STRING, err, on_error, on_warning,
                                                &regions[PART_LIBPNG], on_allocate, on_free);
    png_infop info = png_create_info_struct(png);
    if (!info)
        return err_fail(err, GESSO_IO_ERROR, "libpng did not start");
    png_set_write_fn(png, &file, on_write, on_flush);
    gesso_status status = write_png(png, info, &all, picture);
    png_destroy_write_struct(&png, &info);
    *bytes = (size_t)(file.next - workspace);
    return status;
}

gesso_status image_encode_png(const gesso_picture *picture, int quality, byte_buffer *out, gesso_error *err)
{
    (void)quality;
    pool *threads;
    TRY(pool_create(out->heap, banding_of(&picture->image, os_cores()).threads, &threads, err));
    size_t text_bytes = picture->parameters ? strlen(picture->parameters) : 0, bytes = 0;
    uint8_t *workspace =
        mem_alloc(out->heap, image_png_workspace_bytes(picture, text_bytes, pool_threads(threads)), 1);
    gesso_status status =
        workspace ? image_encode_png_within(picture, threads, workspace, &bytes, err) : err_no_memory(err);
    if (status == GESSO_OK)
        buffer_append(out, workspace, bytes);
    mem_free(workspace);
    pool_destroy(threads);
    return status;
}
