"""Grouping and sorting of numbered image files."""

from framecast.media.files import File
from framecast.media.numbering import find_image_sequences
from hypothesis import given
from hypothesis import strategies as st


@given(
    st.lists(st.integers(0, 10**6), min_size=2, unique=True),
    st.sampled_from(
        ["{}.png", "{:05d}.JPG", "frame ({}).png", "image-{:03d}_64x64.png", "take2.{}.v3.bmp", "box{}.png"]
    ),
)
def test_images_sort_by_number(numbers, pattern):
    files = [File(f"d/{pattern.format(number)}", 1, None, pattern.format(number)) for number in numbers]
    [images] = find_image_sequences(files).values()
    assert [(image.number, image.file.path) for image in images] == [
        (number, pattern.format(number)) for number in sorted(numbers)
    ]


def test_an_earlier_number_distinguishes_sequences():
    names = [f"cam{camera}_{number}.png" for camera in range(5) for number in range(2)]
    assert list(find_image_sequences(File(name, 1, None, name) for name in names)) == [
        f"cam{camera}_#" for camera in range(5)
    ]
