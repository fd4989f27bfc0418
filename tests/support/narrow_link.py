"""A TCP relay to a worker that can be slowed, stopped and cut."""

import math
import socket
import threading
import time
from contextlib import suppress

BLOCK_BYTES = 2**15


class NarrowLink:
    """Only the way to the worker is narrow. It passes nothing beyond `limit_bytes`."""

    def __init__(self, worker_address):
        self.num_bytes = 0
        self.limit_bytes = self.bytes_per_second = math.inf
        self._port = int(worker_address.rpartition(":")[2])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def is_stopped(self):
        return self.num_bytes >= self.limit_bytes

    def cut(self):
        """Ends the connections, and passes all of the next ones."""
        sockets, self._sockets = self._sockets, []
        for one in sockets:
            _end(one)
        self.limit_bytes = math.inf

    def close(self):
        _end(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                try:
                    far = socket.create_connection(("127.0.0.1", self._port))
                except OSError:
                    _end(near)
                    continue
                self._sockets += [near, far]
                for way in ((near, far, True), (far, near, False)):
                    threading.Thread(target=self._relay, args=way, daemon=True).start()

    def _relay(self, source, sink, is_narrow):
        with suppress(OSError):
            while block := source.recv(BLOCK_BYTES):
                while is_narrow and self.is_stopped and sink.fileno() >= 0:
                    time.sleep(0.01)
                sink.sendall(block)
                if is_narrow:
                    self.num_bytes += len(block)
                    time.sleep(len(block) / self.bytes_per_second)
        _end(source)
        _end(sink)


def _end(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
