import os
import shutil
from pathlib import Path

import pytest
from framecast.core.network_defaults import apply_network_defaults
from hypothesis import settings

apply_network_defaults()
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "GLOO_SOCKET_IFNAME": "lo"}
os.environ.setdefault("DS_ACCELERATOR", "cpu")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # threads only slow down models this small
os.environ.setdefault("GOMP_SPINCOUNT", "0")  # a subprocess's idle threads would spin on the other tests' cores
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_EXPERIMENT_NAME", "RAY_ADDRESS"):
    os.environ.pop(name, None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# These files start whole commands, and take minutes. They run first, so that both test processes finish together, and
# so that they do not share the cores with the idle Ray of the `cluster` fixture.
LONGEST_FILES = [
    *("test_isolated", "test_recovery", "test_readme", "test_pipeline", "test_preprocess_command"),
    *("test_custom_network", "test_gpu_path", "test_sweep", "test_export", "test_private_ray"),
]


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(scope="session")
def sample_data():
    directory = Path(os.environ.get("FRAMECAST_SHARED", "")) / "data"
    if "FRAMECAST_SHARED" not in os.environ or not directory.is_dir():
        pytest.skip("FRAMECAST_SHARED does not name a directory with the real sample files in data/")
    return directory.resolve()


@pytest.fixture(autouse=True)
def disable_timed_checkpoints(monkeypatch):
    """What a failed prediction leaves on disk must not depend on the machine's speed."""
    monkeypatch.setattr("framecast.predict.resumable_output.CHECKPOINT_INTERVAL_SECONDS", float("inf"))


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def store(directory, tmp_path):
    """Preprocess `directory`. Scene cuts are off, since numbered test frames differ as much as different shots."""
    from footage import run_preprocess

    return lambda out="out", **settings: run_preprocess(
        "videos", directory, tmp_path / out, scene_cuts=False, **settings
    )


@pytest.fixture
def page():
    """A Chromium page with name resolution disabled."""
    from helpers import OFFLINE
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=OFFLINE, chromium_sandbox=os.getuid() != 0
        ).new_page()


@pytest.fixture(scope="session")
def cluster():
    from framecast.pipeline.cluster.start import open_ray_cluster

    with open_ray_cluster(cpus=2):
        yield


@pytest.fixture(scope="session")
def smoke_shards(cluster, tmp_path_factory):
    from framecast.pipeline.recipes.recipe import load_recipe
    from helpers import build_shards

    return build_shards(load_recipe("smoke").data, tmp_path_factory.mktemp("smoke") / "shards")


@pytest.fixture(scope="session")
def process_group():
    """Lets the real DeepSpeed loop run inside the test process."""
    import torch.distributed as dist

    os.environ["LOCAL_RANK"] = "0"
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.fixture
def s3(monkeypatch, tmp_path):
    """A bucket on a local S3 server."""
    from helpers import find_free_port
    from moto.server import ThreadedMotoServer
    from upath import UPath

    server = ThreadedMotoServer("127.0.0.1", port := find_free_port(), verbose=False)
    server.start()
    values = {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "DEFAULT_REGION": "us-east-1"}
    for name, value in (values | {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    bucket = UPath(f"s3://bucket-{port}/data", skip_instance_cache=True, use_listings_cache=False)
    bucket.fs.mkdir(f"bucket-{port}")
    yield bucket
    type(bucket.fs).clear_instance_cache()  # a cached client keeps this server's address
    server.stop()
