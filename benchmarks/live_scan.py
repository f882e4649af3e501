"""`python -m benchmarks.live_scan [ROWS]`: the scan of icefall's sampler, by Lhotse and by us.

Each scan has a process of its own, and is timed from the inside.
"""

import concurrent.futures
import multiprocessing
import sys
import time
from pathlib import Path

import asrdata
from benchmarks.data import ROWS, bench_folder, lengths_manifest

EPOCHS = 30


def make_sampler(path: Path, rows: int):
    """Make the sampler of icefall's LibriSpeech recipe, with a buffer in proportion to the rows."""
    from lhotse import CutSet
    from lhotse.dataset import DynamicBucketingSampler

    shortest, longest = 1.0, 20.0

    def keeps(cut) -> bool:
        frames = round(cut.duration * 100)
        fits_text = (frames - 7) // 4 >= len(cut.supervisions[0].text.split())
        return shortest <= cut.duration <= longest and fits_text

    return DynamicBucketingSampler(
        CutSet.from_file(path).filter(keeps),
        max_duration=200,
        shuffle=True,
        num_buckets=30,
        buffer_size=30 * 5000 * rows // ROWS,
        drop_last=True,
    )


def time_scan(who: str, path: Path, rows: int, **arguments: int) -> tuple[float, float, dict]:
    """Return the seconds on the clock and of CPU, and each criterion's value and ids."""
    import lhotse.dataset

    scan = (asrdata if who == "asrdata" else lhotse.dataset).find_pessimistic_batches
    sampler = make_sampler(path, rows)
    clock, cpu = time.perf_counter(), time.process_time()
    batches, values = scan(sampler, **arguments)
    found = {name: (values[name], list(batch.ids)) for name, batch in batches.items()}
    return time.perf_counter() - clock, time.process_time() - cpu, found


def main() -> None:
    rows = int(sys.argv[1]) if sys.argv[1:] else ROWS
    folder = bench_folder()
    path = folder / f"cuts_{rows}.jsonl.gz"
    if not path.exists():
        asrdata.convert(lengths_manifest(folder, rows), output=path, trust_manifest=True)

    def run(title: str, who: str, **arguments: int) -> tuple[float, dict]:
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            seconds, cpu, found = pool.submit(time_scan, who, path, rows, **arguments).result()
        print(f"| {title} | {seconds:.1f} s | {cpu:.1f} s |", flush=True)
        return seconds, found

    print(f"| `find_pessimistic_batches` on {rows:,} cuts | Time | CPU |\n|---|---|---|")
    their_seconds, theirs = run("Lhotse, one epoch", "lhotse")
    _, one = run("asrdata, one epoch", "asrdata")  # This also fills Numba's cache.
    our_seconds, many = run(f"asrdata, {EPOCHS} epochs", "asrdata", epochs=EPOCHS)
    if any(one[name] != theirs[name] or many[name][0] < theirs[name][0] for name in theirs):
        raise SystemExit("The batches differ from Lhotse's.")
    share = our_seconds / their_seconds
    print(f"\nOne epoch gives Lhotse's batches. {EPOCHS} take {share:.0%} of its time for one.")


if __name__ == "__main__":
    main()
