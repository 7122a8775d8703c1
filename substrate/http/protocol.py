"""uvicorn's HTTP protocol, with a bound on a request's head and with problems for what cannot be parsed."""

from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from substrate.errors import SubstrateError, TooLarge, Unreadable
from substrate.http.replies import PROBLEM
from substrate.model import jsontext

MAX_HEAD_BYTES = 128 * 2**10


class Protocol(HttpToolsProtocol):
    _head_bytes: int | None = 0  # None while a body is being read

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes is not None and self._head_bytes > MAX_HEAD_BYTES:
            self._refuse(TooLarge(f"The URL and headers pass the limit of {MAX_HEAD_BYTES:,} bytes. Shorten them."))

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(Unreadable("This is not readable HTTP/1.1. Percent-encode the URL, and keep it under 64 KiB."))

    def shutdown(self) -> None:
        if self.flow.write_paused:
            self.transport.abort()  # a polite close would wait for a reader that has stalled
        else:
            super().shutdown()

    def _refuse(self, error: SubstrateError) -> None:
        if self.transport.is_closing():
            return
        body = jsontext.encode(error.to_problem())
        head = (
            f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}\r\n"
            f"content-type: {PROBLEM}\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
        self.transport.close()
