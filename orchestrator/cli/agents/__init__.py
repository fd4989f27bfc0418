"""How `podium launch` points each coding agent at a server, with no file written or changed."""
