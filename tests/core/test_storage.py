"""Atomic writes, and errors that name the location."""

import pytest
from framecast.core.storage import resolve_location, write_atomically, write_bytes
from helpers import find_free_port, get_user_environment, run_framecast


@pytest.mark.slow
def test_a_mistyped_bucket_is_named_and_not_created(s3):
    mistyped = s3.with_segments("s3://buckte/run/file")
    with pytest.raises(OSError, match=r"Cannot write s3://buckte/run/file: .*bucket does not exist"):
        write_bytes(mistyped, b"content")
    assert not s3.fs.exists("buckte")


@pytest.mark.slow
def test_an_unreachable_store_is_named_in_the_error():
    env = get_user_environment() | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{find_free_port()}", "AWS_MAX_ATTEMPTS": "1"}
    env |= {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    assert "Cannot read s3://bucket/run" in run_framecast("run", "smoke", "--out", "s3://bucket/run", env=env, status=2)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), write_atomically(resolve_location(str(tmp_path / "file"))) as path:
        path.write_text("half")
        _ = 1 / 0
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
