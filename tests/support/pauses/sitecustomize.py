"""On PYTHONPATH, this makes real llama.cpp workers as slow as a large model on a small machine.

A file `.pauses` beside the model's maps token ids to seconds, in JSON. Each step that reads such a
token takes that much longer.
"""

import json
import sys
import time
from pathlib import Path

if "backends.llama" in sys.orig_argv:
    from backends.llama.context import Context

    decode = Context.decode

    def slow_decode(self, chunks):
        file = Path(self._request.model).with_suffix(".pauses")
        if file.exists():
            pauses = json.loads(file.read_text())
            tokens = {token for chunk in chunks for token in chunk.tokens}
            time.sleep(sum(pauses.get(str(token), 0) for token in tokens))
        return decode(self, chunks)

    Context.decode = slow_decode
