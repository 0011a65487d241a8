"""A grey video with over 10 bits is measured data, as 16-bit images and arrays are."""

import av
import numpy as np
import pytest
from footage import ALL_TRAIN, read_frames
from framecast.media.discovery import find_clips
from framecast.media.images import FrameTransform

VALUES_THW = np.random.default_rng(0).integers(1000, 4000, (4, 16, 18)).astype(np.uint16)


def write_grey_video(path, values_THW, source_format, stored_format=None, codec="ffv1", rotation=0):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, width=18, height=16, pix_fmt=stored_format or source_format)
        if rotation:
            stream.set_display_rotation(rotation)
        for values_HW in values_THW:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(values_HW, source_format)))
        container.mux(stream.encode())
    return path


def read_for_preprocessing(path):
    [source] = find_clips(str(path))
    return np.concatenate([chunk.pixels_THWC for chunk in source.read(FrameTransform(None, 3))])


@pytest.mark.slow
def test_shards_keep_the_values_of_a_16_bit_grey_video(cluster, directory, store):
    write_grey_video(directory / "v.mkv", VALUES_THW, "gray16le")
    stored = store(size="native", **ALL_TRAIN)
    assert stored.frames("v.mkv").dtype == np.uint16
    assert np.array_equal(stored.frames("v.mkv"), VALUES_THW[..., None])
    assert stored.manifest.range == ((VALUES_THW.min(), VALUES_THW.max()),)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "scale"),
    [("v.mkv", "ffv1", "gray16le", 1), ("v.mov", "png", "gray16be", 1), ("v.mkv", "ffv1", "gray12le", 16)],
)
def test_grey_video_is_decoded_without_loss(directory, name, codec, pixel_format, scale):
    frames = read_for_preprocessing(write_grey_video(directory / name, VALUES_THW, pixel_format, codec=codec))
    assert frames.dtype == np.uint16 and np.array_equal(frames, scale * VALUES_THW[..., None])


def test_float_video_keeps_its_values(directory):
    values_THW = VALUES_THW / np.float32(7) - 300
    path = write_grey_video(directory / "v.mov", values_THW, "grayf32le", codec="exr")
    assert np.array_equal(read_for_preprocessing(path), values_THW[..., None])


def test_rotation_applies_to_measured_values(directory):
    path = write_grey_video(directory / "v.mov", VALUES_THW, "gray16be", codec="png", rotation=90)
    assert np.array_equal(read_for_preprocessing(path)[..., 0], np.rot90(VALUES_THW, axes=(1, 2)))


def test_predict_reads_the_same_values_as_preprocess(directory):
    reader, frames = read_frames(write_grey_video(directory / "v.mkv", VALUES_THW, "gray16le"))
    assert reader.is_measured and reader.range == ((VALUES_THW.min(), VALUES_THW.max()),)
    assert np.array_equal([frame.pixels() for frame in frames], VALUES_THW[..., None])


@pytest.mark.parametrize("pixel_format", ["yuv420p10le", "gray10le"])
def test_10_bit_video_stays_a_picture(directory, pixel_format):
    path = write_grey_video(directory / "v.mkv", VALUES_THW, "gray16le", pixel_format)
    frames = read_for_preprocessing(path)
    assert (frames.dtype, frames.shape) == (np.uint8, (4, 16, 18, 3))
    assert not read_frames(path)[0].is_measured
