"""Putting models and an index on a mock server."""

import hashlib
import struct

import yaml


def gguf_of(data):
    """A GGUF file with one tensor of bytes."""
    header = b"GGUF" + struct.pack("<IQQQsIQIQ", 3, 1, 0, 1, b"w", 1, len(data), 24, 0)
    return header.ljust(64, b"\0") + data


WEIGHTS = gguf_of((bytes(range(256)) * 1000)[64:])


def quietly(_progress):
    pass


def host(site, filename, content=WEIGHTS):
    """Serves the file, and returns its item for an entry's `files`."""
    site.files[filename] = content
    sha256 = hashlib.sha256(content).hexdigest()
    return {"filename": filename, "uri": f"{site.url}/{filename}", "sha256": sha256}


def model(name, *files, **overrides):
    parameters = {"model": files[0]["filename"]}
    return {"name": name, "files": list(files), "overrides": {"parameters": parameters} | overrides}


def publish(site, *entries):
    site.files["index.yaml"] = yaml.safe_dump(list(entries)).encode()


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def config(folder, name):
    return yaml.safe_load((folder / f"{name}.yaml").read_text())


def model_requests(site):
    return [request for request in site.requests if not request.path.endswith(".yaml")]
