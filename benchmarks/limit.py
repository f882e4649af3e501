"""The limit for commands that read a manifest: only decode it into typed structs."""

import sys

import msgspec


class Row(msgspec.Struct, gc=False):
    audio_filepath: str
    duration: float
    text: str


decode_lines = msgspec.json.Decoder(Row).decode_lines
with open(sys.argv[1], "rb") as manifest:
    while block := manifest.read(1 << 20):
        rows = decode_lines(block + manifest.readline())
