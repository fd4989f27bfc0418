"""The web page: static files that use only the public API. `api/podium/page.py` serves them.

`static/` has a folder for each view (chat, inspect, gallery, models) and one for shared parts.
Folders go no deeper: the routes and the package data in pyproject.toml reach only that far.
"""

from pathlib import Path

STATIC = Path(__file__).parent / "static"
