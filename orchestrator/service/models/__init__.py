"""Managing models: their listings, downloads, installs and removals."""
