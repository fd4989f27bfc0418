"""Refresh the libraries that the web page ships. With --check, fail if they differ instead.

To upgrade one, change its version here and run this. It needs npm, which checks each download.
"""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VENDOR = Path(__file__).parents[1] / "orchestrator/web/static/vendor"

# For each package, the name that each of its files gets here.
PACKAGES = {
    "markdown-it@15.2.2": {
        "dist/browser/markdown-it.esm.min.mjs": "markdown-it.js",
        "LICENSE": "markdown-it.LICENSE.txt",
    },
    # These five are compiled into markdown-it's file, so only their licences are needed.
    "entities@8.1.0": {"LICENSE": "entities.LICENSE.txt"},
    "linkify-it@6.1.3": {"LICENSE": "linkify-it.LICENSE.txt"},
    "mdurl@2.1.0": {"LICENSE": "mdurl.LICENSE.txt"},
    "punycode.js@2.3.1": {"LICENSE-MIT.txt": "punycode.LICENSE.txt"},
    "uc.micro@3.0.0": {"LICENSE.txt": "uc.micro.LICENSE.txt"},
    "@highlightjs/cdn-assets@11.13.0": {
        "es/highlight.min.js": "highlight.js",
        "LICENSE": "highlight.LICENSE.txt",
    },
    "temml@0.14.0": {
        "dist/temml.min.js": "temml.js",
        "dist/Temml-Local.css": "temml.css",
        "dist/Temml.woff2": "Temml.woff2",
        "LICENSE": "temml.LICENSE.txt",
    },
}
# Temml's own module is not minified, and is three times the size of its script.
ENDINGS = {"temml.js": b"\nexport default temml;\n"}
SOURCE_MAP = re.compile(rb"\n//# sourceMappingURL=\S+\s*\Z")  # the maps are not shipped


def download() -> dict[str, bytes]:
    files = {}
    with tempfile.TemporaryDirectory() as scratch:
        command = ["npm", "pack", "--json", "--ignore-scripts", *PACKAGES]
        packed = subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE).stdout
        for package in json.loads(packed):
            with tarfile.open(Path(scratch, package["filename"])) as archive:
                for path, name in PACKAGES[package["id"]].items():
                    member = archive.extractfile(f"package/{path}")
                    assert member, f"{path} of {package['id']} is not a file"
                    files[name] = SOURCE_MAP.sub(b"", member.read()) + ENDINGS.get(name, b"")
    return files


def main() -> None:
    files = download()
    if "--check" in sys.argv:
        if files != {file.name: file.read_bytes() for file in VENDOR.iterdir()}:
            sys.exit("The web page's libraries are not the pinned ones. Run this without --check.")
        return
    shutil.rmtree(VENDOR, ignore_errors=True)
    VENDOR.mkdir()
    for name, content in files.items():
        (VENDOR / name).write_bytes(content)


if __name__ == "__main__":
    main()
