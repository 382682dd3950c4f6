"""The server's bounds: on an upload's size and pace, and on the memory that decoding takes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, TypeVar

from fastapi import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dermai.data.images import count_pixels
from dermai.parallel import WORKERS

MAX_UPLOAD_BYTES = 64 * 2**20
MAX_UPLOAD_PIXELS = 64_000_000
STALL_SECONDS = 20
# Decoding takes up to a dozen bytes a pixel. By the most pixels that a photo may have, how many are decoded at once.
LANES = {3_000_000: WORKERS, 13_000_000: min(WORKERS, 2), MAX_UPLOAD_PIXELS: 1}

Result = TypeVar("Result")


class UploadLimit:
    """Refuses a body past the limit by its header or as it streams in, and one that stalls."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        declared = int(dict(scope["headers"]).get(b"content-length", 0))
        received = 0

        async def counted() -> Message:
            nonlocal received
            try:
                message = await asyncio.wait_for(receive(), STALL_SECONDS) if declared <= MAX_UPLOAD_BYTES else {}
            except TimeoutError as error:
                raise HTTPException(
                    408, f"the upload stalled for {STALL_SECONDS} seconds", {"Connection": "close"}
                ) from error
            received += len(message.get("body", b""))
            if max(declared, received) > MAX_UPLOAD_BYTES:
                raise HTTPException(413, f"the upload is larger than {MAX_UPLOAD_BYTES >> 20} MB")
            return message

        return await self.app(scope, counted, send)


class Lanes:
    """Threads for photos of each size. Large ones wait on disk for their turn, and never hold up ordinary ones."""

    def __init__(self) -> None:
        self._pools = {pixels: ThreadPoolExecutor(threads) for pixels, threads in LANES.items()}

    async def run(self, file: BinaryIO, size: int, work: Callable[[], Result]) -> Result:
        """`file` is the upload that `work` decodes, and `size` its bytes."""
        loop = asyncio.get_running_loop()
        pixels = await loop.run_in_executor(self._pools[min(LANES)], count_pixels, file, MAX_UPLOAD_PIXELS)
        load = max(pixels, size // 4)
        lane = min(limit for limit in LANES if load <= limit)
        return await loop.run_in_executor(self._pools[lane], work)
