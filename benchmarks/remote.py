"""`python -m benchmarks.remote`: `check`, `stats` and an epoch over S3, beside the same on disk.

The server is moto's, on loopback, and adds DELAY_SECONDS to each request. Each job runs once more
while one request in five fails. The peer downloads the same files in turn with s3fs.
"""

import hashlib
import json
import os
import tempfile
import time
import warnings
from pathlib import Path

import soundfile

import asrdata
from benchmarks.data import REAL_DATA
from tests.remote.loopback import confine_clients
from tests.remote.servers import BUCKET, fail_now_and_then, start_s3

DELAY_SECONDS = 0.03
SOURCES = {"files": "files/train.json", "4 shards": "tarred"}


def write_corpus(root: Path) -> None:
    """Copy the sample of train-clean-100, as files and as a tarred set."""
    sample = REAL_DATA / "LibriSpeech/train-clean-100"
    (root / "files").mkdir()
    rows = []
    for transcript in sorted(sample.rglob("*.trans.txt")):
        for line in transcript.read_text().splitlines():
            name, text = line.split(" ", 1)
            audio = root / f"files/{name}.flac"
            audio.write_bytes(transcript.with_name(audio.name).read_bytes())
            seconds = soundfile.info(audio).duration
            rows.append({"audio_filepath": audio.name, "duration": seconds, "text": text})
    manifest = root / SOURCES["files"]
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
    asrdata.convert(manifest, output=root / "tarred", to="tarred", shards=4)


def run_check(root: str, source: str) -> object:
    return json.dumps(asrdata.check(f"{root}/{source}").to_dict()).replace(root, "")


def run_stats(root: str, source: str) -> object:
    result = asrdata.stats(f"{root}/{source}")
    return result.mean.tolist(), result.std.tolist()


def run_epoch(root: str, source: str) -> object:
    config = {"manifest_filepath": f"{root}/{source}", "batch_size": 16, "shuffle": True}
    digest = hashlib.sha256()
    for batch in asrdata.make_dataloader({**config, "num_workers": 2}):
        digest.update(batch.audio.numpy().tobytes())
        digest.update(batch.tokens.numpy().tobytes())
    return digest.digest()


def download_in_turn(files: list[str]) -> None:
    import s3fs

    client = s3fs.S3FileSystem()
    for name in files:
        client.cat_file(f"{BUCKET}/{name}")


def measure(job, *arguments) -> tuple[float, object]:
    start = time.perf_counter()
    result = job(*arguments)
    return time.perf_counter() - start, result


def print_table(root: Path, server) -> None:
    print("| Job | Data | On disk | Over S3 | Requests | MB | Equal | Equal with failures |")
    print("|---|---|---|---|---|---|---|---|")
    jobs = {"check": run_check, "stats": run_stats, "an epoch": run_epoch}
    bucket = f"s3://{BUCKET}"
    asrdata.padding(f"{bucket}/tarred")  # This imports s3fs, and connects.
    for layout, source in SOURCES.items():
        for name, job in jobs.items():
            job(str(root), source)  # This imports and compiles.
            local_seconds, expected = measure(job, str(root), source)
            server.reset(delay=DELAY_SECONDS)
            seconds, result = measure(job, bucket, source)
            traffic = f"{len(server.requests)} | {server.sent_bytes / 1e6:.1f}"
            server.reset(fail_now_and_then)
            is_robust = job(bucket, source) == expected
            print(
                f"| {name} | {layout} | {local_seconds:.2f} s | {seconds:.2f} s | {traffic} | "
                f"{result == expected} | {is_robust} ({server.faults} failures) |",
                flush=True,
            )
    server.reset(delay=DELAY_SECONDS)
    files = [f"files/{path.name}" for path in (root / "files").glob("*.flac")]
    seconds, _ = measure(download_in_turn, files)
    traffic = f"{len(server.requests)} | {server.sent_bytes / 1e6:.1f}"
    print(f"| s3fs, downloading in turn | {len(files)} files | | {seconds:.2f} s | {traffic} | | |")


def main() -> None:
    if not (REAL_DATA / "LibriSpeech").is_dir():
        raise SystemExit("Set ASRDATA_TEST_DATA to the real data: see docs/development.md.")
    warnings.simplefilter("ignore", asrdata.AsrDataWarning)
    confine_clients()
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(Path(folder))
        with start_s3(folder) as server:
            os.environ["AWS_ENDPOINT_URL"] = server.url
            print_table(Path(folder), server)


if __name__ == "__main__":
    main()
