"""From a picture as people send it to upright RGB pixels."""

import io
import math
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from backends.skeleton.errors import BadRequest

FORMATS = ("PNG", "JPEG", "WEBP", "GIF")  # JPEG includes the MPO of phones
WAY_OUT = "Send a whole PNG, JPEG, WebP or GIF file."
# A phone's photo has up to 200 million pixels, and JPEG alone can be decoded at a smaller size.
MOST_JPEG_PIXELS, MOST_PIXELS = 210_000_000, 70_000_000
# No model looks closer than this.
MOST_KEPT_PIXELS, LONGEST_KEPT_SIDE = 4096**2, 16384
# A model would scale a thinner picture to no height at all.
MOST_ASPECT_RATIO = 64
TURNS = {  # by the value of EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = range(5, 9)
HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
PILLOW_FAULTS = (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, struct.error)

# Pillow refuses twice this, also inside a GIF, and below that the limits above decide.
Image.MAX_IMAGE_PIXELS = MOST_JPEG_PIXELS // 2
warnings.simplefilter("ignore", Image.DecompressionBombWarning)

Size = tuple[int, int]


def decode(file: bytes) -> tuple[Image.Image, Size]:
    """The picture, or the first frame of an animation, and the size that it had in the file."""
    with _opened(file) as (opened, orientation):
        size, kept = opened.size, _kept_size(opened.size)
        opened.draft(None, kept)
        opened.load()
        picture = _padded(resized(_on_white(opened), kept))
        # A cache counts only the pixels, so neither the file nor its metadata may stay with them.
        picture = opened.copy() if picture is opened else picture
    picture.info = {}
    if orientation in TURNS:
        picture = picture.transpose(TURNS[orientation])
    return picture, _turned(size, orientation)


def measure(file: bytes) -> tuple[Size, Size]:
    """The size of the picture that `decode` gives, and its size in the file, by the header."""
    with _opened(file) as (opened, orientation):
        decoded = _padded_size(_kept_size(opened.size))
        return _turned(decoded, orientation), _turned(opened.size, orientation)


@contextmanager
def _opened(file: bytes) -> Iterator[tuple[Image.Image, int]]:
    """With its orientation."""
    try:
        with Image.open(io.BytesIO(file), formats=FORMATS) as opened:
            width, height = opened.size
            most = MOST_JPEG_PIXELS if opened.format in ("JPEG", "MPO") else MOST_PIXELS
            if width * height > most:
                raise BadRequest(_too_large(f"{width:,} by {height:,}"))
            if opened.format == "PNG" and "exif" not in opened.info and b"eXIf" in file:
                opened.load()  # a few programs write it after the pixels
            yield opened, _orientation(opened)
    except UnidentifiedImageError:
        raise BadRequest(f"{_describe_stranger(file)} {WAY_OUT}") from None
    except Image.DecompressionBombError:
        raise BadRequest(_too_large("far more")) from None
    except PILLOW_FAULTS:
        raise BadRequest(f"The file is damaged or cut off. {WAY_OUT}") from None


def scaled(size: Size, longest_side: int) -> Size:
    """Of the same shape, and never larger."""
    factor = min(1, longest_side / max(size))
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def resized(picture: Image.Image, size: Size) -> Image.Image:
    if size == picture.size:
        return picture
    return picture.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def _kept_size(size: Size) -> Size:
    by_area = int(max(size) * math.sqrt(MOST_KEPT_PIXELS / (size[0] * size[1])))
    return scaled(size, min(by_area, LONGEST_KEPT_SIDE))


def _turned(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation in SIDEWAYS else size


def _orientation(opened: Image.Image) -> int:
    try:  # a PNG's own getexif would decode it
        return int(Image.Image.getexif(opened).get(ExifTags.Base.Orientation, 1))
    except PILLOW_FAULTS:  # viewers show such a picture as it is
        return 1


def _on_white(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # 16 bits of grey, which Pillow would clip and not scale
        levels = np.asarray(picture)
        grey = (levels >> 8).astype(np.uint8)
        grey[levels == picture.info.get("transparency", -1)] = 255
        picture = Image.fromarray(grey)
    if not picture.has_transparency_data:
        return _in_mode(picture, "RGB")
    layer = _in_mode(picture, "RGBA")
    canvas = Image.new("RGB", picture.size, "white")
    canvas.paste(layer, mask=layer)
    return canvas


def _in_mode(picture: Image.Image, mode: str) -> Image.Image:
    """Pillow would copy one that is in it already, which takes up to 280 MB."""
    return picture if picture.mode == mode else picture.convert(mode)


def _padded_size(size: Size) -> Size:
    least = math.ceil(max(size) / MOST_ASPECT_RATIO)
    return max(size[0], least), max(size[1], least)


def _padded(picture: Image.Image) -> Image.Image:
    if (size := _padded_size(picture.size)) == picture.size:
        return picture
    canvas = Image.new("RGB", size, "white")
    canvas.paste(picture)
    return canvas


def _too_large(count: str) -> str:
    return (
        f"A picture may have {MOST_PIXELS // 10**6} million pixels, or {MOST_JPEG_PIXELS // 10**6} "
        f"million as a JPEG, and this one has {count}. Scale it down."
    )


def _describe_stranger(file: bytes) -> str:
    if not file:
        return "The file is empty."
    if file[4:8] == b"ftyp" and file[8:12] in HEIF_BRANDS:
        return "The file is a HEIC picture, which cannot be read. Convert it to JPEG."
    return "The file is not a picture in a known format, or is damaged."
