"""On PYTHONPATH, this makes real llama.cpp workers crash on reading "!" and hang on "?".

The first "#" that any of them reads is a fatal error of llama_decode. With FIRST_DECODE_SECONDS,
each one's first batch takes that long, as on a GPU that compiles its kernels.
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

if "backends.llama" in sys.orig_argv:
    import llama_cpp

    from backends.llama.context import Context

    decode = Context.decode

    def poisoned_decode(self, chunks):
        time.sleep(float(os.environ.pop("FIRST_DECODE_SECONDS", 0)))
        tokens = {token for chunk in chunks for token in chunk.tokens}
        if ord("!") in tokens:
            signal.raise_signal(signal.SIGSEGV)
        if ord("?") in tokens:
            threading.Event().wait()
        if ord("#") in tokens and not (once := Path(os.environ["FATAL_ONCE_FILE"])).exists():
            once.touch()
            llama_cpp.llama_decode = lambda *_: -3  # for good, as on Metal
        return decode(self, chunks)

    Context.decode = poisoned_decode
