"""Time the real code paths at the published size, against this machine's lower bound. See docs/performance.md."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from framecast.core.allocator import ALLOCATOR_ENVIRONMENT
from serve_row import ROWS

_RAY_ROWS = ("loader", "preprocess")


class Server:
    def __init__(self, command: list[str], env: dict[str, str], stack: ExitStack) -> None:
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        self.process: Any = stack.enter_context(subprocess.Popen(command, env=os.environ | env, text=True, **pipes))

    def request_seconds(self, request: str) -> float:
        print(request, file=self.process.stdin, flush=True)
        if not (response := self.process.stdout.readline()):
            self.log.seek(0)
            sys.exit(self.log.read())
        return float(response)

    def read_peak_megabytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 // 10**6


def measure_row(row: str, peers: list[str], repeats: int) -> dict[str, Any]:
    """The median durations. The processes run in alternation, and the first two rounds are warm-up."""
    command = [sys.executable, str(Path(__file__).with_name("serve_row.py")), row]
    with ExitStack() as stack:
        servers = [Server(command, ALLOCATOR_ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo"}, stack)]
        servers += [Server([*shlex.split(peer), row], {}, stack) for peer in peers]
        rounds = [[server.request_seconds("once") for server in servers] for _ in range(repeats + 2)][2:]
        result, *peer_results = (
            {"seconds": median(seconds), "peak_megabytes": server.read_peak_megabytes()}
            for server, seconds in zip(servers, zip(*rounds, strict=True), strict=True)
        )
        return result | {"floor_seconds": servers[0].request_seconds("floor"), "peers": peer_results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row", action="append", choices=ROWS, help="default: every row that can run here")
    parser.add_argument("--peer", action="append", default=[], metavar="COMMAND", help="another implementation to time")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("runs/bench.json"))
    options = parser.parse_args()
    import model_rows as models

    name = models.torch.cuda.get_device_name() if models.DEVICE.type == "cuda" else "CPU"
    print(
        f"{name}, {models.PRECISION}: a large matrix product runs at {models.measure_matmul_rate() / 1e9:,.0f} GFLOP/s"
    )
    print(f"{'row':<18}{'seconds':>9}{'floor':>9}{'MB':>8}" + f"{'peer':>9}{'ratio':>7}{'MB':>8}" * len(options.peer))
    results = {}
    for row in options.row or [row for row in ROWS if row not in _RAY_ROWS or find_spec("ray")]:
        results[row] = result = measure_row(row, options.peer, options.repeats)
        line = f"{row:<18}{result['seconds']:9.3f}{result['floor_seconds']:9.3f}{result['peak_megabytes']:8,}"
        for peer in result["peers"]:
            line += f"{peer['seconds']:9.3f}{peer['seconds'] / result['seconds']:6.1f}x{peer['peak_megabytes']:8,}"
        print(line, flush=True)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
