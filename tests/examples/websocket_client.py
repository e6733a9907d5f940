#!/usr/bin/python3
"""Drives the http example's WebSocket echo with the websockets package.

usage: websocket_client.py ADDRESS TLS_ADDRESS CERTIFICATE
"""

import asyncio
import os
import random
import ssl
import sys

from websockets.exceptions import ConnectionClosed
from websockets.legacy.client import connect

LIMIT = 1024 * 1024
MESSAGES: list[str | bytes] = ["", "café", b"\x00\xff", "x" * 70_000, random.randbytes(LIMIT)]


async def converse(url: str, context: ssl.SSLContext | None) -> None:
    """Prints the close codes of a good conversation and of one with too large a message."""
    async with connect(url, ssl=context, open_timeout=60, close_timeout=60) as good:
        for message in MESSAGES:
            await good.send(message)
            assert await good.recv() == message
        await good.send(["in ", "three ", "frames"])
        assert await good.recv() == "in three frames"
        await (await good.ping())

    async with connect(url, ssl=context, open_timeout=60, close_timeout=60) as bad:
        try:
            await bad.send(bytes(LIMIT + 1))
            await bad.recv()
        except ConnectionClosed:
            await bad.wait_closed()
    print(f"{url.split(':')[0]}: closed with {good.close_code}, then with {bad.close_code}")


def main() -> None:
    address, tls_address, certificate = sys.argv[1:]
    os.environ["no_proxy"] = "*"
    asyncio.run(converse(f"ws://{address}/", None))
    asyncio.run(converse(f"wss://{tls_address}/", ssl.create_default_context(cafile=certificate)))


main()
