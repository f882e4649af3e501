"""Imports torch and asrdata once, and forks for each command that `warm_client.py` sends.

A fresh process would spend three seconds of every example on its imports.
"""

import importlib
import json
import os
import socket
import socketserver
import sys

import asrdata
from asrdata.cli.main import main


class CommandHandler(socketserver.StreamRequestHandler):
    def handle(self):
        """Take over the client's streams, folder and variables, and answer with the exit code."""
        _, descriptors, _, _ = socket.recv_fds(self.connection, 1, 3)
        for standard, descriptor in enumerate(descriptors):
            os.dup2(descriptor, standard)
        arguments, folder, environment = json.loads(self.rfile.readline())
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        try:
            main(arguments)
        except SystemExit as stop:
            sys.stdout.flush()
            self.wfile.write(bytes([stop.code]))


class ForkingServer(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    pass


if __name__ == "__main__":
    address, *imports = sys.argv[1:]
    for name in asrdata.__all__:
        getattr(asrdata, name)
    for name in imports:
        importlib.import_module(name)
    with ForkingServer(address, CommandHandler) as server:
        print("ready", flush=True)
        server.serve_forever()
