#include "cli/sheet.h"

#include "base/embedded.h"
#include "base/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* A picture of black letters on white, in the order of their code points: see tools/make_font.py. */
EMBEDDED(sheet_font);
enum {
    GLYPH_WIDTH = 20,
    GLYPH_HEIGHT = 2 * GLYPH_WIDTH,
    GLYPHS_ACROSS = 64,
    GLYPH_MISSING = 0,
    GLYPH_ELLIPSIS = 1
};

enum {
    LEAST_LETTER_WIDTH = 7,
    LETTERS_IN_A_CELL = 32,
    LETTERS_ON_THE_LEFT = 20,
    LINES_ABOVE = 3,
    CHANNELS = 3
};

typedef struct box {
    int x, y, width, height;
} box;

/* Each pixel of `to` becomes the mean of those of `from` that it covers. */
static void draw(sheet *s, const gesso_image *source, box from, box to)
{
    for (int64_t y = 0; y < to.height; y++) {
        const int64_t top = from.y + y * from.height / to.height;
        const int64_t bottom = from.y + CEIL_DIV((y + 1) * from.height, to.height);
        uint8_t *out = (uint8_t *)s->image.pixels + CHANNELS * ((to.y + y) * s->image.width + to.x);
        for (int64_t i = 0; i < (int64_t)CHANNELS * to.width; i++) {
            const int64_t x = i / CHANNELS, left = from.x + x * from.width / to.width;
            const int64_t right = from.x + CEIL_DIV((x + 1) * from.width, to.width);
            int64_t sum = 0;
            for (int64_t row = top; row < bottom; row++)
                for (int64_t column = left; column < right; column++)
                    sum += source->pixels[CHANNELS * (row * source->width + column) + i % CHANNELS];
            out[i] = (uint8_t)(sum / MAX((bottom - top) * (right - left), 1));
        }
    }
}

static int scaled(const sheet *s, int length)
{
    return (int)fmax(round(s->scale * length), 1);
}

static void lay_out(sheet *s)
{
    s->cell_width = scaled(s, s->widest);
    s->cell_height = scaled(s, s->tallest);
    s->letter_width = MAX(s->cell_width / LETTERS_IN_A_CELL, LEAST_LETTER_WIDTH);
    s->gap = MAX(s->cell_width / 64, 2);
    s->left = s->has_row_labels ? LETTERS_ON_THE_LEFT * s->letter_width : 0;
    s->top = LINES_ABOVE * 2 * s->letter_width;
    s->image = (gesso_image){.width = s->left + s->gap + s->columns * (s->cell_width + s->gap),
                             .height = s->top + s->gap + s->rows * (s->cell_height + s->gap),
                             .channels = CHANNELS};
}

gesso_status sheet_start(sheet *s, gesso_error *err)
{
    s->scale = 1;
    for (lay_out(s); MAX(s->image.width, s->image.height) > SHEET_MOST_SIDE; lay_out(s))
        s->scale *= 0.98;
    const size_t bytes = CHANNELS * (size_t)s->image.width * (size_t)s->image.height;
    uint8_t *pixels = malloc(bytes);
    if (!pixels)
        return err_no_memory(err);
    s->image.pixels = memset(pixels, 255, bytes);
    return gesso_image_decode(sheet_font, (size_t)sheet_font_bytes, &s->font, NULL, err);
}

void sheet_clear(sheet *s)
{
    free((void *)s->image.pixels);
    gesso_image_free(s->font);
}

static box place_of(const sheet *s, int column, int row)
{
    return (box){column < 0 ? s->gap : s->left + s->gap + column * (s->cell_width + s->gap),
                 row < 0 ? s->gap : s->top + s->gap + row * (s->cell_height + s->gap),
                 column < 0 ? s->left - s->gap : s->cell_width, row < 0 ? s->top : s->cell_height};
}

void sheet_put(sheet *s, int column, int row, const gesso_image *picture)
{
    const box cell = place_of(s, column, row);
    const int width = MIN(scaled(s, picture->width), cell.width);
    const int height = MIN(scaled(s, picture->height), cell.height);
    draw(s, picture, (box){0, 0, picture->width, picture->height},
         (box){cell.x + (cell.width - width) / 2, cell.y + (cell.height - height) / 2, width, height});
}

/* ---- Labels ---- */

/* Moves past a character. A byte that is not UTF-8 counts as one. */
static int32_t take_character(const char **at)
{
    int32_t code;
    const utf8proc_ssize_t bytes = utf8proc_iterate((const uint8_t *)*at, -1, &code);
    *at += MAX(bytes, 1);
    return code;
}

/* Moves past a line of at most `most` letters, which ends at a blank if it can. Gives their number. */
static int take_line(const char **at, int most)
{
    const char *blank = NULL;
    int letters = 0, before_blank = 0;
    for (; **at && **at != '\n' && letters < most; letters++) {
        take_character(at);
        if (**at == ' ') {
            blank = *at;
            before_blank = letters + 1;
        }
    }
    if (**at && **at != '\n' && blank) {
        *at = blank;
        letters = before_blank;
    }
    *at += **at == ' ' || **at == '\n';
    return letters;
}

static void draw_letter(sheet *s, int32_t code, int x, int y)
{
    const int glyphs = GLYPHS_ACROSS * (s->font->height / GLYPH_HEIGHT);
    const int glyph = code >= 0 && code < glyphs ? code : GLYPH_MISSING;
    draw(s, s->font,
         (box){glyph % GLYPHS_ACROSS * GLYPH_WIDTH, glyph / GLYPHS_ACROSS * GLYPH_HEIGHT, GLYPH_WIDTH,
               GLYPH_HEIGHT},
         (box){x, y, s->letter_width, 2 * s->letter_width});
}

void sheet_write(sheet *s, int column, int row, const char *text)
{
    const box place = place_of(s, column, row);
    const int line_height = 2 * s->letter_width, most = place.width / s->letter_width;
    int lines = 0;
    for (const char *at = text; *at && most > 0 && lines < place.height / line_height; lines++)
        take_line(&at, most);
    for (int line = 0; line < lines; line++) {
        const char *at = text;
        const int letters = take_line(&text, most);
        const int x = place.x + (place.width - letters * s->letter_width) / 2;
        const int y = place.y + (place.height - lines * line_height) / 2 + line * line_height;
        for (int i = 0; i < letters; i++) {
            const bool is_cut = *text && line == lines - 1 && i == letters - 1;
            draw_letter(s, is_cut ? GLYPH_ELLIPSIS : take_character(&at), x + i * s->letter_width, y);
        }
    }
}
