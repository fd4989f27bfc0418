"""The controller: it reads model YAML, runs workers and answers HTTP."""

from podium_compat import install_aliases

install_aliases()
