"""Worker processes: the contract, the skeleton they share, and one folder per engine."""

from podium_compat import install_aliases

install_aliases()
