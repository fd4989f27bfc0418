"""The gallery models that the benchmarks run."""

import sys
from pathlib import Path

from bench.harness.servers import ROOT
from gallery.install.installer import install, is_installed
from gallery.sources.index import find_entry

CACHE = ROOT / ".cache"
MODELS = CACHE / "test-models"


def installed(name: str) -> Path:
    """Its GGUF file, which is installed first if need be."""
    entry = find_entry(name)
    if not is_installed(entry.name, MODELS):
        print(f"Installing {entry.name} in {MODELS}", file=sys.stderr)
    return install(entry, MODELS, lambda _: None).with_suffix(".gguf")
