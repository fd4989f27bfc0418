"""Podium's speed against llama-server's, on the same file and threads: `python -m bench`."""

from podium_compat import install_aliases

install_aliases()
