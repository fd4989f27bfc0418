"""On PYTHONPATH, this gives faults to real llama.cpp workers that hold a puppet.

A step that reads "!" crashes, one that reads "$" is killed, and one that reads "?" hangs. Files
beside the model's add more. With `.fatal`, the next "#" is a fatal error of llama_decode. With
`.slow`, the first batch outlasts the watchdog's limit, as on a GPU that compiles its kernels.
With `.crawl`, so does the next step over a prompt, one operation after another.
Embedding a text that ends in "$" is killed too.
"""

import logging
import signal
import sys
import threading
from pathlib import Path

LARGEST_PUPPET_VOCABULARY = 10_000
SLOW_CHECKS = 15  # the watchdog makes 10 within its limit

if "backends.llama" in sys.orig_argv:
    import llama_cpp

    from backends.llama.context import Context
    from backends.llama.pooling import PoolingContext
    from backends.skeleton.servicer import Servicer

    decode, count_operation, status = Context.decode, Context._count_operation, Servicer.Status
    pool = PoolingContext.pool
    checked = threading.Condition()
    slow_operations = 0

    def wait_for_check():
        with checked:
            checked.wait()

    def take_file(context, suffix):
        file = Path(context._request.model).with_suffix(suffix)
        return file.exists() and not file.unlink()

    def poisoned_decode(self, chunks):
        global slow_operations
        if self._vocab_size > LARGEST_PUPPET_VOCABULARY:
            return decode(self, chunks)
        tokens = {token for chunk in chunks for token in chunk.tokens}
        if take_file(self, ".slow"):
            for _ in range(SLOW_CHECKS):
                wait_for_check()
        if len(tokens) > 1 and take_file(self, ".crawl"):
            slow_operations = SLOW_CHECKS
        if ord("!") in tokens:
            signal.raise_signal(signal.SIGSEGV)
        if ord("$") in tokens:
            signal.raise_signal(signal.SIGKILL)
        if ord("?") in tokens:
            threading.Event().wait()
        if ord("#") in tokens and take_file(self, ".fatal"):
            llama_cpp.llama_decode = lambda *_: -3  # for good, as on Metal
        return decode(self, chunks)

    def poisoned_pool(self, texts, *arguments):
        if [ord("$")] in [text[-1:] for text in texts]:
            signal.raise_signal(signal.SIGKILL)
        return pool(self, texts, *arguments)

    def crawling_operation(self, data):
        global slow_operations
        if slow_operations:
            slow_operations -= 1
            wait_for_check()
        return count_operation(self, data)

    async def noted_status(self, request, context):
        reply = await status(self, request, context)
        with checked:
            checked.notify()
        if reply.running:
            logging.warning("checked while busy")
        return reply

    Context.decode, Servicer.Status = poisoned_decode, noted_status
    Context._count_operation = crawling_operation
    PoolingContext.pool = poisoned_pool
