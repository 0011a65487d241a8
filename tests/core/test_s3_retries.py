"""AWS_MAX_ATTEMPTS is the total number of attempts at a request."""

import pickle
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from framecast.core.s3 import RetriesExhaustedError, S3FileSystem
from framecast.core.storage import resolve_location

pytestmark = pytest.mark.slow

RESPONSES = {
    "dropped": b"",
    "throttled": b"HTTP/1.0 503 Slow Down\r\nContent-Length: 36\r\n\r\n<Error><Code>SlowDown</Code></Error>",
    "cut off": b"HTTP/1.0 206 Partial Content\r\nContent-Length: 4\r\n\r\nda",
    "complete": b"HTTP/1.0 206 Partial Content\r\nContent-Length: 4\r\n\r\ndata",
}


@pytest.fixture
def pending_responses(monkeypatch):
    """The keys of RESPONSES that a loopback server has yet to send, in order."""
    pending = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(RESPONSES[pending.pop(0)])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        values = {"ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}", "DEFAULT_REGION": "us-east-1"}
        values |= {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "RETRY_MODE": "legacy", "MAX_ATTEMPTS": "2"}
        for name, value in values.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        S3FileSystem.clear_instance_cache()  # a cached client keeps its server's address
        yield pending
        S3FileSystem.clear_instance_cache()
        server.shutdown()


def read_range():
    location = pickle.loads(pickle.dumps(resolve_location("s3://bucket/shard.tar")))  # as a worker receives it
    return location.fs.cat_file(location.path, 0, 4)


# Within one attempt, aiohttp reconnects once, without a delay, if the connection is dropped.
@pytest.mark.parametrize(("failure", "request_count"), [("dropped", 4), ("throttled", 2)])
def test_a_failing_request_is_attempted_max_attempts_times(pending_responses, failure, request_count):
    pending_responses += [failure] * request_count + ["complete"]
    with pytest.raises(RetriesExhaustedError):
        read_range()
    assert pending_responses == ["complete"]


@pytest.mark.parametrize("failure", ["dropped", "throttled", "cut off"])
def test_a_single_failure_is_retried(pending_responses, failure):
    pending_responses += [failure, "complete"]
    assert read_range() == b"data"
