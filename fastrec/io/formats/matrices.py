"""Reads SciPy's .npz and Matrix Market files, checking the sizes that they claim first."""

import io
import math
import re
import zipfile
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
from numpy.lib import format as npy

from fastrec.errors import DataError
from fastrec.io.in_memory import table_of
from fastrec.io.table import Table

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

MARKET = b"%%MatrixMarket"
_SHORTEST_ENTRY = len("1 1\n")
_RESAVE = "write it with scipy.sparse.save_npz(path, scipy.sparse.csr_array(matrix))"


def is_npz(content: bytes) -> bool:
    """Whether a zip archive holds NumPy's arrays alone."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return all(name.endswith(".npy") for name in archive.namelist())


def _check_arrays(archive: zipfile.ZipFile, source: str) -> None:
    """NumPy reserves the memory that an array's header asks for before it reads the array."""
    for member in archive.infolist():
        with archive.open(member) as stream:
            is_first_version = npy.read_magic(stream) == (1, 0)
            read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, _, dtype = read(stream)
        if dtype.hasobject:
            raise DataError(f"{source} holds pickled objects, which are never loaded; {_RESAVE}")
        if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
            raise DataError(f"{source} is damaged: {member.filename} is shorter than it claims")


def _check_layout(archive: zipfile.ZipFile, source: str) -> None:
    """The other layouts can make a small file expand to any size."""
    if "format.npy" not in archive.namelist():
        raise DataError(f"{source} holds NumPy arrays, but no sparse matrix; {_RESAVE}")
    with archive.open("format.npy") as stream:
        layout = npy.read_array(stream, allow_pickle=False).astype(str).item()
    if layout not in ("csr", "csc", "coo"):
        raise DataError(f"{source} is not in the CSR, CSC or COO layout; {_RESAVE}")


def parse_npz(content: bytes, source: str, most_bytes: int) -> Table:
    """What `scipy.sparse.save_npz` wrote, if it unpacks to at most `most_bytes`."""
    import scipy.sparse

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > most_bytes:
                raise DataError(
                    f"{source} unpacks to more than {most_bytes / 2**30:g} GiB; "
                    "load it with scipy.sparse.load_npz, and pass the matrix"
                )
            _check_arrays(archive, source)
            _check_layout(archive, source)
        return _table(scipy.sparse.load_npz(io.BytesIO(content)), source)
    except DataError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError, MemoryError) as error:
        raise DataError(f"cannot read {source} as a sparse matrix: {error}") from None


def _check_numbers(content: bytes, source: str) -> None:
    """SciPy reads 4,5 as 4, and crashes at a zero byte."""
    comments = re.match(rb"(?:\s*+%[^\n\0]*+)*+", content)
    start = comments.end() if comments else 0
    if stray := content[start:].translate(None, b"0123456789 \t\r\n+-.eEnNaA")[:1]:
        line = content.count(b"\n", 0, content.index(stray, start)) + 1
        raise DataError(f"{source}, line {line}: {chr(stray[0])!r} is no part of a number")


def parse_market(content: bytes, source: str) -> Table:
    """A Matrix Market file. As in SciPy, its row 1 is row 0."""
    import scipy.io

    _check_numbers(content, source)
    try:
        _, _, entries, layout, field, _ = scipy.io.mminfo(io.BytesIO(content))
        if layout != "coordinate":
            raise DataError(
                f"{source} is a dense matrix, in which a 0 may or may not be a rating; "
                "write it with scipy.io.mmwrite(path, scipy.sparse.coo_array(matrix))"
            )
        if not 0 <= entries <= len(content) // _SHORTEST_ENTRY:
            raise DataError(f"{source} is damaged: it lacks the {entries:,} entries that it lists")
        table = _table(scipy.io.mmread(io.BytesIO(content + b"\n"), spmatrix=False), source)
    except DataError:
        raise
    except (ValueError, OverflowError) as error:
        raise DataError(f"cannot read {source} as a Matrix Market file: {error}") from None
    if field == "pattern":  # the file has no values, and SciPy makes up 1s
        return replace(table, columns=table.columns[:2], names=table.names and table.names[:2])
    return table


def _table(matrix: "sparray | spmatrix", source: str) -> Table:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise DataError(f"{source} must hold real numbers in rows and columns")
    table = table_of(matrix)
    columns = [pa.chunked_array([column]) for column in table.columns]
    return replace(table, columns=columns, source=source, matrix=matrix)
