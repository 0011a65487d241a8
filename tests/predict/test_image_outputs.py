"""PNG directories and GIFs: file names, alpha, colour profiles and timing."""

from fractions import Fraction

import av
import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.media.gif_writer import GifWriter
from framecast.media.writer import WriterCheckpoint
from framecast.predict import predict_video
from helpers import generate_noise, generate_pan, write_video
from PIL import Image, ImageCms, ImageSequence

FRAMES = generate_pan(6, 32, 32, 3)


def save_frames(directory, names, **options):
    directory.mkdir()
    for name, frame in zip(names, FRAMES, strict=False):
        Image.fromarray(frame).save(directory / name, **options)
    return directory


def read_frames(directory):
    return {path.name: np.asarray(Image.open(path)) for path in sorted(directory.iterdir())}


@pytest.mark.parametrize("first_number", [0, 1, 1_700_000_000_000])
def test_fill_uses_the_file_numbers_and_keeps_the_names(tmp_path, first_number):
    names = [f"frame_{first_number + index:04}.png" for index in range(6)]
    Image.fromarray(generate_noise(32, 32, 3)).save(save_frames(tmp_path / "in", names) / names[2])
    predict_video(tmp_path / "in", tmp_path / "out", fill=str(first_number + 2))
    output = read_frames(tmp_path / "out")
    assert list(output) == names and np.abs(output.pop(names[2]) - FRAMES[2].astype(int)).mean() < 5
    assert np.array_equal(list(output.values()), np.delete(FRAMES, 2, 0))


@pytest.mark.parametrize(
    ("names", "missing_name"),
    [
        (["a08.png", "a09.png", "a11.png", "a12.png"], "a10.png"),
        ([f"r_20200601-{time}.png" for time in ("1150", "1155", "1205", "1210")], "r_20200601-1200.png"),
    ],
)
def test_a_filled_hole_is_named_like_its_neighbours(tmp_path, names, missing_name):
    predict_video(save_frames(tmp_path / "in", names), tmp_path / "out", fill="holes")
    assert list(read_frames(tmp_path / "out")) == sorted([*names, missing_name])


@pytest.mark.parametrize(("fill", "message"), [("0", "frame 0 is before the start"), ("5", "frame 5 is past the end")])
def test_fill_rejects_numbers_that_no_file_has(tmp_path, fill, message):
    directory = save_frames(tmp_path / "in", [f"{number}.png" for number in range(1, 5)])
    with pytest.raises(UserError, match=f"{message}.*has frames 1 to 4"):
        predict_video(directory, tmp_path / "out", fill=fill)


def test_an_icc_profile_is_kept_in_pngs_and_reported_otherwise(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    directory = save_frames(tmp_path / "in", ["0.jpg", "1.jpg"], icc_profile=profile)
    assert predict_video(directory, tmp_path / "out", rate=2).notes == []
    assert Image.open(tmp_path / "out/000001.png").info["icc_profile"] == profile
    assert predict_video(directory, tmp_path / "out.mp4", rate=2).notes == ["Left out of the output: ICC profile."]


def test_lost_timestamps_are_reported(tmp_path):
    video = write_video(tmp_path / "in.mp4", FRAMES[:4], 10, [0, 1, 2, 4])
    assert "stores no timestamps" in predict_video(video, tmp_path / "out.npy", rate=2).notes[0]


def test_padding_is_reported(tmp_path):
    np.save(tmp_path / "odd.npy", FRAMES[:2, :31])
    assert "32x31 is padded to 32x32" in predict_video(tmp_path / "odd.npy", tmp_path / "out.mp4", rate=2).notes[0]


def write_gif(path, frames, rate):
    with path.open("wb") as file:
        writer = GifWriter(file, Fraction(rate), Fraction(1), 0, WriterCheckpoint())
        for index, frame in enumerate(frames):
            writer.write(index, frame.view)
        writer.end(len(frames))
    return path


@pytest.mark.parametrize("channel_count", [3, 4])
def test_gif_frames_with_few_colours_are_exact_in_two_decoders(tmp_path, channel_count):
    palette = np.concatenate([generate_noise(255, 3), np.full((255, 1), 255, np.uint8)], 1)
    frames = palette[generate_noise(24, 24) % 255][None].repeat(5, 0)
    frames[1, 4:9, 6:20] = frames[2, 10:] = frames[3] = 0  # transparent regions after an opaque frame
    frames[4] = frames[3]
    path = write_gif(tmp_path / "out.gif", frames[..., :channel_count], 30)
    with av.open(path) as container, Image.open(path) as gif:
        ffmpeg_frames = [frame.to_ndarray(format="rgba") for frame in container.decode(video=0)]
        pillow_frames = [np.asarray(frame.convert("RGBA")) for frame in ImageSequence.Iterator(gif)]
        assert [frame.info["duration"] for frame in ImageSequence.Iterator(gif)] == [30, 40, 30, 30, 40]
    for decoded in map(np.stack, (ffmpeg_frames, pillow_frames)):
        assert np.array_equal((decoded * (decoded[..., 3:] > 0))[..., :channel_count], frames[..., :channel_count])


@pytest.mark.parametrize("loop_options", [{}, {"loop": 3}])
def test_a_gif_keeps_its_alpha_and_loop_count(tmp_path, loop_options):
    frames = np.zeros((3, 32, 32, 4), np.uint8)
    for index, frame in enumerate(frames):
        frame[8:24, 4 + 2 * index : 20 + 2 * index] = (0, 200, 0, 255)
    first, *others = map(Image.fromarray, frames)
    first.save(tmp_path / "in.gif", save_all=True, append_images=others, duration=100, disposal=2, **loop_options)
    assert predict_video(tmp_path / "in.gif", tmp_path / "out.gif", rate=2).notes == []
    with Image.open(tmp_path / "out.gif") as gif:
        assert gif.info.get("loop") == loop_options.get("loop")
        output = np.stack([frame.convert("RGBA") for frame in ImageSequence.Iterator(gif)])
    assert np.array_equal(output[::2] * (output[::2, ..., 3:] > 0), frames)
    assert output[1, 10:22, 7:19, 3].all() and not output[1, :6, :, 3].any()
