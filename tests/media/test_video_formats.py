"""Frame rates, pixel formats and animated images, as the reader sees them."""

from fractions import Fraction

import av
import numpy as np
import pytest
from footage import build_numbered_frame, decode_frame_numbers, read_frames, write_video
from framecast.core.errors import UserError
from framecast.media.discovery import find_clips
from framecast.media.gif_disposal import build_clearing_packet
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image


@pytest.mark.parametrize(("name", "codec"), [("v.h264", "libx264"), ("v.hevc", "libx265")])
@pytest.mark.parametrize("rate", [Fraction(60), Fraction(24000, 1001)])
def test_a_raw_stream_has_the_rate_that_it_states(directory, name, codec, rate):
    reader, frames = read_frames(write_video(directory / name, 5, codec, rate=rate))
    assert reader.clock[:3] == (rate, True, 5) and [frame.time for frame in frames] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("pixel_format", ["uyvy422", "yuyv422", "yuv422p"])
@pytest.mark.parametrize(
    ("matrix", "colour_range", "yuv"), [(5, 1, (128, 78, 66)), (1, 2, (152, 62, 51)), (2, 0, (146, 70, 60))]
)
def test_packed_yuv_follows_its_colour_tags(directory, pixel_format, matrix, colour_range, yuv):
    """Each triple is RGB (30,200,30): in BT.601, in full-range BT.709, and in untagged HD."""
    y, u, v = yuv
    with av.open(directory / "v.mkv", "w", container_options={"allow_raw_vfw": "1"}) as container:
        stream = container.add_stream("rawvideo", 25, width=1280, height=8, pix_fmt=pixel_format)
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, colour_range
        frame = av.VideoFrame(1280, 8, pixel_format)
        patterns = {"uyvy422": [[u, y, v, y]], "yuyv422": [[y, u, y, v]], "yuv422p": [[y], [u], [v]]}[pixel_format]
        for plane, pattern in zip(frame.planes, patterns, strict=True):
            plane.update(np.resize(np.uint8(pattern), plane.buffer_size))
        container.mux(stream.encode(frame))
    reader, [decoded] = read_frames(directory / "v.mkv")
    assert np.abs(decoded.pixels() - np.array([30, 200, 30])).max() <= 2
    assert reader.video_format.colour[:2] == (1 if matrix == 2 else matrix, colour_range or 1)


@pytest.mark.parametrize(("matrix", "name"), [(8, "YCgCo"), (10, "BT.2020-CL"), (14, "ICtCp")])
def test_an_unsupported_matrix_is_named_with_the_file(directory, matrix, name):
    write_video(directory / "v.mp4", 2, prepare=lambda stream: setattr(stream.codec_context, "colorspace", matrix))
    with pytest.raises(UserError, match=rf"v\.mp4: its colour matrix is {name},"):
        read_frames(directory / "v.mp4")


def test_anamorphic_frames_keep_their_stored_size(directory):
    def set_aspect(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(8, 9)

    reader, frames = read_frames(write_video(directory / "v.mp4", 2, prepare=set_aspect))
    assert (reader.video_format.pixel_aspect, reader.transform_description) == (Fraction(8, 9), "")
    assert frames[0].pixels().shape == (64, 64, 3) and frames[0].native
    resized, _ = read_frames(directory / "v.mp4", size=(32, 32))
    assert (
        resized.video_format.pixel_aspect == 1
        and "cropped from 64x64 to its centre 64x57" in resized.transform_description
    )


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_animated_images_are_videos_with_alpha_if_any_frame_has_it(directory, name, has_alpha):
    images = np.stack(
        [np.dstack([build_numbered_frame(number), np.full((64, 64), 255, np.uint8)]) for number in range(1, 5)]
    )
    images[2:, :8] *= not has_alpha
    first, *rest = (Image.fromarray(image if has_alpha else image[..., :3]) for image in images)
    options = {"a.gif": {"disposal": 2}, "a.webp": {"lossless": True}}.get(name, {})
    first.save(directory / name, save_all=True, append_images=rest, duration=100, **options)
    reader, frames = read_frames(directory / name)
    pixels = np.stack([frame.pixels() for frame in frames])
    assert reader.clock[:3] == (10, True, 4) and decode_frame_numbers(pixels) == [1, 2, 3, 4]
    assert np.array_equal(pixels[..., 3:], images[..., 3 : 3 + has_alpha])


def test_a_numbered_animation_is_not_an_image_sequence(directory):
    first, second = (Image.fromarray(build_numbered_frame(number)) for number in range(2))
    first.save(directory / "take1.png", save_all=True, append_images=[second])
    assert len(list(find_clips(str(directory))[0].decode())) == 2


@given(
    st.lists(st.sampled_from([b"GIF89a", b"\x21\xf9\x04\x08\0\0\0\0", b"\x21", b"\x2c", b"\0"]) | st.binary(max_size=9))
)
def test_any_gif_packet_is_parsed_without_error(parts):
    packet = b"".join(parts)
    assert build_clearing_packet(packet) is None or b"\x21\xf9" in packet
