"""How much of each fake GPU's memory is taken, by all processes together.

A process keeps its share in a file that it holds a lock on. The kernel drops the lock when the
process dies, however it dies, and from then on the file does not count.
"""

import fcntl
import json
import os
from contextlib import contextmanager
from pathlib import Path

FOLDER_VARIABLE = "FAKE_GPU_LEDGER"


class Ledger:
    def __init__(self, folder):
        self.folder = Path(folder)
        described = json.loads((self.folder / "gpus.json").read_text())
        self.sizes, self.unified = described["sizes"], described["unified"]
        self._mine = [0] * len(self.sizes)
        self._my_file = None

    @classmethod
    def create(cls, folder, sizes, unified):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "gpus.json").write_text(json.dumps({"sizes": sizes, "unified": unified}))
        return cls(folder)

    def shares(self):
        """For each living process, its bytes on each GPU."""
        with self._turn():
            return dict(self._living_shares())

    def free_bytes(self, gpu):
        with self._turn():
            return self._free_bytes(gpu)

    def take(self, gpu, size):
        """False if there is no room."""
        with self._turn():
            fits = size <= self._free_bytes(gpu)
            if fits:
                self._book(gpu, size)
            return fits

    def give_back(self, gpu, size):
        with self._turn():
            self._book(gpu, -size)

    @contextmanager
    def _turn(self):
        with (self.folder / "gpus.json").open() as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _free_bytes(self, gpu):
        return self.sizes[gpu] - sum(share[gpu] for _, share in self._living_shares())

    def _living_shares(self):
        for path in self.folder.glob("*.share"):
            with path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield int(path.stem), json.load(file)

    def _book(self, gpu, change):
        path = self.folder / f"{os.getpid()}.share"
        if self._my_file is None:
            self._my_file = os.open(path, os.O_CREAT | os.O_RDWR)
            fcntl.flock(self._my_file, fcntl.LOCK_EX)
        self._mine[gpu] += change
        path.write_text(json.dumps(self._mine))
