"""Seals, by which a file that was written here, and not edited since, is known again.

A seal is a checksum of the content and of a `label` for its kind, so that simulated runs never pass for imported ones.
Where a format can end in a comment, the seal stands there, and travels with every copy. CSV has no such room, and its
content cannot tell a simulated or imported row from one that a user has typed. So each file also has its seal in the
last digits of its time of modification, which any edit resets. Where those are lost, the file counts as the user's.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

_MARKUP = "<!-- chainrisk {} -->\n"
_COMMENTS = dict.fromkeys((".html", ".htm", ".xml", ".svg", ".md"), _MARKUP) | {".xlsx": "chainrisk {}"}
_TICK_NS = 100  # The finest time that Windows keeps.
_TICKS = 1_000_000  # The time moves back by under 0.1 s, and another file matches once in so many.


def with_comment(content: bytes, ending: str, label: str) -> bytes:
    """Return the content with its seal in a comment at the end, if the format has room for one."""
    if ending not in _COMMENTS:
        return content
    if ending == ".xlsx":  # A zip archive ends in the length of its comment.
        content = content[:-2] + len(_comment(b"", ending, label)).to_bytes(2, "little")
    return content + _comment(content, ending, label)


def stamp(file: Path, label: str) -> None:
    """Put the seal in the file's time of modification."""
    status = file.stat()
    now = status.st_mtime_ns // _TICK_NS
    sealed = now - (now - _ticks(file, label)) % _TICKS
    with suppress(OSError):  # Some network drives let nobody set a time.
        os.utime(file, ns=(status.st_atime_ns, sealed * _TICK_NS))


def is_sealed(file: Path, ending: str, label: str) -> bool:
    if ending not in _COMMENTS:
        return file.stat().st_mtime_ns // _TICK_NS % _TICKS == _ticks(file, label)
    content = file.read_bytes()
    body = content[: -len(_comment(b"", ending, label))]
    return content.endswith(_comment(body, ending, label))


def _comment(body: bytes, ending: str, label: str) -> bytes:
    return _COMMENTS[ending].format(hashlib.sha256(label.encode() + body).hexdigest()).encode()


def _ticks(file: Path, label: str) -> int:
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, lambda: hashlib.sha256(label.encode()))
    return int.from_bytes(digest.digest()) % _TICKS
