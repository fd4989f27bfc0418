"""The errors of a build."""


class BuildError(Exception):
    """Its message names the cause and the way out."""


class CompileFailed(BuildError):
    """A build for another backend may still work."""
