/* The nodes that cut a large picture into tiles that overlap, and blend the tiles back. */
#include "comfy/tensors.h"

typedef struct tile_axis {
    int length, count, side; /* of the picture; of tiles; and of a tile, though the last may be shorter */
} tile_axis;

typedef struct tile_layout {
    tile_axis across, down;
    int padding, blending;
} tile_layout;

static tile_axis axis_of(int length, int least, int padding, int multiple)
{
    const int count = least > 2 * padding ? MAX(length / (least - 2 * padding), 1) : 1;
    const int side = CEIL_DIV(length + (count - 1) * 2 * padding, count);
    return (tile_axis){length, count, ROUND_UP(side, multiple)};
}

static void lay_out(comfy_call *c, comfy_value *out)
{
    const comfy_tensor picture = comfy_tensor_at(c, "image");
    const int least = comfy_whole(c, "min_tile_size"), padding = comfy_whole(c, "padding"),
              multiple = comfy_whole(c, "multiple");
    const tile_layout layout = {axis_of(picture.width, least, padding, multiple),
                                axis_of(picture.height, least, padding, multiple), padding,
                                comfy_whole(c, "blending")};
    if (picture.width % multiple || picture.height % multiple || least % multiple)
        comfy_fail(c, GESSO_BAD_ARGUMENT,
                   "the picture's sides, %dx%d, and min_tile_size, %d, must be multiples of %d",
                   picture.width, picture.height, least, multiple);
    if (layout.blending > padding)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "blending, %d, is more than padding, %d", layout.blending, padding);
    out->other = comfy_copy(c, &layout, sizeof layout);
}

static const tile_layout *layout_of(const comfy_call *c)
{
    return comfy_input_at(c, "layout")->other;
}

/* The tile that the input "index" names, less a margin on each side where it has a neighbour. Tiles count
 * down each column, from the left. */
static pixels_box tile_box(comfy_call *c, int margin)
{
    const tile_layout *l = layout_of(c);
    const int index = comfy_whole(c, "index"), places[] = {index / l->down.count, index % l->down.count};
    int starts[2], ends[2];
    if (places[0] >= l->across.count) {
        comfy_fail(c, GESSO_BAD_ARGUMENT, "index is %d, but there are %d tiles", index,
                   l->across.count * l->down.count);
        return (pixels_box){0, 0, 1, 1};
    }
    for (int i = 0; i < 2; i++) {
        const tile_axis a = i == 0 ? l->across : l->down;
        const int start = places[i] * (a.side - 2 * l->padding);
        starts[i] = start + (places[i] > 0 ? margin : 0);
        ends[i] = MIN(start + a.side - (places[i] < a.count - 1 ? margin : 0), a.length);
    }
    return (pixels_box){starts[0], starts[1], ends[0] - starts[0], ends[1] - starts[1]};
}

static void extract(comfy_call *c, comfy_value *out)
{
    const comfy_tensor whole = comfy_tensor_at(c, comfy_input_at(c, "image") ? "image" : "mask");
    out->tensor = comfy_crop(c, whole, comfy_box_within(whole, tile_box(c, 0)));
}

/* The hard mask covers all that the blended one touches. */
static comfy_tensor mask_of_tile(comfy_call *c, bool blends)
{
    const tile_layout *l = layout_of(c);
    const pixels_box tile = tile_box(c, 0), own = tile_box(c, l->padding - (blends ? 0 : l->blending));
    comfy_tensor mask = comfy_filled(c, (comfy_tensor){{0}, 1, 1, tile.height, tile.width}, COMFY_ZEROS);
    if (own.width > 0 && own.height > 0)
        mask = comfy_paste(
            c, mask, comfy_filled(c, (comfy_tensor){{0}, 1, 1, own.height, own.width}, (comfy_colour){{1}}),
            COMFY_NO_TENSOR, own.x - tile.x, own.y - tile.y);
    return blends ? comfy_blur(c, mask, BLUR_BOX, l->blending) : mask;
}

static void make_mask(comfy_call *c, comfy_value *out)
{
    out->tensor = mask_of_tile(c, comfy_is_on(c, "blend"));
}

static void merge(comfy_call *c, comfy_value *out)
{
    const comfy_tensor whole = comfy_tensor_at(c, "image"), tile = comfy_tensor_at(c, "tile");
    const pixels_box box = tile_box(c, 0);
    if (tile.width != box.width || tile.height != box.height)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "the tile is %dx%d, but its place is %dx%d", tile.width,
                   tile.height, box.width, box.height);
    out->tensor = comfy_paste(c, whole, comfy_channels(c, tile, 0, whole.channels), mask_of_tile(c, true),
                              box.x, box.y);
}

/* clang-format off */
#define IMAGE {IN_LINK("image", "IMAGE")}
#define PLACE {IN_LINK("layout", "TileLayout")}, {IN_WHOLE("index", 0, 0, 1 << 30, 1)}
/* clang-format on */

static const comfy_class classes[] = {
    {"ETN_TileLayout", lay_out,
     INPUTS(IMAGE, {IN_WHOLE("min_tile_size", 512, 64, 8192, 8)}, {IN_WHOLE("padding", 32, 0, 8192, 8)},
            {IN_WHOLE("blending", 8, 0, 256, 8)}, {IN_WHOLE("multiple", 8, 1, 1024, 1)}),
     .outputs = "TileLayout:layout"},
    {"ETN_ExtractImageTile", extract, INPUTS(IMAGE, PLACE), .outputs = "IMAGE:tile"},
    {"ETN_ExtractMaskTile", extract, INPUTS({IN_LINK("mask", "MASK")}, PLACE), .outputs = "MASK:tile"},
    {"ETN_GenerateTileMask", make_mask, INPUTS(PLACE, {IN_SWITCH("blend", false), .is_optional = true}),
     .outputs = "MASK:mask"},
    {"ETN_MergeImageTile", merge, INPUTS(IMAGE, PLACE, {IN_LINK("tile", "IMAGE")}), .outputs = "IMAGE:image"},
};

const comfy_subject comfy_tiles_subject = {"krita/tiles", classes, COUNT(classes)};
