"""Getting models into a models folder: the index, downloads, imports and install records."""

from podium_compat import install_aliases

install_aliases()
