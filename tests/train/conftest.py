"""Fixtures for the tests of the training loop."""

import pytest
from helpers import build_smoke_job, generate_pan, write_segments
from safetensors.torch import load_file
from training_runs import run_training


@pytest.fixture(scope="session")
def pan_shards(tmp_path_factory):
    """Shards that fit the smoke recipe. Unlike `smoke_shards`, they are written without starting Ray."""
    return write_segments(tmp_path_factory.mktemp("pan") / "shards", [generate_pan(24, 32, 32, 1)])


@pytest.fixture(scope="session")
def uninterrupted_weights(process_group, pan_shards, tmp_path_factory):
    job = build_smoke_job(pan_shards, tmp_path_factory.mktemp("uninterrupted"))
    run_training(job)
    return load_file(job.model_directory / "model.safetensors")
