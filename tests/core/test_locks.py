"""Locks on local and remote outputs."""

import signal
import time
from itertools import count

import pytest
from filelock import FileLock, Timeout
from framecast.core import locks
from framecast.core.errors import UserError
from framecast.core.storage import LOCK, resolve_location


@pytest.mark.slow
def test_a_remote_lock_excludes_a_second_writer(s3, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.5)
    with (
        locks.lock_directory(s3),
        pytest.raises(UserError, match="Another framecast command"),
        locks.lock_directory(s3),
    ):
        pytest.fail("two writers")
    assert (s3 / LOCK).read_bytes() == b""


@pytest.mark.slow
def test_an_expired_lease_is_acquired_and_its_loss_interrupts_the_holder(s3, monkeypatch, request):
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # as in a shell's background job
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.5)
    (s3 / LOCK).write_bytes(b"killed 7")
    with pytest.raises(UserError, match="Another framecast command"), locks.lock_directory(s3):
        for _ in range(100):  # until the heartbeat thread sees the other holder
            (s3 / LOCK).write_bytes(b"successor 1")
            time.sleep(0.1)
    assert (s3 / LOCK).read_bytes() == b"successor 1"


@pytest.mark.slow
def test_a_heartbeat_during_a_read_raises_locked_error(s3, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.1)
    call, heartbeats = s3.fs._call_s3, count()

    async def send_heartbeat_before_each_read(method, *args, **request):
        if method == "get_object":
            await call("put_object", Bucket=request["Bucket"], Key=request["Key"], Body=b"rival %d" % next(heartbeats))
        return await call(method, *args, **request)

    (s3 / LOCK).write_bytes(b"rival")
    monkeypatch.setattr((s3 / LOCK).fs, "_call_s3", send_heartbeat_before_each_read)
    with pytest.raises(UserError, match="Another framecast command"), locks.lock_directory(s3):
        pytest.fail("two writers")


def test_a_reserved_output_excludes_a_second_writer(tmp_path):
    location = resolve_location(str(tmp_path / "out.npy"))
    with locks.reserve_output(location), pytest.raises(locks.LockedError), locks.reserve_output(location):
        pytest.fail("two writers")


def test_a_reserved_output_leaves_no_lock_file(tmp_path):
    with locks.reserve_output(resolve_location(str(tmp_path / "out.npy"))):
        assert [path.name for path in tmp_path.iterdir()] == [".out.npy.lock"]
    assert not list(tmp_path.iterdir())


def test_a_local_directory_lock_is_reentrant_and_leaves_its_marker(tmp_path):
    directory = resolve_location(str(tmp_path / "run"))
    with locks.lock_directory(directory), locks.lock_directory(directory):
        pass
    assert [path.name for path in directory.iterdir()] == [LOCK]


def test_a_local_directory_lock_excludes_another_holder_until_it_is_released(tmp_path):
    directory, other_lock = resolve_location(str(tmp_path)), FileLock(tmp_path / LOCK, blocking=False)
    with other_lock, pytest.raises(locks.LockedError), locks.lock_directory(directory):
        pytest.fail("two writers")
    with locks.lock_directory(directory), pytest.raises(Timeout):
        other_lock.acquire()
    with other_lock:
        assert other_lock.is_locked
