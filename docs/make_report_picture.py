"""Make the README's picture: `python -m docs.make_report_picture`, with Chromium on PATH.

It shows the top of the report on the demo's synthetic corpus, to which three faults are added.
"""

import io
import json
import os
import tempfile
from pathlib import Path

from PIL import Image

import asrdata
from asrdata.corpora.synthetic import write_synthetic_corpus
from asrdata.runtime.outputs import atomic_outputs
from tests.reports.browser import resize_page, start_browser

PICTURE = Path(__file__).resolve().with_name("report.png")
WIDTH = 1120  # pixels of the page
SCALE = 1.5  # pixels of the picture for each of those
COLORS = 192  # They keep the file under 200 KB.


def write_faulty_manifest(path: Path) -> None:
    corpus = Path("corpus")
    with atomic_outputs() as outputs:
        outputs.claim_folder(corpus, lambda _: False)
        write_synthetic_corpus(corpus, outputs)
    asrdata.prepare("librispeech", corpus, output="prepared")
    lines = Path("prepared/train-synthetic.json").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    rows[171]["duration"] *= 10
    for row in rows[88:91]:
        row["text"] = row["text"].swapcase()
    lines = [json.dumps(row) for row in rows]
    lines[41] = lines[41][:40]
    path.write_text("\n".join([*lines, ""]))


def take_screenshot(page: Path) -> Image.Image:
    """Show the page down to the end of its first batch."""
    with start_browser() as browser:
        resize_page(browser, WIDTH)
        browser.get(page.resolve().as_uri())
        batch = browser.find_element("css selector", ".batches article").rect
        resize_page(browser, WIDTH, round(batch["y"] + batch["height"]) + 1, SCALE)
        return Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        manifest, page = Path("demo.json"), Path("report.html")
        write_faulty_manifest(manifest)
        sampler = {"batch_duration": 200, "num_buckets": 8}
        asrdata.report(manifest, output=page, sampler=sampler, audio="none")
        screenshot = take_screenshot(page)
    palette = screenshot.quantize(COLORS, Image.Quantize.MAXCOVERAGE, kmeans=2)
    palette.save(PICTURE, optimize=True)
    print(f"Wrote {PICTURE}, {PICTURE.stat().st_size / 1000:.0f} KB")


if __name__ == "__main__":
    main()
