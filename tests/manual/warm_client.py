"""The `asrdata` of the manual's examples: it has `warm_server.py` run its command line."""

import json
import os
import socket
import sys

address, *arguments = sys.argv[1:]
with socket.socket(socket.AF_UNIX) as server:
    server.connect(address)
    socket.send_fds(server, [b"0"], [0, 1, 2])
    server.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
    answer = server.recv(1)
if not answer:
    os.abort()  # No exit code that a page expects may stand for a crash.
sys.exit(answer[0])
