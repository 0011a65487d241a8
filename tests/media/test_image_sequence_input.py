"""Directories of images: their names, their order, and frames that differ in format."""

from datetime import datetime, timedelta
from fractions import Fraction

import av
import imagecodecs
import numpy as np
import pytest
from footage import read_frames, write_image
from framecast.core.errors import UserError
from framecast.media.discovery import find_clips, find_footage
from framecast.media.files import File
from framecast.media.frame_sources import ImageSequence
from framecast.media.numbering import find_image_sequences
from helpers import generate_noise
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps


def build_sequence(names):
    [(name, images)] = find_image_sequences(File(name, 1, None, name) for name in names).items()
    return ImageSequence(name, images, 25)


def list_numbers(names):
    return [image.number for image in build_sequence(names).images]


@given(
    st.lists(st.integers(0, 1200), min_size=3, max_size=6, unique=True).map(sorted),
    st.sampled_from(["{}.png", "frame_{:04d}.JPG", "cam1_{:05d}_64x64.png", "img_t{:03d}_z001.tif"]),
)
def test_a_missing_image_gets_a_name_with_the_same_pattern(numbers, template):
    first, missing, *rest = numbers
    sequence = build_sequence(template.format(number) for number in (first, *rest))
    assert sequence.first_number == first
    assert sequence.get_image_name(missing - first) == template.format(missing)
    assert sequence.get_image_name(rest[-1] + 1 - first) == template.format(rest[-1] + 1)


@pytest.mark.parametrize(
    ("template", "start", "step_minutes"),
    [
        ("radar_%y%j%H%M.png", datetime(2015, 5, 15, 15, 57), 1),
        ("radar_%y%j%H%M.png", datetime(2015, 12, 31, 23, 45), 5),
        ("s%Y%j%H%M%S.png", datetime(2020, 6, 1, 11, 40), 10),
        ("rw_10000-%y%m%d%H%M.png", datetime(2020, 6, 1, 11, 45), 5),
        ("scan_%H%M.png", datetime(2020, 6, 1, 15, 57), 1),
        ("A%Y%j.png", datetime(2020, 12, 29), 1440),
        ("100%%_%Y-%m-%dT%H-%M.png", datetime(2020, 6, 1, 11, 50), 5),
    ],
)
def test_dates_count_across_a_rollover(template, start, step_minutes):
    names = [(start + timedelta(minutes=step_minutes * index)).strftime(template) for index in range(8)]
    sequence = build_sequence(names[:5] + names[6:7])
    assert [image.number for image in sequence.images] == [0, 1, 2, 3, 4, 6]
    assert [sequence.get_image_name(index) for index in range(8)] == names


@pytest.mark.parametrize("numbers", [range(0, 20, 2), range(1001, 1009), range(55, 105), [0, 1, 2, 100, 101]])
def test_a_counter_is_not_read_as_a_time_of_day(numbers):
    assert list_numbers(f"{number:04}.png" for number in numbers) == list(numbers)


def test_irregular_scans_keep_their_times_and_jitter_is_removed(directory):
    for name in ("120003", "121001", "122004", "122504", "123004", "124002", "125001"):
        write_image(directory / f"20200601_{name}.png", generate_noise(8, 8, 3))
    reader, frames = read_frames(directory)
    assert [frame.time for frame in frames] == pytest.approx([0, 1, 2, 2.5, 3, 4, 5], abs=0.01)
    assert [frame.time for frame in frames][:3] == [0, 1, 2] and not reader.clock.has_constant_rate


@pytest.mark.parametrize("template", ["img_t{:03}_z{:03}.tif", "xy01t{}c{}.png", "2020060112{:02}_z{}.png"])
def test_time_follows_the_time_index_and_not_the_slice(template):
    names = [template.format(time, depth) for time in range(6) for depth in range(3)]
    sequences = find_image_sequences(File(name, 1, None, name) for name in names).values()
    assert [[image.file.name for image in images] for images in sequences] == [names[depth::3] for depth in range(3)]


def test_an_unlabelled_last_number_still_counts_frames():
    names = [f"t{take}_{number:04}.png" for take in (1, 2) for number in range(3)]
    assert list(find_image_sequences(File(name, 1, None, name) for name in names)) == ["t1_#", "t2_#"]


def test_a_huge_gap_is_refused_with_both_file_names(directory):
    for number in (0, 1, 2, 9000000, 9000001):
        write_image(directory / f"{number}.png", generate_noise(8, 8, 3))
    with pytest.raises(UserError, match=r"gap of 8,999,997 images between 2\.png and 9000000\.png"):
        read_frames(directory)


@pytest.mark.parametrize("names", [("a.png", "b.png"), ("before.png", "after.png"), ("a7.png", "b3.png")])
def test_two_unnumbered_images_are_a_clip(directory, names):
    images = generate_noise(2, 8, 8, 3)
    for name, image in zip(names, images, strict=True):
        write_image(directory / name, image)
    reader, frames = read_frames(directory)
    assert np.array_equal([frame.pixels() for frame in frames], images)
    assert reader.notes == [f"{names[0]} is read as the first frame, and {names[1]} as the second"]


def test_three_unnumbered_images_are_refused_with_advice(directory):
    for name in "abc":
        write_image(directory / f"{name}.png", generate_noise(8, 8, 3))
    with pytest.raises(UserError, match="number them in order of time"):
        find_footage(str(directory))


def test_alpha_in_a_later_image_is_kept(directory):
    images = generate_noise(3, 8, 8, 4)
    images[:2, ..., 3] = 255
    for index, image in enumerate(images):
        Image.fromarray(image if index == 2 else image[..., :3]).save(directory / f"{index}.png")
    reader, frames = read_frames(directory)
    assert reader.video_format.frame.channels == 4 and np.array_equal([frame.pixels() for frame in frames], images)


def test_colour_and_16_bits_in_later_images_are_kept(directory):
    grey, colour, colour_16_bit = (
        generate_noise(8, 8, 1),
        generate_noise(8, 8, 3),
        generate_noise(8, 8, 3).astype(np.uint16) * 199,
    )
    for index, image in enumerate((grey, colour, colour_16_bit)):
        write_image(directory / f"{index}.png", image)
    reader, frames = read_frames(directory, to_array=True)
    expected = [grey.repeat(3, 2) * np.uint16(257), colour * np.uint16(257), colour_16_bit]
    assert not reader.video_format.grey and np.array_equal([frame.pixels() for frame in frames], expected)


def test_colours_under_transparent_pixels_are_not_read_as_picture(directory):
    for index in range(2):
        Image.new("RGBA", (8, 8), (255, 100, 0, 0)).save(directory / f"{index}.png")
    assert not next(find_clips(str(directory))[0].decode()).pixels()[0].any()


@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation_applies_to_images_with_alpha(directory, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    for index in range(2):
        Image.fromarray(generate_noise(6, 8, 4)).save(directory / f"{index}.png", exif=exif)
    assert np.array_equal(
        read_frames(directory)[1][0].pixels(), ImageOps.exif_transpose(Image.open(directory / "0.png"))
    )


def test_exr_keeps_its_values_in_an_array_and_is_srgb_in_a_picture(directory):
    linear = np.zeros((8, 8, 3), np.float16)
    linear[:4] = 40, 0.18, 0.001
    for number in (1001, 1002):
        (directory / f"shot.{number}.exr").write_bytes(imagecodecs.exr_encode(linear))
    assert np.array_equal([frame.pixels() for frame in read_frames(directory, to_array=True)[1]], [linear] * 2)
    assert read_frames(directory)[1][1].pixels()[0, 0].tolist() == [255, 118, 3]


def test_dpx_keeps_its_depth_and_a_damaged_file_is_named(directory):
    images = generate_noise(3, 8, 8, 3).astype(np.uint16) * 199
    for index, image in enumerate(images):
        encoder = av.CodecContext.create("dpx", "w")
        encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 8, 8, "rgb48le", Fraction(1)
        content = bytes(encoder.encode(av.VideoFrame.from_ndarray(image, "rgb48le"))[0])
        (directory / f"shot.{index}.dpx").write_bytes(content[:-99] if index == 1 else content)
    reader, frames = read_frames(directory)
    assert np.array_equal([frame.pixels() for frame in frames], images[::2]) and "shot.1.dpx is dam" in reader.notes[0]
