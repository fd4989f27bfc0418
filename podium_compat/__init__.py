"""Keeps the Python names of earlier releases importable from their old paths.

`aliases.py` is the table, `finder.py` serves it, and `retired/` has the few names that no longer
have a counterpart.
"""

from podium_compat.finder import install_aliases

__all__ = ["install_aliases"]
