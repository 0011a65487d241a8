"""The `videos` source: ordinary files, unusual names and directory layouts."""

import os

import av
import numpy as np
import pytest
from av.video.reformatter import Interpolation
from footage import ALL_TRAIN, build_numbered_frame, decode_frame_numbers, run_preprocess, write_image, write_video
from framecast.core.clips import Clips, Position
from helpers import generate_noise
from PIL import Image

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]
ACCURATE_CONVERSION = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT

# Frame count, display width and height, and anticlockwise quarter turns from the stored orientation.
REAL_VIDEOS = {
    "av1_video.mkv": (125, 640, 360, 0),
    "big_buck_bunny_432_433.webm": (24, 1280, 720, 0),
    "h264_10bits.mp4": (30, 200, 200, 0),
    "h265_video.mp4": (10, 128, 128, 0),
    "nasa_13013.mp4": (390, 480, 270, 0),
    "nasa_13013_rotated.mp4": (17, 270, 480, 1),
    "nasa_13013_vfr.mp4": (50, 480, 270, 0),
    "pigs_in_a_polka.gif": (30, 314, 273, 0),
    "sideways movie.mov": (25, 480, 640, -1),
    "testsrc2_odd_height_and_width_vp9.mp4": (25, 321, 241, 0),
    "weird_aspect.small.mpg": (36, 501, 288, 0),
}


@pytest.mark.parametrize("name", REAL_VIDEOS)
def test_real_videos_keep_their_count_order_and_orientation(sample_data, tmp_path, name):
    count, width, height, turns = REAL_VIDEOS[name]
    stored = run_preprocess("videos", sample_data / "videos" / name, tmp_path, size="native", **ALL_TRAIN)
    frames = stored.frames(name)
    assert frames.shape == (count, height, width, 3) and not stored.skipped
    assert bool(stored.damaged) == (name == "weird_aspect.small.mpg")
    with av.open(sample_data / "videos" / name) as file:
        decoded = list(file.decode(file.streams.best("video")))
    assert stored.times(name) == pytest.approx([frame.time - decoded[0].time for frame in decoded], abs=1e-6)
    for stored_frame, reference_frame in zip(frames, decoded, strict=True):
        pixels = reference_frame.reformat(format="rgb24", interpolation=ACCURATE_CONVERSION).to_ndarray()
        if name.endswith(".gif"):  # its transparent pixels are read as black
            pixels = pixels * (reference_frame.to_ndarray(format="rgba")[..., 3:] > 0)
        expected = Image.fromarray(np.rot90(pixels, turns)).resize((width, height))
        assert np.abs(stored_frame.astype(int) - expected).mean() < (2 if "aspect" in name else 1e-9)


def test_colour_conversion_has_no_bias(directory, store):
    frames = np.broadcast_to(generate_noise(40, 1, 1, 3) // 2 + 64, (40, 16, 16, 3)).copy()
    write_video(directory / "v.mp4", frames, options={"qp": "0"})
    assert abs((store(size="native", **ALL_TRAIN).frames("v.mp4").astype(int) - frames).mean()) < 0.3


def test_unusual_names_and_layouts_are_read(directory, store):
    videos = ["trip.v2 (1).MOV", "a/clip.mp4", "b/clip.mp4", "été/naïve [1] *.mkv", "c::d.avi", "raw.h264", "cam.ts"]
    for first_number, name in enumerate(videos):
        write_video(
            directory / f"new{os.path.splitext(name)[1].lower()}",
            [build_numbered_frame(first_number + n) for n in range(12)],
        )
        os.renames(next(directory.glob("new.*")), directory / name)
    for number in range(1, 13):
        write_image(
            directory / f"shots/{number}.PNG",
            build_numbered_frame(number)[..., 0] if number == 4 else build_numbered_frame(number),
        )
        if number != 7:
            write_image(directory / f"holed/frame_{number:03d}.jpg", build_numbered_frame(number))
    for ignored_name in (".DS_Store", "a/._clip.mp4", "Thumbs.db", "notes.txt", "shots/._3.PNG"):
        (directory / ignored_name).write_text("stray")
    write_image(directory / "a/clip.jpg", build_numbered_frame(0))
    (directory / "loop").symlink_to(directory)

    stored = store(**ALL_TRAIN)
    assert set(stored.samples) == {*videos, "shots", "holed"} and list(stored.skipped) == ["a/clip.jpg"]
    for first_number, name in enumerate(videos):
        assert decode_frame_numbers(stored.frames(name)) == list(range(first_number, first_number + 12)), name
        assert stored.times(name) == pytest.approx(np.arange(12) / 25), name
    assert decode_frame_numbers(stored.frames("shots")) == list(range(1, 13))
    assert decode_frame_numbers(stored.frames("holed")) == [1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12]
    assert stored.list_segments("holed") == [("train", 0, 6), ("train", 7, 5)]
    assert stored.damaged == {"holed": "image 7 is missing"}


def test_an_undecodable_name_is_escaped(directory, store):
    write_video(directory / "new.mp4", 3).rename(directory / os.fsdecode(b"caf\xe9\x1b.mp4"))
    assert list(store().samples) == [r"caf\udce9\x1b.mp4"]


@pytest.mark.parametrize(("degrees", "mirrored"), [(90, False), (180, False), (-90, False), (0, True), (90, True)])
def test_rotation_is_applied(directory, store, degrees, mirrored):
    picture = np.zeros((32, 64, 3), np.uint8)
    picture[:16, :16] = 255
    write_video(
        directory / "v.mp4", [picture] * 2, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored)
    )
    expected = np.rot90(picture, degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.abs(store(size="native").frames("v.mp4")[0].astype(int) - expected).mean() < 2


def test_a_photos_exif_rotation_is_applied(directory, store):
    exif = Image.Exif()
    exif[0x0112] = 6  # displayed rotated clockwise
    for number in range(2):
        Image.fromarray(np.rot90(build_numbered_frame(number + 5))).save(directory / f"{number}.jpg", exif=exif)
    assert decode_frame_numbers(store().frames("#")) == [5, 6]


def test_wide_pixels_are_made_square_before_the_crop(directory, store):
    def set_pixel_aspect(stream):
        stream.codec_context.sample_aspect_ratio = 2

    picture = np.zeros((64, 64, 3), np.uint8)
    picture[16:48, 24:40] = 255  # a square when displayed
    write_video(directory / "v.mp4", [picture] * 2, prepare=set_pixel_aspect)
    rows, columns = np.nonzero(store(size=32, color="gray").frames("v.mp4")[0, ..., 0] > 128)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (8, 23, 8, 23)


def test_a_variable_frame_rate_keeps_its_timestamps(directory, store):
    write_video(directory / "v.mp4", 6, ticks=[0, 2, 4, 5, 11, 13])
    stored = store()
    assert stored.times("v.mp4") == pytest.approx([0, 0.08, 0.16, 0.2, 0.44, 0.52]) and not stored.damaged
    assert Clips(stored.directory, "train").read(Position(0, 1), 5).times_T.tolist() == [0, 1, 1.5, 4.5, 5.5]


def test_matroska_millisecond_timestamps_become_integer_times(directory, store):
    write_video(directory / "a.mkv", 60, rate=30)
    assert Clips(store().directory, "train").read(Position(0, 1), 50).times_T.tolist() == list(range(50))


def test_fps_drops_frames_and_never_duplicates_them(directory, store):
    write_video(directory / "v.mkv", 21)
    assert decode_frame_numbers(store("slow", fps=5).frames("v.mkv")) == [0, 5, 10, 15, 20]
    assert decode_frame_numbers(store("fast", fps=60).frames("v.mkv")) == list(range(21))


def test_common_array_layouts_are_read_and_invalid_ones_are_skipped(directory, store):
    frames = np.stack([build_numbered_frame(number) for number in range(5)])
    valid_arrays = {
        "plain": frames,
        "grey": frames[..., 0],
        "channels-first": frames.transpose(0, 3, 1, 2),
        "batch": frames[None],
        "fortran": np.asfortranarray(frames),
    }
    invalid_arrays = {"signed": frames / 128 - 1, "photo": frames[0], "objects": np.array([{}, {}])}
    for name, array in (valid_arrays | invalid_arrays).items():
        np.save(directory / name, array)
    (directory / "cut.npy").write_bytes((directory / "plain.npy").read_bytes()[:-9])
    stored = store(**ALL_TRAIN)
    assert all(np.array_equal(stored.frames(f"{name}.npy"), frames) for name in valid_arrays)
    assert (
        set(stored.skipped) == {f"{name}.npy" for name in invalid_arrays}
        and "most are 8-bit" in stored.skipped["signed.npy"]
    )
    assert np.array_equal(stored.frames("cut.npy"), frames[:4]) and "cut off" in stored.damaged["cut.npy"]
