"""Which failures of a RayJob's entry point are left for KubeRay to retry."""

import signal

import pytest
from framecast.core.locks import reserve_output
from framecast.core.storage import resolve_location
from framecast.pipeline.cli import main
from framecast.pipeline.cli.ray_job import is_permanent_failure
from helpers import generate_noise, save_images


@pytest.fixture
def run_command(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    handlers = {signal_number: signal.getsignal(signal_number) for signal_number in (signal.SIGTERM, signal.SIGHUP)}

    def run_main(command):
        monkeypatch.setattr("sys.argv", ["framecast", *command.split()])
        with pytest.raises(SystemExit) as caught:
            main()
        assert caught.value.code == 2
        return caught.value

    yield run_main
    for signal_number, handler in handlers.items():
        signal.signal(signal_number, handler)


@pytest.mark.parametrize(
    "command", ["run smoek --out run", "run smoke --out run train.wrokers=2", "run smoke --uot run"]
)
def test_a_usage_error_is_permanent(run_command, command):
    assert is_permanent_failure(run_command(command))


def test_a_storage_error_is_not_permanent(run_command, tmp_path):
    (tmp_path / "file").touch()
    assert not is_permanent_failure(run_command("run smoke --out file/run"))


def test_a_held_lock_is_not_permanent(run_command, tmp_path, capfd):
    save_images(tmp_path / "in", generate_noise(4, 32, 32, 3))
    with reserve_output(resolve_location("out.npy")):
        assert not is_permanent_failure(run_command("predict in --rate 2 --out out.npy"))
    assert "Another framecast command" in capfd.readouterr().err
