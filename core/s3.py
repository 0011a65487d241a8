"""s3fs with one layer of retries for each kind of failure.

botocore retries a failed request AWS_MAX_ATTEMPTS times, and s3fs repeats all of that in two nested loops of five. Here
a request that botocore has given up on is final. s3fs still retries a response body that is cut off.
"""

from typing import Any

import s3fs
from s3fs.core import S3_RETRYABLE_ERRORS


class RetriesExhaustedError(Exception):
    """Not an OSError, which fsspec's `isdir` and `walk` would take for a missing path."""


def _raise_connection_failure(exception: Exception, **_: object) -> None:
    if isinstance(exception, S3_RETRYABLE_ERRORS):
        raise RetriesExhaustedError(exception) from exception


def _raise_throttling_failure(parsed: dict[str, Any], **_: object) -> None:
    if parsed.get("Error", {}).get("Code") == "SlowDown":
        raise RetriesExhaustedError("S3 answered every attempt with SlowDown.")


class S3FileSystem(s3fs.S3FileSystem):
    async def get_s3(self, bucket: str | None = None) -> Any:
        client: Any = await super().get_s3(bucket)
        # botocore emits these events after its last attempt. It registers each unique_id only once.
        for event, handler in (
            ("after-call-error", _raise_connection_failure),
            ("after-call", _raise_throttling_failure),
        ):
            client.meta.events.register(f"{event}.s3", handler, unique_id=f"framecast-{event}")
        return client
