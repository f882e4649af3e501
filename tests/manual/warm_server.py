"""Imports torch and asrdata once, and forks for each command that `warm_client.py` sends.

A fresh process would spend three seconds of every example on its imports.
"""

import gc
import importlib
import json
import multiprocessing
import os
import socket
import socketserver
import sys
from types import SimpleNamespace

import asrdata
from asrdata.cli.main import main
from asrdata.diagnostics.oom import step_process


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


class ForkedStep:
    """Stands in for the `Popen` with which `oom` starts a process that imports torch again."""

    def __init__(self, command, pass_fds, stdout):
        self._process = multiprocessing.get_context("fork").Process(
            target=self._serve, args=pass_fds
        )
        self._process.start()

    @staticmethod
    def _serve(descriptor):
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        step_process.serve(descriptor)

    def kill(self):
        self._process.kill()

    def wait(self):
        self._process.join()
        return self._process.exitcode


class ForkingServer(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    pass


if __name__ == "__main__":
    address, *imports = sys.argv[1:]
    for name in asrdata.__all__:
        getattr(asrdata, name)
    for name in imports:
        importlib.import_module(name)
    step_process.subprocess = SimpleNamespace(Popen=ForkedStep)
    gc.freeze()  # No collection need walk the imported modules.
    with ForkingServer(address, CommandHandler) as server:
        print("ready", flush=True)
        server.serve_forever()
