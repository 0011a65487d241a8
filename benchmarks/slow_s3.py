"""`slow_s3.py DIRECTORY` serves its subdirectories as read-only S3 buckets with 30 ms latency, and prints its URL."""

import asyncio
import socket
import sys
from pathlib import Path

from aiohttp import web

LATENCY = 0.03
_LISTING = "<ListBucketResult><KeyCount>1</KeyCount><Contents><Key>{}manifest.json</Key></Contents></ListBucketResult>"


async def handle_request(request: web.Request) -> web.StreamResponse:
    await asyncio.sleep(LATENCY)
    if "list-type" in request.query:  # requested only to check that the directory exists
        return web.Response(text=_LISTING.format(request.query["prefix"]))
    path = Path(sys.argv[1], request.match_info["key"])
    return web.FileResponse(path) if path.is_file() else web.Response(status=404)


if __name__ == "__main__":
    app, listener = web.Application(), socket.create_server(("127.0.0.1", 0), backlog=1024)
    app.router.add_get("/{key:.*}", handle_request)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None)
