"""Workers on a Ray cluster. Nothing imports this package, or Ray, unless `--ray` is given."""
