"""Cuts a stream of text into pieces of UTF-8 that hold whole rows."""

import codecs
import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastrec.errors import DataError

LONGEST_ROW = 1 << 20  # Arrow's block: a row must fit in one


class Piece(NamedTuple):
    content: bytes
    lines_before: int


def _count_lines(content: bytes) -> int:
    end = ord("\n" if b"\n" in content else "\r")
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == end))


def _as_utf8(blocks: Iterator[bytes], source: str, encoding: str | None) -> Iterator[Piece]:
    block, lines = next(blocks, b""), 0
    encoding = encoding or json.detect_encoding(block)
    try:
        b"\0\0\0\0".decode(encoding)  # refuses codecs that are not for text, too
        decoder, is_first = codecs.getincrementaldecoder(encoding)(), True
        while block:
            if not (encoding == "utf-8" and block.isascii() and not decoder.getstate()[0]):
                block = decoder.decode(block).removeprefix("\ufeff" * is_first).encode()
            yield Piece(block, lines)
            lines += _count_lines(block)
            block, is_first = next(blocks, b""), False
        decoder.decode(b"", True)
    except LookupError:
        raise DataError(f"there is no text encoding named {encoding!r}") from None
    except UnicodeError as error:
        line = lines + _count_lines(block[: getattr(error, "start", 0)]) + 1
        raise DataError(
            f"{source}, line {line}: the text is not {encoding}; "
            "name its encoding with --encoding (encoding=), such as cp1252"
        ) from None


def _end_of_rows(content: bytes) -> int:
    """The position after the last line end outside quotes, or failing that after the last one."""
    end = b"\n" if b"\n" in content else b"\r"
    last = cut = content.rfind(end, 0, len(content) - (end == b"\r")) + 1
    if b'"' in content:
        quotes = int(np.count_nonzero(np.frombuffer(content, np.uint8, cut) == ord('"')))
        while quotes % 2 and cut > max(last - LONGEST_ROW, 0):
            quote = content.rfind(b'"', 0, cut)
            cut, after = content.rfind(end, 0, quote) + 1, cut
            quotes -= content.count(b'"', cut, after)
        return last if quotes % 2 or len(content) - cut > LONGEST_ROW else cut
    return last


def pieces(blocks: Iterator[bytes], source: str, encoding: str | None) -> Iterator[Piece]:
    """At least one piece. The text is UTF-8 unless `encoding` or a byte-order mark says not."""
    held = Piece(b"", 0)
    for block, lines in _as_utf8(blocks, source, encoding):
        cut = _end_of_rows(held.content)
        if len(held.content) - cut > LONGEST_ROW:
            raise DataError(f"{source}, line {lines + 1}: the row is past the limit of 1 MB")
        if cut:
            yield Piece(held.content[:cut], held.lines_before)
            rest = held.content[cut:]
            carried = _count_lines(rest) if b"\n" in rest or b"\n" not in block else 0
            held = Piece(rest + block, lines - carried)
        else:
            held = Piece(held.content + block, held.lines_before)
    yield held
