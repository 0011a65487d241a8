"""Detecting a truncated file from its container's structure. FFmpeg reports many such files as simply shorter."""

from .files import File

TRUNCATED = "it is cut off"  # the prefix of every damage message about missing final frames
_HEAD_BYTES, _TAIL_BYTES = 2**12, 2**16  # an Ogg page is shorter than the tail
_EBML_MAGIC, _MATROSKA_SEGMENT = bytes.fromhex("1a45dfa3"), bytes.fromhex("18538067")
_ASF_MAGIC, _ASF_FILE_PROPERTIES = bytes.fromhex("3026b275"), bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_UNKNOWN_RIFF_SIZE = 2**32 - 1
_OGG_END_OF_STREAM = 4


def find_truncation(file: File) -> str | None:
    """A message if the file is shorter than its header states, or lacks its format's end marker."""
    with file.open() as stream:
        head = stream.read(_HEAD_BYTES)
        if (stated_size := _parse_stated_size(head)) > file.size:
            return f"{TRUNCATED}: its header states {stated_size:,} bytes, and it has {file.size:,}"
        if not head.startswith((b"GIF8", b"\x89PNG", b"OggS")):
            return None
        stream.seek(max(0, file.size - _TAIL_BYTES))
        return None if _has_end_marker(head, stream.read()) else f"{TRUNCATED}: its end marker is missing"


def _parse_stated_size(head: bytes) -> int:
    """In bytes, or 0 if the header states none, as in a live recording."""
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == _UNKNOWN_RIFF_SIZE else 8 + size
    if head.startswith(_ASF_MAGIC):
        return int.from_bytes(head.partition(_ASF_FILE_PROPERTIES)[2][24:32], "little")
    if head.startswith(_EBML_MAGIC) and (segment := head.partition(_MATROSKA_SEGMENT)[2]):
        length = 9 - segment[0].bit_length()  # of a variable-size integer, in which all ones mean unknown
        mask = 2 ** (7 * length) - 1
        size = int.from_bytes(segment[:length]) & mask
        return 0 if size == mask else len(head) - len(segment) + length + size
    return 0


def _has_end_marker(head: bytes, tail: bytes) -> bool:
    if head.startswith(b"GIF8"):
        return tail.rstrip(b"\0\r\n ").endswith(b"\0;")
    if head.startswith(b"OggS"):
        return bool(int.from_bytes(tail.rpartition(b"OggS\0")[2][:1]) & _OGG_END_OF_STREAM)
    return b"IEND" in tail
