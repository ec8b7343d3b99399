"""The vllm command, with its connections led to SOCKET. Its benchmark has no option for that."""

import os

import aiohttp
from vllm.entrypoints.cli.main import main


class ThroughSocket(aiohttp.UnixConnector):
    def __init__(self, limit=0, **tcp_options):
        super().__init__(os.environ["SOCKET"], limit=limit)


aiohttp.TCPConnector = ThroughSocket
main()
