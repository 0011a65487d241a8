"""The entry point of a RayJob: `python -m framecast.pipeline.cli.ray_job ARGUMENTS` runs `framecast ARGUMENTS`.

KubeRay retries every job that fails, whatever its exit status, but not one that was stopped. So after an error that a
retry would repeat, such as a mistyped recipe, this stops the job through Ray's API.
"""

import json
import os
import signal
import sys
import time

from ...core.locks import LockedError
from . import main

_USAGE_ERROR_STATUS = 2
_STOP_TIMEOUT_SECONDS = 60


def is_permanent_failure(system_exit: SystemExit) -> bool:
    """Whether a retry would fail too. Storage errors and held locks are transient."""
    return system_exit.code == _USAGE_ERROR_STATUS and not isinstance(system_exit.__context__, OSError | LockedError)


def stop_current_job() -> None:
    from ray.job_submission import JobSubmissionClient

    submission_id = json.loads(os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"])["metadata"]["job_submission_id"]
    print("Stopping the Ray job, since a retry would fail in the same way.", file=sys.stderr)
    client = JobSubmissionClient()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    client.stop_job(submission_id)
    time.sleep(_STOP_TIMEOUT_SECONDS)  # until Ray sends SIGTERM; an earlier exit would count as a failure


if __name__ == "__main__":
    try:
        main()
    except SystemExit as system_exit:
        if is_permanent_failure(system_exit):
            stop_current_job()
        raise
