"""An append-only file of encoded video packets, which can be truncated after any packet."""

import struct
from collections.abc import Iterator
from typing import IO

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal

_HEADER = struct.Struct("<q?2I")  # pts, whether it is a key frame, and the sizes of the data and the alpha
_ALPHA_SIDE_DATA = "matroska_block_additional"  # VP9 encodes alpha as a second bitstream


def append_packet(file: IO[bytes], packet: av.Packet) -> None:
    alpha = bytes(packet.get_sidedata(_ALPHA_SIDE_DATA))
    file.writelines([_HEADER.pack(packet.pts, packet.is_keyframe, packet.size, len(alpha)), bytes(packet), alpha])


def read_packets(file: IO[bytes]) -> Iterator[av.Packet]:
    """All packets, from the start of `file`."""
    file.seek(0)
    while header := file.read(_HEADER.size):
        pts, is_keyframe, data_size, alpha_size = _HEADER.unpack(header)
        packet = av.Packet(data_size)
        packet.update(file.read(data_size))
        packet.pts, packet.dts, packet.is_keyframe = pts, pts, is_keyframe
        if alpha_size:
            alpha = PacketSideData(packet_sidedata_type_from_literal(_ALPHA_SIDE_DATA), alpha_size)  # pyright: ignore
            alpha.update(file.read(alpha_size))
            packet.set_sidedata(alpha)
        yield packet
