"""Podium's text is UTF-8 whatever the locale, since a service often has an ASCII one."""

import contextlib
import io
import locale
import os
import sys

CHILD_VARIABLES = {"PYTHONUTF8": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}


def restart_in_utf8_mode() -> None:
    """Python settles the encoding of file names, arguments and variables only as it starts.

    A flag asks for the mode, as a variable would reach the agents of `podium launch`.
    """
    if locale.getpreferredencoding(do_setlocale=False).upper() != "UTF-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def use_utf8() -> None:
    """On the standard streams and in child processes. Bytes that are not UTF-8 raise no error."""
    for stream, errors in (
        (sys.stdin, "surrogateescape"),
        (sys.stdout, "backslashreplace"),
        (sys.stderr, "backslashreplace"),
    ):
        if isinstance(stream, io.TextIOWrapper):
            with contextlib.suppress(io.UnsupportedOperation):  # our caller has read from it
                stream.reconfigure(encoding="utf-8", errors=errors)
    os.environ.update(CHILD_VARIABLES)
