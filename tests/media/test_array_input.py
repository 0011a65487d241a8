"""Reading multi-page TIFFs and NumPy arrays."""

import io

import cv2
import numpy as np
import pytest
import tifffile
from framecast.core.errors import UserError
from framecast.media.discovery import ReadOptions, find_footage
from framecast.media.stacks import Stack
from helpers import generate_noise
from hypothesis import given
from hypothesis import strategies as st


def generate_field(*shape, low=-30, high=60, seed=0):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def read_sources(path, axes=None):
    return {
        source.name: np.stack([item.pixels()[0] for item in source.decode()])
        for source in find_footage(str(path), ReadOptions(axes))
    }


def test_tiffs_with_floats_bands_or_pages_keep_their_values(directory):
    frames = generate_field(12, 20, 24, 5)
    (directory / "scans").mkdir()
    with tifffile.TiffWriter(directory / "appended.tif") as appended:
        for number, frame in enumerate(frames):
            bands = frame.transpose(2, 0, 1)
            tifffile.imwrite(
                directory / f"scans/{number}.tif", bands, photometric="minisblack", planarconfig="separate"
            )
            appended.write(frame[..., 0])
    for name in ("cell1", "cell2"):
        tifffile.imwrite(directory / f"{name}.tif", frames[..., 0], compression="lzw")
    tifffile.imwrite(directory / "stained.tif", frames.transpose(0, 3, 1, 2), imagej=True, metadata={"axes": "TCYX"})
    cv2.imwritemulti(str(directory / "grey.tif"), list(generate_noise(12, 20, 24)))
    actual = read_sources(directory)
    expected = dict.fromkeys(["appended.tif", "cell1.tif", "cell2.tif"], frames[..., :1])
    expected |= {"scans": frames, "stained.tif": frames, "grey.tif": generate_noise(12, 20, 24)[..., None]}
    assert actual.keys() == expected.keys() and all(np.array_equal(actual[name], expected[name]) for name in actual)


def test_an_array_holds_many_clips_and_an_ambiguous_shape_requires_axes(directory):
    clips = generate_noise(6, 12, 3, 20, 24)
    np.save(directory / "NTCHW.npy", clips)
    np.savez_compressed(directory / "both.npz", rain=clips, times=np.arange(12))
    np.save(directory / "TNHW.npy", clips[:, :, 0].swapaxes(0, 1))
    for name, axes, channels in (("NTCHW.npy", None, 3), ("both.npz", None, 3), ("TNHW.npy", "TNHW", 1)):
        assert np.array_equal(
            [*read_sources(directory / name, axes).values()], np.moveaxis(clips[:, :, :channels], 2, 4)
        )
    with pytest.raises(UserError, match=r"\[12, 6, 20, 24\].*name its axes"):
        read_sources(directory / "TNHW.npy")


@given(st.permutations("NTHWC"), st.booleans(), st.sampled_from(["<f4", ">u2", "i8"]))
def test_any_order_of_axes_gives_the_same_frames(axes, is_fortran, dtype):
    clips = np.arange(2 * 3 * 4 * 5 * 2).reshape(2, 3, 4, 5, 2).astype(dtype)
    np.save(file := io.BytesIO(), clips.transpose([*map("NTHWC".index, axes)]).copy("F" if is_fortran else "C"))
    file.seek(0)
    stack = Stack(file, "".join(axes))
    assert np.array_equal([[*stack.iterate_frames(clip)] for clip in range(stack.clip_count)], clips)
    assert stack.count_frames_within(1, len(file.getvalue())) == 3
