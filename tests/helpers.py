import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from framecast.core.frames import FrameShape
from framecast.core.shard_writer import ShardWriter
from framecast.core.shards import SPLITS, Manifest, Sample, Split
from framecast.core.storage import resolve_location, write_json
from framecast.evaluate.evaluation import Evaluation
from framecast.evaluate.metric_suite import MetricSuite
from framecast.models.families import build_network
from framecast.models.serialization import serialize_network
from framecast.models.spec import ClipSpec
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.predict.video import predict_video
from framecast.preprocess.build import ShardDirectory
from framecast.train.job import Job
from framecast.train.masks import build_clip_spec
from PIL import Image

FRAMECAST = str(Path(sys.executable).with_name("framecast"))
OFFLINE = ["--disable-background-networking", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]  # Chromium
ROOT = Path(__file__).parents[1]
TINY_WARP = (
    "model={width: 2, matcher_width: 8, refiner_levels: [2, 1, 0], refiner_widths: [8, 8, 8], "
    "refiner_depths: [1, 1, 1], sampler_width: 16}"
)


def run_framecast(*arguments, status=0, prefix=(), env=None, **options):
    """Run the installed command. Returns its stdout and stderr."""
    command = [*prefix, FRAMECAST, *map(str, arguments)]
    process = subprocess.run(
        command, capture_output=True, text=True, timeout=900, env=env or get_user_environment(), **options
    )
    assert process.returncode == status, process.stdout + process.stderr
    assert "Traceback" not in process.stdout + process.stderr
    return process.stdout + process.stderr


def get_user_environment():
    """Without the variables that conftest.py sets, so that the product must set them itself."""
    test_prefixes = ("RAY_", "MLFLOW_", "GLOO_", "NCCL_", "DS_", "LOCAL_RANK", "OMP_")
    return {name: value for name, value in os.environ.items() if not name.startswith(test_prefixes)}


def build_shards(source, out):
    directory = ShardDirectory(source, resolve_location(str(out)))
    if not directory.manifest:
        directory.build(lambda _: None)
    return directory.out


def write_segments(out, segments, times=None, max_bytes=10**8, jpeg_quality=None):
    """Shards that hold the same segments of frames in every split."""
    out, splits = resolve_location(str(out)), {}
    for split in SPLITS:
        with ShardWriter(out, split, max_bytes, jpeg_quality) as writer:
            for index, frames in enumerate(segments):
                writer.write(Sample(f"video{index}", 0, times or list(range(len(frames))), 1.0, False), frames)
        splits[split] = Split(shards=writer.shards, samples=len(segments), frames=sum(map(len, segments)))
    frame = FrameShape(*segments[0].shape[1:]) if len({frames.shape[1:] for frames in segments}) == 1 else None
    manifest = Manifest(settings={}, frame=frame, flips="none", splits=splits, skipped=[], damaged=[], notes=[])
    write_json(out / "manifest.json", manifest.model_dump(mode="json"))
    return out


def extract_crops(frames, crops):
    return [
        frames[frame_index, top : top + height, left : left + width] for frame_index, top, left, height, width in crops
    ]


def generate_noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def generate_pan(length, height, width, channels):
    """A smooth texture that moves left by a pixel a frame."""
    texture = cv2.resize(generate_noise(height // 4, (width + length) // 4, 3), (width + length, height), None, 0, 0, 2)
    return np.stack([texture[:, time : time + width, :channels] for time in range(length)])


def save_images(directory, frames, first=0):
    directory.mkdir(parents=True)
    for number, frame in enumerate(frames, first):
        Image.fromarray(frame.squeeze()).save(directory / f"{number}.png")
    return directory


def read_images(directory):
    paths = sorted(directory.iterdir(), key=lambda path: (len(path.name), path.name))  # numeric order, if unpadded
    return np.stack([np.atleast_3d(Image.open(path)) for path in paths])


def write_video(path, frames, rate, ticks=None):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate, options={"bf": "0"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        for tick, pixels in zip(ticks or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def read_video(path):
    with av.open(path) as container:
        frames = list(container.decode(video=0))
        pixels = np.stack([frame.to_ndarray(format="rgb24") for frame in frames])
        return pixels, [frame.time for frame in frames], container.streams.video[0].average_rate


def run_predict(model, video, out, **options):
    """In float32, as `load` is. The command's own default depends on the machine."""
    predict_video(video, out, model=model, **{"precision": "float32"} | options)
    return out


def run_evaluation(model, clips, settings, pool=None):
    return Evaluation(model, clips, settings).run(MetricSuite(settings), lambda _: None, pool)


def build_tiny_network(*overrides, stage="stochastic"):
    torch.manual_seed(0)
    settings = load_recipe("smoke", ["model.initial_log_variance=0", *overrides]).model
    network = build_network(settings, ClipSpec(FrameShape(32, 32, 1), 10, 5))
    # Fresh weights barely react to the input or the time, which would hide differences.
    network.predictor.coordinates.mlp[-1].weight.data *= 50
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_var.fill_(0.1)
    network.set_stage(stage)
    return network.eval()


def build_perturbed_network(recipe, *overrides, channels=1):
    """An untrained network of any family, in its last stage, perturbed so that every weight affects the output."""
    torch.manual_seed(0)
    recipe = load_recipe(recipe, overrides)
    clip = build_clip_spec(
        recipe.model, FrameShape(32, 32, channels), recipe.train.mask_tasks, recipe.train.clip_length
    )
    network = build_network(recipe.model, clip)
    for value in network.parameters():
        value.data += 0.02 * torch.randn_like(value)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_var.fill_(0.1)
    network.set_stage(recipe.model.stages[-1].name)
    return network.eval()


def build_tiny_warp(*overrides, recipe="demo-warp", channels=3):
    """With perturbed weights. `recipe="general"` gives a deterministic one."""
    return build_perturbed_network(recipe, TINY_WARP, *overrides, channels=channels)


def save_model(network, directory, **origin):
    directory.mkdir(parents=True)
    for name, content in serialize_network(network, origin).items():
        (directory / name).write_bytes(content)
    return directory


def build_smoke_job(shards, directory, *overrides, recipe="smoke"):
    recipe, directory = load_recipe(recipe, ["train.precision=float32", *overrides]), resolve_location(str(directory))
    return Job(
        recipe.seed, recipe.model, recipe.train, recipe.evaluate, shards, directory / "checkpoints", directory / "model"
    )


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
