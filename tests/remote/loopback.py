"""Keeping the cloud clients on loopback, whatever this machine's own settings say."""

import functools
import json
import os
import socket
import sys

# Any of these may outrank an endpoint that a test sets, as AWS_ENDPOINT_URL_S3 does.
_SETTINGS_OF_CLIENTS = ("AWS_", "FSSPEC_", "GCE_", "GCSFS_", "GOOGLE_")


@functools.cache
def _reserve_port():
    """Hold a port on which nothing listens, so that a request to it is refused."""
    reserved = socket.socket()
    reserved.bind(("127.0.0.1", 0))
    return reserved


def confine_clients():
    """Give this process and its children dummy keys, and endpoints that refuse every request.

    A test that has a server then sets AWS_ENDPOINT_URL or STORAGE_EMULATOR_HOST to it. The Hub's
    endpoint stays, because some tests download a model.
    """
    for name in list(os.environ):
        if name.startswith(_SETTINGS_OF_CLIENTS):
            del os.environ[name]
    if settings := sys.modules.get("fsspec.config"):  # It has read its settings on import.
        settings.conf.clear()
    endpoint = f"http://127.0.0.1:{_reserve_port().getsockname()[1]}"
    without_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if without_proxy != "*":
        os.environ["no_proxy"] = ",".join(filter(None, ["127.0.0.1", without_proxy]))
    os.environ.update(
        AWS_ENDPOINT_URL=endpoint,
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        STORAGE_EMULATOR_HOST=endpoint,
        NO_GCE_CHECK="true",
        FSSPEC_CONFIG_DIR=os.devnull,
        FSSPEC_GS=json.dumps({"token": "anon", "project": "dummy"}),
        # Hugging Face's libraries would otherwise report on their use.
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_UPDATE_DOWNLOAD_COUNTS="0",
    )
