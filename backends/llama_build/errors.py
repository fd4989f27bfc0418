"""The one error of a build."""


class BuildError(Exception):
    """Its message names the cause and the way out."""
