"""Getting bytes from a URL or a file, under a trust policy."""
