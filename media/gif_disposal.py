"""GIF's "restore to background" disposal as browsers apply it: the frame's rectangle becomes transparent.

FFmpeg fills it with the opaque background colour, unless that frame declares a transparent index.
"""

from contextlib import suppress

_EXTENSION, _GRAPHIC_CONTROL, _IMAGE = 0x21, 0xF9, 0x2C
_CONTROL_MASK, _OPAQUE_RESTORE = 0b11101, 0b01000  # disposal method 2, with the transparency flag clear
_TRANSPARENT_RESTORE_BLOCK = b"\x21\xf9\x04\x09\0\0\0\0"
_EMPTY_IMAGE_DATA = b"\x80" + bytes(6) + b"\x02\x01\x2c\0"  # a two-colour palette; LZW's clear and end codes


def build_clearing_packet(packet: bytes) -> bytes | None:
    """If `packet`'s frame is affected, an empty frame to decode after it, which disposes of the same rectangle."""
    offset = control_flags = 0
    with suppress(IndexError):  # the decoder reports a truncated packet
        if packet.startswith(b"GIF8"):
            offset = 13 + (6 << (packet[10] & 7) if packet[10] & 0x80 else 0)  # past the global palette
        while packet[offset] == _EXTENSION:
            control_flags = packet[offset + 3] if packet[offset + 1] == _GRAPHIC_CONTROL else control_flags
            offset += 2
            while packet[offset]:
                offset += 1 + packet[offset]
            offset += 1
        if packet[offset] == _IMAGE and control_flags & _CONTROL_MASK == _OPAQUE_RESTORE:
            return _TRANSPARENT_RESTORE_BLOCK + packet[offset : offset + 9] + _EMPTY_IMAGE_DATA
    return None
