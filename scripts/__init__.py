"""Tools for those who work on Podium. Run one as `python -m scripts.NAME`."""
