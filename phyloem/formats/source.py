"""Reading an input file within the size limits, and quoting or validating its text."""

import io
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from phyloem.errors import PhyloemError

MAX_SEQUENCES = 1_000_000
MAX_CELLS = 2_000_000_000
MAX_ALIGNMENT_BYTES = 2_500_000_000
MAX_OTHER_BYTES = 500_000_000
_CHUNK_SIZE = 1 << 20
# Content over this fraction of its size limit is decompressed twice, first to measure it without holding it in memory.
_MAX_BUFFERED_FRACTION = 1 / 32
# A few accented names are too little text to tell one 8-bit code page from another.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]


def get_source_name(path: str | os.PathLike[str]) -> str:
    """Return the name of `path` for messages."""
    return "standard input" if path == "-" else os.fspath(path)


def read_bytes(path: str | os.PathLike[str], max_bytes: int) -> bytes:
    """Return a file's decompressed content. "-" is standard input."""
    with open_decompressed(path, max_bytes) as stream:
        return stream.read()


def read_text(path: str | os.PathLike[str], max_bytes: int) -> str:
    """Return a file's decompressed and decoded content. "-" is standard input."""
    return decode_text(read_bytes(path, max_bytes))


def decode_text(content: bytes) -> str:
    """Decode a whole file."""
    return _decode_stream(io.BytesIO(content), content).read()


def read_text_chunks(path: str | os.PathLike[str], max_bytes: int | None = None) -> Iterator[str]:
    """Yield the text of `open_text` in chunks that end at line ends."""
    with open_text(path, max_bytes) as text:
        while chunk := text.read(_CHUNK_SIZE):
            yield chunk + text.readline()


@contextmanager
def open_text(path: str | os.PathLike[str], max_bytes: int | None = None) -> Iterator[IO[str]]:
    """Yield the text of `read_text` as a stream. The first megabyte determines the encoding."""
    with open_decompressed(path, max_bytes) as stream:
        buffered = io.BufferedReader(stream, _CHUNK_SIZE)  # type: ignore[type-var]
        sample = buffered.peek()
        if len(sample) == _CHUNK_SIZE:
            sample = sample.rstrip(bytes(range(128, 256)))  # a UTF-8 character may be incomplete
        yield _decode_stream(buffered, sample)


def _decode_stream(stream: IO[bytes], sample: bytes) -> IO[str]:
    """Decode `stream` in the encoding of `sample`, with universal newlines and no byte-order mark.

    Invalid bytes become U+FFFD, which the readers accept in a comment and reject in a name.
    """
    from charset_normalizer import from_bytes

    # These options disable the scoring as natural language, which sequences and Newick are not. Only validity counts.
    match = from_bytes(
        sample, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    return io.TextIOWrapper(stream, match.encoding if match and match.encoding != "utf_8" else "utf_8_sig", "replace")


@contextmanager
def open_decompressed(path: str | os.PathLike[str], max_bytes: int | None = None) -> Iterator[IO[bytes]]:
    """Yield a file's content. With `max_bytes`, its size is checked before the caller reads any of it."""
    from xopen import xopen

    source_name, is_compressed = get_source_name(path), False
    try:
        with _open_seekable(path, max_bytes or MAX_ALIGNMENT_BYTES) as file:
            _check_size(file.seek(0, os.SEEK_END), max_bytes, source_name)
            file.seek(0)
            stream: IO[bytes] = xopen(file, "rb", threads=0)
            if (is_compressed := stream is not file) and max_bytes:
                buffer = _measure_content(stream, max_bytes, source_name)
                file.seek(0)
                stream = buffer or xopen(file, "rb", threads=0)
            with stream:
                yield stream
    except (PhyloemError, MemoryError):
        raise
    except Exception as error:  # each decompressor has its own exception classes
        if is_compressed:
            raise PhyloemError(f"{source_name} is a corrupt or truncated compressed file. Copy it again.") from error
        reason = getattr(error, "strerror", None) or error
        raise PhyloemError(f"Cannot read {source_name}: {reason}. Check the path.") from error


def _measure_content(stream: IO[bytes], max_bytes: int, source_name: str) -> IO[bytes] | None:
    """Check that `stream` is within `max_bytes`. Return its content, or None if that is too large to buffer."""
    size, buffer, max_buffered_bytes = 0, io.BytesIO(), max_bytes * _MAX_BUFFERED_FRACTION
    with stream:
        while block := stream.read(_CHUNK_SIZE):
            _check_size(size := size + len(block), max_bytes, source_name)
            if size <= max_buffered_bytes:
                buffer.write(block)
    buffer.seek(0)
    return buffer if size <= max_buffered_bytes else None


@contextmanager
def _open_seekable(path: str | os.PathLike[str], max_bytes: int) -> Iterator[IO[bytes]]:
    """Yield a stream without a file name, so that xopen detects compression from the content, not the extension."""
    if path == "-":
        yield _buffer_pipe(sys.stdin.buffer, max_bytes, get_source_name(path))
        return
    with Path(path).open("rb") as named_file, open(named_file.fileno(), "rb", closefd=False) as file:
        yield file if Path(path).is_file() else _buffer_pipe(file, max_bytes, get_source_name(path))


def _buffer_pipe(pipe: IO[bytes], max_bytes: int, source_name: str) -> IO[bytes]:
    buffer = io.BytesIO()
    while block := pipe.read(_CHUNK_SIZE):
        _check_size(buffer.tell() + len(block), max_bytes, source_name)
        buffer.write(block)
    return buffer


def _check_size(size: int, max_bytes: int | None, source_name: str) -> None:
    if max_bytes and size > max_bytes:
        raise PhyloemError(f"{source_name} is too large: the limit is {max_bytes:,} bytes of text. Split it.")


def check_names(names: list[str] | tuple[str, ...], kind: str, source_name: str) -> None:
    """Raise on a name that is empty, duplicate or not valid text. `kind` is "sequence" or "tip"."""
    if len(names) > MAX_SEQUENCES:
        raise PhyloemError(f"{source_name} has too many {kind}s: the limit is {MAX_SEQUENCES:,}. Take a subset.")
    first_numbers: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if not name:
            raise PhyloemError(f"{source_name}: {kind} {number} has no name. Give every {kind} a name.")
        if "\ufffd" in name:
            raise PhyloemError(f"{source_name}: the name {name!r} is not valid UTF-8. Save the file as UTF-8.")
        if not name.isprintable() and re.search(r"[\x00-\x08\n-\x1f]", name):
            raise PhyloemError(f"{source_name}: the name {name!r} holds a control character. Remove it.")
        if first_numbers.setdefault(name, number) != number:
            raise PhyloemError(
                f"{source_name}: {kind}s {first_numbers[name]} and {number} are both called {name!r}. "
                "Rename or remove the duplicate."
            )


def format_excerpt(text: str) -> str:
    """Return the start of `text`, quoted for a message."""
    text = " ".join(text[:400].split())
    return repr(text if len(text) <= 50 else text[:47] + "...")
