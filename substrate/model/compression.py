"""Large bodies as the log stores them: one zstd frame each. Digests, limits and all readers use the plain bytes."""

import threading

import zstandard

_LEVEL = 1
_SMALLEST_BYTES = 1024
_LARGEST_BYTES = 256 * 2**20  # also the most memory that a damaged row can claim
_WORTH_KEEPING = 7 / 8  # of the plain size; a larger frame does not repay the time to read it


class Compressed(bytes):
    """A body's plain bytes, which carry their frame to the log, so that it is not made under the write lock."""

    frame: bytes


class _Codecs(threading.local):
    """They are slow to make, and two threads may not share one."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=_LEVEL, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def prepare(body: bytes | None) -> bytes | None:
    """The same bytes, as `Compressed` if that pays."""
    if body is None or not _SMALLEST_BYTES <= len(body) <= _LARGEST_BYTES:
        return body
    frame = _codecs.compressor.compress(body)
    if len(frame) > len(body) * _WORTH_KEEPING:
        return body
    compressed = Compressed(body)
    compressed.frame = frame
    return compressed


def expand(frame: bytes, size: int | None) -> bytes:
    """The plain bytes, of which the row says that there are `size`. Raises `ValueError` if it is damaged."""
    try:
        # The decompressor allocates what the frame states, and never writes more.
        if size is None or not 0 < size <= _LARGEST_BYTES or zstandard.frame_content_size(frame) != size:
            raise ValueError("A compressed body does not have its recorded size.")
        return _codecs.decompressor.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise ValueError(f"A compressed body is damaged: {error}") from None
