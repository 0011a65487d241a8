"""A file that lacks its last frames is refused, and is not read as a shorter video."""

import av
import numpy as np
import pytest
import tifffile
from footage import read_frames, write_video
from framecast.core.errors import UserError
from framecast.media.discovery import find_clips
from framecast.media.files import File
from framecast.media.reader import Reader
from framecast.media.truncation import find_truncation
from helpers import generate_noise
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from upath import UPath

FRAMES = generate_noise(20, 32, 32, 3)
CODECS = {"v.mp4": "mpeg4", "v.mkv": "mpeg4", "v.avi": "mpeg4", "v.flv": "flv", "v.wmv": "wmv2", "v.ogv": "libvpx"}


def write_input(path):
    if path.name in CODECS:
        write_video(path, FRAMES, CODECS[path.name], **({"movflags": "faststart"} if path.suffix == ".mp4" else {}))
    elif path.suffix == ".npy":
        np.save(path, FRAMES)
    elif path.suffix == ".tif":
        for frame in FRAMES:
            tifffile.imwrite(path, frame, append=True, metadata=None)
    else:
        first, *rest = map(Image.fromarray, FRAMES)
        first.save(path, save_all=True, append_images=rest, duration=40)
    return path


@pytest.mark.parametrize("name", [*CODECS, "v.gif", "v.png", "v.webp", "v.npy", "v.tif"])
def test_a_truncated_file_is_refused_before_any_frame_is_read(directory, name):
    path = write_input(directory / name)
    assert len(read_frames(path)[1]) == 20
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5])
    with pytest.raises(UserError, match=f"{name}: it is cut off"):
        Reader(find_clips(str(path))[0], name)


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.avi"])
def test_one_missing_frame_is_detected_and_allow_truncated_reads_the_rest(directory, name):
    path = write_input(directory / name)
    with av.open(path) as container:
        last_offset = max(packet.pos for packet in container.demux() if packet.size)
    path.write_bytes(path.read_bytes()[:last_offset])
    with pytest.raises(UserError, match=r"cut off.*--anyway"):
        read_frames(path)
    reader, frames = read_frames(path, allow_truncated=True)
    assert len(frames) == 19 and "cut off" in reader.notes[-1]


def test_an_unfinished_download_that_ends_in_zeros_is_refused(directory):
    path = write_video(directory / "v.mp4", FRAMES, movflags="faststart")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(UserError, match=r"cut off: its last \d+ frames cannot be decoded"):
        read_frames(path)


def test_a_live_recording_with_no_stated_size_is_not_truncated(directory):
    assert len(read_frames(write_video(directory / "v.mkv", FRAMES, live="1"))[1]) == 20


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([b"RIFF", b"OggS", b"GIF8", b"\x1aE\xdf\xa3\x18S\x80g", b"0&\xb2u"]), st.binary(max_size=12))
def test_any_header_is_parsed_without_error(directory, magic, rest):
    size = (directory / "v").write_bytes(magic + rest)
    assert (find_truncation(File("v", size, UPath(directory), "v")) or "it is cut off").startswith("it is cut off")
