"""Each benchmark's frames, and their normalisation in the NPVP authors' checkpoints and scores."""

from typing import NamedTuple

from .frames import FrameShape


class Benchmark(NamedTuple):
    frame: FrameShape
    mean: tuple[float, ...]
    std: tuple[float, ...]


BENCHMARKS = {
    "smmnist": Benchmark(FrameShape(64, 64, 1), (0.0,), (1.0,)),
    "kth": Benchmark(FrameShape(64, 64, 1), (0.6013795,), (2.7570653,)),
    "bair": Benchmark(FrameShape(64, 64, 3), (0.61749697, 0.6050092, 0.52180636), (2.1824553, 2.1553133, 1.9115673)),
    "kitti": Benchmark(FrameShape(128, 128, 3), (0.44812047, 0.47147775, 0.4677183), (1.5147436, 1.5871466, 1.5925455)),
    "cityscapes": Benchmark(
        FrameShape(128, 128, 3), (0.31604213, 0.35114038, 0.3104223), (1.2172801, 1.3219808, 1.2082524)
    ),
}
