"""Pictures as people save them. Pillow writes them and gives the expected pixels."""

import io
import struct
import zlib

import numpy as np
import profiles
import pytest
from formats_probe import BAD_FILE, IO_ERROR, UNSUPPORTED, probe, refusal
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

RANDOM = np.random.default_rng(2)
COLOURS = RANDOM.integers(0, 256, (16, 3), np.uint8)
INDICES = RANDOM.integers(0, 16, (13, 21), np.uint8)
CLEAN = COLOURS[INDICES]
GREY = INDICES * 17
ALPHA = RANDOM.choice(np.array([0, 1, 127, 200, 255], np.uint8), INDICES.shape)
TEXT = 'café, 猫 🦊 <lora:a&b:1> "x"\nSteps: 4, Seed: 1'
ADAM7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]


def saved(picture, kind, **options):
    file = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file, kind, **options)
    return file.getvalue()


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(values, colour_type, interlaced=False, before=b"", after=b"", size=None):
    """For what Pillow cannot write."""
    passes = [values[y::dy, x::dx] for y, dy, x, dx in ADAM7] if interlaced else [values]
    rows = b"".join(b"\0" + row.astype(f">u{values.itemsize}").tobytes() for part in passes for row in part)
    header = struct.pack(
        ">IIBBHB", *(size or values.shape[1::-1]), 8 * values.itemsize, colour_type, 0, interlaced
    )
    body = before + chunk(b"IDAT", zlib.compress(rows)) + after
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + body + chunk(b"IEND", b"")


def palette():
    picture = Image.fromarray(INDICES)
    picture.putpalette(COLOURS.tobytes())
    return picture


def wide(values):
    return values.astype(np.uint16) * 257


def over_white(values, alpha):
    top = Image.fromarray(np.dstack([values, alpha.astype(np.uint8)])).convert("RGBA")
    return np.array(Image.alpha_composite(Image.new("RGBA", top.size, "white"), top).convert("RGB"))


def by_pillow(data):
    return np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


def exif(orientation=1, comment=None, endian=">"):
    tags = Image.Exif()
    tags.endian = endian
    tags[ExifTags.Base.Orientation] = orientation
    if comment is not None:
        tags[ExifTags.IFD.Exif] = {ExifTags.Base.UserComment: comment}
    return tags.tobytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "写真.jpg"  # whatever it holds


@pytest.fixture
def load(path):
    def load_bytes(data):
        path.write_bytes(data)
        size, rest = probe("load", path).split(b"\n", 1)
        width, height = map(int, size.split())
        pixels = np.frombuffer(rest, np.uint8, width * height * 3).reshape(height, width, 3)
        return pixels, rest[pixels.size :].decode()

    return load_bytes


def by_numbers(points, gamma):
    chromaticities = struct.pack(">8I", *(round(1e5 * value) for value in points))
    return chunk(b"gAMA", struct.pack(">I", round(1e5 / gamma))) + chunk(b"cHRM", chromaticities)


SRGB_POINTS = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
P3_POINTS = (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
P3_CODES, HDR_CODES = chunk(b"cICP", bytes([12, 13, 0, 1])), chunk(b"cICP", bytes([9, 16, 0, 1]))
P3_PROFILE = chunk(b"iCCP", b"P3\0\0" + zlib.compress(profiles.DISPLAY_P3, 0))
SPACES = {
    "codes": (P3_CODES, profiles.converted(CLEAN)),
    "codes of sRGB outrank a profile": (chunk(b"cICP", bytes([1, 13, 0, 1])) + P3_PROFILE, CLEAN),
    "a profile stands in for HDR": (HDR_CODES + P3_PROFILE, profiles.converted(CLEAN)),
    "a profile outranks numbers": (by_numbers(SRGB_POINTS, 1) + P3_PROFILE, profiles.converted(CLEAN)),
    "numbers": (by_numbers(P3_POINTS, 1.8), profiles.encoded((CLEAN / 255) ** 1.8 @ profiles.P3_TO_SRGB.T)),
    "linear light": (by_numbers(SRGB_POINTS, 1), profiles.encoded(CLEAN / 255)),
    "ImageMagick's numbers for sRGB": (by_numbers(SRGB_POINTS, 2.2), CLEAN),
    "the sRGB chunk outranks numbers": (chunk(b"sRGB", b"\0") + by_numbers(P3_POINTS, 1), CLEAN),
    "numbers that are no space": (by_numbers([0] * 8, 2.2), CLEAN),
}


@pytest.mark.parametrize("name", SPACES)
def test_a_png_names_its_colours_in_several_ways(load, name):
    chunks, expected = SPACES[name]
    rounding = 0 if expected is CLEAN else 1
    assert np.abs(load(png(CLEAN, 2, before=chunks))[0].astype(int) - expected).max() <= rounding


def test_hdr_is_refused_by_name(run, path):
    path.write_bytes(png(CLEAN, 2, before=HDR_CODES))
    job = ("gesso", "run", "demo", "-p", "a red circle", "-i", path)
    assert "names HDR" in run(*job, status=1).stderr
    run(*job, "--plain-rgb")


def test_colours_named_by_codes_stay_with_an_inpainted_picture(run, path, tmp_path):
    path.write_bytes(png(CLEAN, 2, before=P3_CODES))
    Image.fromarray((INDICES == 3).astype(np.uint8) * 255).save(tmp_path / "mask.png")
    run("gesso", "run", "demo", "-p", "a red circle", "-i", path, "--mask", "mask.png", cwd=tmp_path)
    result = Image.open(tmp_path / "output.png")
    assert np.array_equal(np.asarray(result)[INDICES != 3], CLEAN[INDICES != 3])
    shown = ImageCms.profileToProfile(
        result, io.BytesIO(result.info["icc_profile"]), ImageCms.createProfile("sRGB")
    )
    assert np.abs(np.asarray(shown).astype(int) - profiles.converted(result)).max() <= 1


CUT_OUT = over_white(CLEAN, ALPHA)
HOLE = over_white(CLEAN, (INDICES != 3) * 255)
LOSSLESS = {
    "png": (saved(CLEAN, "PNG"), CLEAN),
    "png, palette": (saved(palette(), "PNG"), CLEAN),
    "png, 16 bits": (png(wide(CLEAN), 2), CLEAN),
    "png, interlaced": (png(CLEAN, 2, True), CLEAN),
    "png, gamma and a broken profile": (
        png(CLEAN, 2, before=chunk(b"gAMA", b"\0\1\0\0") + chunk(b"iCCP", b"a\0\0b")),
        CLEAN,
    ),
    "png, bytes after the end": (saved(CLEAN, "PNG") + b"trailer", CLEAN),
    "png, grey": (saved(GREY, "PNG"), np.dstack([GREY] * 3)),
    "png, grey of 16 bits": (png(wide(GREY), 0), np.dstack([GREY] * 3)),
    "png, 1 bit": (saved(GREY > 99, "PNG"), np.dstack([(GREY > 99) * 255] * 3)),
    "png, alpha": (saved(np.dstack([CLEAN, ALPHA]), "PNG"), CUT_OUT),
    "png, black under no alpha": (saved(np.dstack([CLEAN * (ALPHA > 0)[..., None], ALPHA]), "PNG"), CUT_OUT),
    "png, alpha of 16 bits, interlaced": (png(wide(np.dstack([CLEAN, ALPHA])), 6, True), CUT_OUT),
    "png, grey and alpha": (saved(np.dstack([GREY, ALPHA]), "PNG"), over_white(GREY, ALPHA)),
    "png, a clear palette entry": (saved(palette(), "PNG", transparency=3), HOLE),
    "png, a clear colour": (saved(CLEAN, "PNG", transparency=tuple(COLOURS[3].tolist())), HOLE),
    "png, a clear grey": (saved(GREY, "PNG", transparency=51), over_white(GREY, (GREY != 51) * 255)),
    "png, turned after the pixels": (png(np.rot90(CLEAN), 2, after=chunk(b"eXIf", exif(6)[6:])), CLEAN),
    "webp": (saved(CLEAN, "WEBP", lossless=True), CLEAN),
    "webp, bytes after the end": (saved(CLEAN, "WEBP", lossless=True) + b"trailer", CLEAN),
    "webp, alpha": (saved(np.dstack([CLEAN, ALPHA]), "WEBP", lossless=True), CUT_OUT),
    "webp, animated": (
        saved(CLEAN, "WEBP", lossless=True, save_all=True, append_images=[Image.fromarray(GREY)]),
        CLEAN,
    ),
}


@pytest.mark.parametrize("case", LOSSLESS)
def test_lossless_ways(load, case):
    data, expected = LOSSLESS[case]
    pixels, text = load(data)
    assert np.array_equal(pixels, expected)
    assert text == "(none)"


JPEG = saved(CLEAN, "JPEG")
INKS = Image.frombytes("CMYK", INDICES.shape[::-1], np.dstack([CLEAN, GREY]).tobytes())
LOSSY = {
    "jpeg": JPEG,
    "jpeg, progressive": saved(CLEAN, "JPEG", progressive=True),
    "jpeg, full chroma": saved(CLEAN, "JPEG", subsampling=0),
    "jpeg, grey": saved(GREY, "JPEG"),
    "jpeg, cmyk": saved(INKS, "JPEG"),
    "jpeg, padded before its end": JPEG[:-2] + bytes(40) + JPEG[-2:],
    "jpeg, with a film after it": JPEG + b"\0\0\0\x18ftypmp42",
    "webp": saved(CLEAN, "WEBP"),
}


@pytest.mark.parametrize("case", LOSSY)
def test_lossy_ways(load, case):
    assert np.array_equal(load(LOSSY[case])[0], by_pillow(LOSSY[case]))


def test_lossy_webp_with_alpha(load):
    data = saved(np.dstack([CLEAN, ALPHA]), "WEBP")
    assert np.array_equal(load(data)[0], over_white(by_pillow(data), ALPHA))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation(load, kind, orientation):
    data = saved(CLEAN, kind, exif=exif(orientation, endian="<>"[orientation % 2]))
    pixels = load(data)[0]
    assert pixels.shape[0] == (21 if 5 <= orientation <= 8 else 13)
    assert np.array_equal(pixels, by_pillow(data))


def with_itxt(compress):
    info = PngImagePlugin.PngInfo()
    info.add_text("workflow", "{}")
    info.add_itxt("parameters", TEXT, zip=compress)
    return saved(CLEAN, "PNG", pnginfo=info)


BIG, LITTLE = (b"UNICODE\0" + TEXT.encode(order) for order in ("utf-16-be", "utf-16-le"))
ESCAPED = TEXT.replace("&", "&amp;").replace("<", "&lt;").replace('"', "&quot;").replace("🦊", "&#x1F98A;")
TEXTS = {
    "tEXt in UTF-8": (png(CLEAN, 2, before=chunk(b"tEXt", b"parameters\0" + TEXT.encode())), TEXT),
    "tEXt in Latin-1, last": (png(CLEAN, 2, after=chunk(b"tEXt", b"parameters\0caf\xe9")), "café"),
    "zTXt": (png(CLEAN, 2, before=chunk(b"zTXt", b"parameters\0\0" + zlib.compress(b"a fox"))), "a fox"),
    "iTXt": (with_itxt(False), TEXT),
    "iTXt, compressed": (with_itxt(True), TEXT),
    "A1111's jpeg": (saved(CLEAN, "JPEG", exif=exif(comment=BIG), comment="Created with GIMP"), TEXT),
    "A1111's webp": (saved(CLEAN, "WEBP", exif=exif(comment=BIG)), TEXT),
    "little-endian text": (saved(CLEAN, "JPEG", exif=exif(comment=LITTLE, endian="<")), TEXT),
    "big-endian text in a little-endian block": (
        saved(CLEAN, "JPEG", exif=exif(comment=BIG, endian="<")),
        TEXT,
    ),
    "a byte order mark": (saved(CLEAN, "JPEG", exif=exif(comment=b"UNICODE\0\xff\xfe" + b"\x2b\x73")), "猫"),
    "an ASCII comment": (saved(CLEAN, "JPEG", exif=exif(comment=b"ASCII\0\0\0a fox")), "a fox"),
    "no character set": (saved(CLEAN, "JPEG", exif=exif(comment=b"a fox in snow")), "a fox in snow"),
    "a camera's blank comment": (saved(CLEAN, "JPEG", exif=exif(comment=b"ASCII\0\0\0    ")), "(none)"),
    "broken EXIF": (saved(CLEAN, "JPEG", exif=exif(comment=BIG)[:30]), "(none)"),
    "stable-diffusion.cpp's jpeg": (saved(CLEAN, "JPEG", comment=f"parameters\0{TEXT}\0".encode()), TEXT),
    "stable-diffusion.cpp's webp": (
        saved(CLEAN, "WEBP", xmp=f"<x><sdcpp:parameters>{ESCAPED}</sdcpp:parameters></x>".encode()),
        TEXT,
    ),
}


@pytest.mark.parametrize("case", TEXTS)
def test_parameters(load, case):
    data, expected = TEXTS[case]
    assert load(data)[1] == expected


def written(folder, extension, text):
    (folder / "clean.png").write_bytes(saved(CLEAN, "PNG"))
    (folder / "text").write_bytes(text.encode())
    probe("save", folder / "clean.png", folder / "text", folder / f"out.{extension}")
    return folder / f"out.{extension}"


@pytest.mark.parametrize("extension", ["png", "jpg", "webp"])
@pytest.mark.parametrize("repeats", [1, 5000])
def test_gesso_reads_its_own_text(load, tmp_path, extension, repeats):
    assert load(written(tmp_path, extension, TEXT * repeats).read_bytes())[1] == TEXT * repeats


def test_front_ends_read_the_text(tmp_path):
    assert Image.open(written(tmp_path, "png", TEXT)).info["parameters"] == TEXT
    for extension in ("jpg", "webp"):
        tags = Image.open(written(tmp_path, extension, TEXT)).getexif()
        assert tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] == BIG


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]


def jpeg_of_size(width, height):
    at = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:at] + struct.pack(">HH", height, width) + JPEG[at + 4 :]


def jpeg_of_many_scans():
    data = saved(GREY, "JPEG", progressive=True)
    first = data.index(b"\xff\xda")
    second = data.index(b"\xff\xc4", first)
    scan = data[first : first + 9] + b"\0" + data[first + 10 : second]  # at full precision, so it may repeat
    return data[:first] + scan * 200 + data[-2:]


def webp_of_size(side):
    data = saved(CLEAN, "WEBP", save_all=True, append_images=[Image.fromarray(GREY)])
    return data[:24] + (side - 1).to_bytes(3, "little") * 2 + data[30:]


SWELLING = chunk(b"zTXt", b"a\0\0" + zlib.compress(b"a" * (20 << 20)))
REFUSED = {
    "empty": (b"", BAD_FILE, "empty"),
    "text": (b"Entry not found", BAD_FILE, "not a PNG, JPEG or WebP"),
    "page": (b"<!DOCTYPE html>", UNSUPPORTED, "HTML"),
    **{kind: (saved(CLEAN, kind), UNSUPPORTED, f"is {kind},") for kind in ("GIF", "BMP", "TIFF")},
    "heic": (b"\0\0\0\x18ftypheic\0\0\0\0", UNSUPPORTED, "is HEIC,"),
    "avif": (b"\0\0\0\x1cftypavif\0\0\0\0", UNSUPPORTED, "is AVIF,"),
    "png, a changed byte": (flipped(saved(CLEAN, "PNG"), 99), BAD_FILE, "damaged"),
    "png, too few rows": (png(CLEAN, 2, size=(21, 14)), BAD_FILE, "damaged"),
    "jpeg, too few rows": (jpeg_of_size(21, 900), BAD_FILE, "damaged"),
    "webp, a changed byte": (flipped(saved(CLEAN, "WEBP"), 23), BAD_FILE, "damaged"),
    "png, enormous": (png(CLEAN, 2, size=(20000, 20000)), UNSUPPORTED, "268 megapixels"),
    "png, long": (png(CLEAN, 2, size=(2**31 - 1, 1)), UNSUPPORTED, "65500 pixels a side"),
    "jpeg, enormous": (jpeg_of_size(60000, 50000), UNSUPPORTED, "60000x50000"),
    "webp, enormous": (webp_of_size(50000), UNSUPPORTED, "50000x50000"),
    "jpeg, endless scans": (jpeg_of_many_scans(), UNSUPPORTED, "100 scans"),
    "png, swelling text": (png(CLEAN, 2, before=SWELLING * 100), UNSUPPORTED, "256 MiB"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals(path, case):
    data, status, cause = REFUSED[case]
    path.write_bytes(data)
    message = refusal(status, "load", path)
    assert message.startswith(str(path)) and cause in message.removeprefix(str(path))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_cut_files(path, kind):
    data = saved(CLEAN, kind)
    for length in (14, 25, len(data) // 2, len(data) - 20, len(data) - 2):
        path.write_bytes(data[:length])
        assert "cut short" in refusal(BAD_FILE, "load", path)


def test_missing_and_huge_files(path):
    assert "No such file" in refusal(IO_ERROR, "load", path)
    with path.open("wb") as file:
        file.write(JPEG)
        file.truncate(2 << 30)
    assert "1024 MiB" in refusal(UNSUPPORTED, "load", path)


def test_each_level_of_16_bits_is_rounded_to_the_nearest_of_8(run, tmp_path):
    levels = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    (tmp_path / "wide.png").write_bytes(png(levels, 0))
    Image.new("L", (256, 256)).save(tmp_path / "keep.png")
    flags = ("-i", "wide.png", "--mask", "keep.png", "-W", 16, "-H", 16, "--steps", 1, "--backend", "cpu")
    run("gesso", "run", "demo", "-p", "a", *flags, cwd=tmp_path)
    assert np.array_equal(np.asarray(Image.open(tmp_path / "output.png"))[..., 0], np.rint(levels / 257))
