"""Pictures as people really send them."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from backends.image import decoding
from backends.image.decoding import decode, measure
from backends.skeleton.errors import BadRequest
from tests.support.models.projector import picture

RED, WHITE, GREY = (255, 0, 0), (255, 255, 255), (128, 128, 128)


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def filled(mode, colour):
    return Image.new(mode, (8, 8), colour)


def animated(format):
    return saved(filled("RGB", RED), format, save_all=True, append_images=[filled("RGB", "blue")])


def png_that_claims(width, height):
    file = saved(filled("1", 0))
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


def claiming(format, marker, offset, order):
    file = saved(filled("RGB", RED), format)
    at = file.index(marker) + offset
    return file[:at] + struct.pack(f"{order}HH", 15000, 15000) + file[at + 4 :]


COLOURS = {
    **{name: (saved(filled("RGB", RED), name), RED) for name in decoding.FORMATS},
    **{f"frames of {name}": (animated(name), RED) for name in ("MPO", "GIF", "WEBP", "PNG")},
    "grey": (saved(filled("L", 128), "JPEG"), GREY),
    "one bit": (saved(filled("1", 1)), WHITE),
    "16 bits": (saved(filled("I;16", 0x8000)), GREY),
    "palette": (saved(filled("RGB", RED).convert("P")), RED),
    "CMYK": (saved(filled("CMYK", (0, 255, 255, 0)), "JPEG"), RED),
    "clear": (saved(filled("RGBA", (0, 0, 0, 0))), WHITE),
    "half clear": (saved(filled("LA", (0, 127))), GREY),
    "clear WebP": (saved(filled("RGBA", (0, 0, 0, 0)), "WEBP"), WHITE),
    "clear GIF": (saved(filled("P", 0), "GIF", transparency=0), WHITE),
    "clear colour": (saved(filled("RGB", RED), transparency=RED), WHITE),
    "clear 16 bits": (saved(filled("I;16", 300), transparency=300), WHITE),
    "broken EXIF": (saved(filled("RGB", RED), exif=b"Exif\0\0nonsense"), RED),
}


@pytest.mark.parametrize(("file", "colour"), COLOURS.values(), ids=COLOURS)
def test_it_has_the_colour_that_a_viewer_shows(file, colour):
    decoded, size = decode(file)
    assert (decoded.mode, size) == ("RGB", (8, 8))
    assert decoded.getpixel((4, 4)) == pytest.approx(colour, abs=3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_it_is_turned_as_its_exif_says(format):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        file = picture(0, (12, 8), format, exif=exif)
        expected = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
        decoded, size = decode(file)
        assert size == expected.size
        assert np.array_equal(decoded, expected)
        assert measure(file) == (size, size)


def test_a_pngs_exif_may_follow_its_pixels():
    exif = Image.Exif()
    exif[0x0112] = 6
    file = picture(0, (12, 8), exif=exif)
    start, pixels, end = (file.index(name) - 4 for name in (b"eXIf", b"IDAT", b"IEND"))
    file = file[:start] + file[pixels:end] + file[start:pixels] + file[end:]

    assert (decode(file)[0].size, measure(file)[0]) == ((8, 12), (8, 12))


@pytest.mark.parametrize("format", decoding.FORMATS)
def test_measuring_decodes_nothing(format, monkeypatch):
    file = picture(0, (12, 8), format)
    monkeypatch.delattr(ImageFile.ImageFile, "load_prepare")

    assert measure(file) == ((12, 8), (12, 8))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
def test_nothing_but_its_pixels_is_kept(format):
    decoded, _ = decode(picture(0, format=format, icc_profile=bytes(10**5)))
    assert (type(decoded), decoded.info) == (Image.Image, {})


REFUSALS = {
    "empty": (b"", "empty"),
    "HEIC": (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC.*Convert it to JPEG"),
    "SVG": (b"<svg xmlns='http://www.w3.org/2000/svg'/>", "not a picture.*PNG, JPEG"),
    **{name: (picture(format=name), "not a picture") for name in ("BMP", "TIFF")},
    **{
        f"half a {name}": ((file := picture(0, (300, 200), name))[: len(file) // 2], "Send a whole")
        for name in decoding.FORMATS
    },
    "large PNG": (png_that_claims(9000, 9000), "has 9,000 by 9,000. Scale it down"),
    "huge PNG": (png_that_claims(2**20, 2**20), "Scale it down"),
    "huge JPEG": (claiming("JPEG", b"\xff\xc0", 5, ">"), "Scale it down"),
    "huge GIF": (claiming("GIF", b"GIF8", 6, "<"), "Scale it down"),
}


@pytest.mark.parametrize(("file", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_anything_else_is_refused_with_the_way_out(file, reason):
    with pytest.raises(BadRequest, match=reason):
        decode(file)


def test_a_huge_photo_is_scaled_down_and_a_thin_one_is_padded(monkeypatch):
    thin, huge = picture(0, (6400, 1)), picture(0, (600, 400), "JPEG")
    assert decode(thin)[0].size == measure(thin)[0] == (6400, 100)
    monkeypatch.setattr(decoding, "MOST_KEPT_PIXELS", 60 * 40)
    decoded, size = decode(huge)
    assert (decoded.size, size) == measure(huge) == ((60, 40), (600, 400))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # Pillow warns of some of the damage
@pytest.mark.parametrize("format", ["PNG", "MPO", "WEBP", "GIF"])
def test_a_damaged_file_is_read_or_refused(format):
    random, whole = np.random.default_rng(0), np.frombuffer(animated(format), np.uint8)
    for _ in range(100):
        file = whole.copy()
        file[random.integers(len(file), size=2)] = random.integers(256, size=2)
        try:
            assert decode(file.tobytes())[0].mode == "RGB"
        except BadRequest as error:
            assert "Send a whole" in str(error) or "Scale it down" in str(error)  # noqa: PT017
