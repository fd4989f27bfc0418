"""Whether a download that has no checksum is whole, and of the kind that its name says."""

import json
import lzma
import math
import os
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import yaml

from gallery.cancellation import current_cancellation
from gallery.errors import GalleryError
from gallery.gguf_file import read_gguf, tensor_bytes

HEAD_BYTES = 1 << 16
MAX_PARSED_BYTES = 100_000_000  # of a JSON file, or of the header of a safetensors file
MAX_YAML_BYTES = 1_000_000
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
TEXT_SUFFIXES = (".txt", ".md", ".py", ".tmpl", ".jinja")  # which may be empty
WEIGHTS_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".npz", ".model", ".onnx_data")

GGML_MAGIC, ZIP_MAGIC = b"lmgg", b"PK\x03\x04"
WHISPER_MEL_BANDS = (80, 128)
ONNX_GRAPH, ONNX_OPSET_IMPORT = 7, 8  # fields of ModelProto

_PAGE_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|<\?xml[^>]*>|<!--.*?-->)*+"
    rb"<(?:!doctype\s+html|html|head|body|meta|script|form|title)[\s>]",
    re.IGNORECASE | re.DOTALL,
)
_SIGN_IN = re.compile(rb"(?:sign|log)[ _-]?[io]n|password", re.IGNORECASE)
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, RecursionError, EOFError, GalleryError),
    *(struct.error, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(OSError, yaml.YAMLError),  # gzip and bz2 report damage as OSError
)


def stand_in(head: bytes) -> str | None:
    """What a host sent in place of a file, with the way out, if its first bytes tell."""
    head = head[:HEAD_BYTES]
    if head.startswith(_LFS_POINTER):
        return "is a Git LFS pointer, and not the file. Give the address of the file itself."
    if not _PAGE_START.match(head):
        return None
    page = "a sign-in page" if _SIGN_IN.search(head) else "a web page, perhaps one to sign in"
    return (
        f"is {page} (HTML), and not the file. Give an address that needs no sign-in, "
        "and check that no proxy or network portal asks for one."
    )


def stand_in_at(path: Path, filename: str) -> str | None:
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    return None if filename.lower().endswith((".html", ".htm")) else stand_in(head)


def fault_of(path: Path, filename: str) -> str | None:
    """The rest of a sentence about the file, or None if nothing is seen to be wrong with it."""
    if other := stand_in_at(path, filename):
        return other
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    name, size = filename.lower(), path.stat().st_size
    way_out = "Try again; if it recurs, check the address or tell the file's publisher."
    if not size:
        return None if name.endswith(TEXT_SUFFIXES) else f"is empty. {way_out}"
    if not (found := _kind_of(name, head)):
        return None
    kind, measure = found
    try:
        needed = measure(path)
    except _DAMAGE:
        return f"is not a whole {kind} file: it is incomplete, or of another kind. {way_out}"
    if needed > size:
        return (
            f"is incomplete: it has {size:,} bytes, and as a whole {kind} file it would have "
            f"at least {needed:,}. {way_out}"
        )
    return None


def _kind_of(name: str, head: bytes) -> tuple[str, Callable[[Path], int]] | None:
    """Its name, and a function that gives the least size of the whole file or raises."""
    is_weights = name.endswith(WEIGHTS_SUFFIXES)
    kinds = [
        (name.endswith(".gguf") or (is_weights and head.startswith(b"GGUF")), "GGUF", _gguf),
        (name.endswith(".safetensors"), "safetensors", _safetensors),
        (name.endswith(".onnx"), "ONNX", _onnx),
        (name.endswith(".zip") or (is_weights and head.startswith(ZIP_MAGIC)), "zip", _zip),
        (name.endswith(TAR_SUFFIXES), "tar", _tar),
        (name.endswith(".json"), "JSON", _json),
        (name.endswith((".yaml", ".yml")), "YAML", _yaml),
        (head.startswith(b"GGUF"), "GGUF", _gguf),
        (head.startswith(GGML_MAGIC) or re.search(r"(^|/)ggml-[^/]*\.bin$", name), "ggml", _ggml),
        (is_weights, "weights", _binary),
    ]
    return next(((kind, measure) for fits, kind, measure in kinds if fits), None)


def _gguf(path: Path) -> int:
    return read_gguf(path).least_bytes


def _safetensors(path: Path) -> int:
    with path.open("rb") as file:
        (length,) = _unpack(file, "<Q")
        if length > MAX_PARSED_BYTES:
            raise ValueError("no such header")
        header = json.loads(file.read(length))
    ends = (tensor["data_offsets"][1] for key, tensor in header.items() if key != "__metadata__")
    return 8 + length + int(max(ends, default=0))


def _onnx(path: Path) -> int:
    """Walks the outermost fields of the protobuf message."""
    size, fields = path.stat().st_size, set()
    with path.open("rb") as file:
        while file.tell() < size:
            current_cancellation().check()
            field, wire_type = divmod(_varint(file), 8)
            if not field or wire_type not in (0, 2):  # ModelProto has only integers and messages
                raise ValueError("not a ModelProto")
            fields.add(field)
            value = _varint(file)
            if wire_type == 2:
                if file.tell() + value > size and field == ONNX_GRAPH:
                    return file.tell() + value
                file.seek(min(value, size), os.SEEK_CUR)
        if file.tell() > size or not fields >= {ONNX_GRAPH, ONNX_OPSET_IMPORT}:
            raise ValueError("a part is missing")
    return size


def _ggml(path: Path) -> int:
    """Only whisper.cpp's layout is known: sizes, mel filters, a vocabulary, and then tensors."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if (magic := file.read(4)) != GGML_MAGIC:
            if magic in (b"fmgg", b"tjgg"):  # llama.cpp's formats before GGUF
                return size
            raise ValueError("not ggml")
        *sizes, num_bands, num_bins = _unpack(file, "<13I")
        if not (num_bands == sizes[9] and num_bands in WHISPER_MEL_BANDS):
            return size
        file.seek(4 * num_bands * num_bins, os.SEEK_CUR)
        for _ in range(_unpack(file, "<I")[0]):
            file.seek(_unpack(file, "<I")[0], os.SEEK_CUR)
        num_tensors = 0
        while file.tell() < size:
            num_dimensions, name_length, kind = _unpack(file, "<3I")
            shape = _unpack(file, f"<{min(num_dimensions, 4)}I")
            file.seek(name_length + tensor_bytes(math.prod(shape), kind), os.SEEK_CUR)
            num_tensors += 1
        # whisper.cpp's own count, by the layers of the encoder and of the decoder.
        if file.tell() == size and num_tensors < 11 + 15 * sizes[4] + 24 * sizes[8]:
            raise ValueError("tensors are missing")
        return file.tell()


def _zip(path: Path) -> int:
    zipfile.ZipFile(path).close()  # its directory is at the very end
    return 0


def _tar(path: Path) -> int:
    """tarfile takes a cut between two members for the end, so the closing blocks are looked for."""
    with tarfile.open(path) as tar:
        for _ in tar:
            current_cancellation().check()
        assert tar.fileobj
        tar.fileobj.seek(tar.offset)
        if not tar.fileobj.read(HEAD_BYTES).startswith(bytes(tarfile.BLOCKSIZE)):
            raise ValueError("no end")
    return 0


def _json(path: Path) -> int:
    if path.stat().st_size <= MAX_PARSED_BYTES:
        json.loads(path.read_bytes())
    return 0


def _yaml(path: Path) -> int:
    if path.stat().st_size <= MAX_YAML_BYTES:
        documents = yaml.compose_all(path.read_bytes(), yaml.SafeLoader)
        if not any(isinstance(node, yaml.CollectionNode) for node in list(documents)):
            raise ValueError("only text")
    return 0


def _binary(path: Path) -> int:
    """A format that does not give its own length. A short text in its place is an error message."""
    with path.open("rb") as file:
        if re.fullmatch(rb"[\s -~]{1,1000}", file.read(HEAD_BYTES)):
            raise ValueError("only text")
    return 0


def _unpack(file: BinaryIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        if not byte & 0x80:
            return value
    raise ValueError("not a varint")
