"""Answers over HTTP/1.1 a request that offers another protocol, as curl and Java offer HTTP/2.

The parser takes all that follows such a request's headers for the new protocol, its body included.
So the request is parsed again, without the offer.
"""

from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class _RequestParser(httptools.HttpRequestParser):
    unparsed = b""

    def __init__(self, protocol: HttpToolsProtocol) -> None:
        super().__init__(protocol)
        self.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own has it

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self.unparsed = data[upgrade.args[0] :]


class NoUpgradeProtocol(HttpToolsProtocol):
    parser: _RequestParser

    def __init__(self, **others: Any) -> None:
        super().__init__(**others)
        self.parser = _RequestParser(self)
        self._plain_head = b""  # of the request that has just made an offer

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        while self._plain_head:
            data, self._plain_head = self._plain_head + self.parser.unparsed, b""
            self.parser = _RequestParser(self)
            super().data_received(data)

    def on_headers_complete(self) -> None:
        if not (self.parser.should_upgrade() and b"upgrade" in dict(self.headers)):
            super().on_headers_complete()
            return
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self._plain_head = b"\r\n".join(lines) + b"\r\n\r\n"

    def on_message_complete(self) -> None:
        if not self._plain_head:
            super().on_message_complete()
