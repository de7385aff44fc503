/* Pictures in rows and columns, with labels above and on the left. */
#ifndef GESSO_APPS_SHEET_H
#define GESSO_APPS_SHEET_H

#include "base/error.h"

#include <stdbool.h>

enum { SHEET_MOST_SIDE = 8192 };

/* Start from zero, and set the first five. */
typedef struct sheet {
    int columns, rows;
    int widest, tallest; /* of the pictures */
    bool has_row_labels;

    double scale; /* below 1 if the sheet would be too large */
    int cell_width, cell_height, gap, left, top, letter_width;
    gesso_image image;
    gesso_image *font;
} sheet;

/* Makes it blank. Clear it, after a failure too. */
gesso_status sheet_start(sheet *s, gesso_error *err);
void sheet_clear(sheet *s);

/* The picture has three channels. One that is smaller than the others is centred. */
void sheet_put(sheet *s, int column, int row, const gesso_image *picture);

/* Writes in a cell, or with -1 in the margin above or to the left. Text is wrapped, and cut if it must be. A
 * character that the font lacks is a box. */
void sheet_write(sheet *s, int column, int row, const char *text);

#endif
