"""Reads a GGUF's metadata. `gguf.GGUFReader` takes seconds over a real vocabulary."""

import io
import struct

STRING, ARRAY = 8, 9
NUMBER_FORMATS = dict(zip([*range(8), 10, 11, 12], "BbHhIif?Qqd", strict=True))


def read_metadata(path):
    file = io.BytesIO(path.read_bytes())

    def number(format):
        return struct.unpack(f"<{format}", file.read(struct.calcsize(format)))[0]

    def value(kind):
        if kind == STRING:
            return file.read(number("Q")).decode()
        if kind == ARRAY:
            item_kind = number("I")
            return [value(item_kind) for _ in range(number("Q"))]
        return number(NUMBER_FORMATS[kind])

    file.seek(16)  # past the magic, the version and the number of tensors
    return {value(STRING): value(number("I")) for _ in range(number("Q"))}
