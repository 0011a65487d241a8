"""Delivery of MLflow records during outages and rejections."""

import pytest
from framecast.core.events import Metrics
from framecast.core.storage import resolve_location
from framecast.tracking import outbox
from framecast.tracking.tracker import Tracker
from helpers import build_tiny_network, save_model, wait_until


def test_records_persist_in_order_across_an_outage_and_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "RETRY_SECONDS", 0.01)
    directory, received, warnings, is_available = resolve_location(str(tmp_path)), [], [], False

    def send(record):
        if not is_available:
            raise ConnectionError
        received.append(record["n"])

    first = outbox.Outbox(directory, send, warnings.append)
    for index in range(12):
        first.post([{"n": index}])
    assert not first.close() and len(warnings) == 1
    second = outbox.Outbox(directory, send, warnings.append)
    second.post([{"n": 12}])
    wait_until(lambda: second.failure_count)
    is_available = True
    assert second.close() and received == list(range(13)) and not list(tmp_path.iterdir())


def test_records_are_sent_while_the_run_directory_is_not_writable(tmp_path):
    received, warnings = [], []
    record_outbox = outbox.Outbox(resolve_location(str(tmp_path)), received.append, warnings.append)
    (tmp_path / outbox.DIRECTORY).write_text("a file at the outbox directory's path")
    for index in range(3):
        record_outbox.post([{"n": index}])
    assert record_outbox.close() and received == [{"n": index} for index in range(3)] and len(warnings) == 1


@pytest.mark.slow
def test_a_rejected_record_does_not_block_later_records(tmp_path):
    from mlflow import MlflowClient

    messages = []
    save_model(build_tiny_network(), tmp_path / "model", steps={"only": 1})
    with Tracker(resolve_location(str(tmp_path)), "mine", {}, messages.append) as tracker:
        tracker.record_events([Metrics(None, 0, {"../no?": 1}), Metrics(None, 0, {"fine": 2})])
        tracker.register_model()
    client = MlflowClient(*[f"sqlite:///{tmp_path}/mlflow.db"] * 2)
    [version] = client.search_model_versions("name = 'mine'")
    assert client.get_run(version.run_id).data.metrics == {"fine": 2} and "rejected a record" in messages[0]
    [unsent_file] = (tmp_path / outbox.DIRECTORY).iterdir()
    assert "../no?" in unsent_file.read_text() and "fine" not in unsent_file.read_text()
