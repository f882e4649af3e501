"""Small real inputs, under the names that the manual's examples use.

A module in `pages` adds those of one page, with `write_inputs()` and `write_real_inputs(shared)`.
"""

import os
import runpy
import shutil
from pathlib import Path

import lhotse
import numpy as np
import sentencepiece
import soundfile

from tests.embedded import write_parquet
from tests.helpers import RATE, ROOT, noise, row, write_rows, write_tables, write_tar
from tests.manual.blocks import name_page

WORDS = """
    a about after again and before bright came could door evening every found garden had he her
    house in it just letter little long morning never next of old quiet river road said she slowly
    that the they thought through to together under voice was water when window with young zero
"""
RUN_CONFIG = """\
model:
  sample_rate: 16000
  train_ds:
    manifest_filepath: train.json
    sample_rate: 16000
    use_lhotse: true
    use_bucketing: true
    num_buckets: 4
    batch_duration: 40
    shuffle: true
    shard_seed: 0
    concurrent_bucketing: false
  validation_ds:
    manifest_filepath: dev.json
    sample_rate: 16000
    batch_size: 4
    shuffle: false
  tokenizer:
    dir: tokenizer
    type: bpe
  preprocessor:
    _target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor
    sample_rate: 16000
    features: 80
    window_size: 0.025
    window_stride: 0.01
    n_fft: 512
    normalize: per_feature
trainer:
  devices: 1
  max_steps: 100
  use_distributed_sampler: false
"""


def write_common_inputs():
    """Write the inputs that every page has into the current folder."""
    train, dev = _write_corpus("train", 120, seed=1), _write_corpus("dev", 12, seed=2)
    _make_cuts(train).to_file("cuts.jsonl.gz")
    _make_cuts(dev).to_file("dev.jsonl.gz")
    recordings, supervisions, _ = _make_cuts(train).decompose()
    recordings.to_file("recordings.jsonl.gz")
    supervisions.to_file("supervisions.jsonl.gz")
    _write_run([utterance["text"] for utterance in train])
    _write_kaldi_directory("data/train", train)
    _write_parquet_files(train[:24])
    _write_recordings(train[:12])
    _write_librispeech_part("train-clean-100", train[:16])
    _write_librispeech_part("dev-clean", dev[:4])


def copy_inputs(common, page, shared=None):
    """Fill the current folder with the common inputs, and then with the page's own."""
    shutil.copytree(common, ".", copy_function=_copy_file, dirs_exist_ok=True)
    shutil.copytree(ROOT / "recipes", "recipes")
    module = Path(__file__).with_name("pages") / f"{name_page(page)}.py"
    functions = runpy.run_path(str(module)) if module.exists() else {}
    if "write_inputs" in functions:
        functions["write_inputs"]()
    if shared and "write_real_inputs" in functions:
        functions["write_real_inputs"](shared)


def needs_demo(blocks):
    """Whether examples read the demo's output, which takes too long to make for every page."""
    return any("data/demo" in block.text for block in blocks)


def _copy_file(source, target):
    """Copy a file, but link the corpus's audio, which is large and which no example changes."""
    copy = os.link if Path(source).parent.name == "audio" else shutil.copy
    copy(source, target)


def _write_corpus(part, count, seed):
    """Write a manifest and its audio. NumPy never changes the numbers that `RandomState` gives."""
    random = np.random.RandomState(seed)
    Path("audio").mkdir(exist_ok=True)
    rows = []
    for number in range(count):
        seconds = round(min(1 + random.gamma(2, 1.7), 12), 2)
        words = random.choice(WORDS.split(), max(1, round(seconds * random.uniform(2, 3))))
        path = f"audio/{part}-{number:03d}.wav"
        soundfile.write(path, noise(seconds, seed=1000 * seed + number), RATE)
        speaker = str(100 * seed + number * 4 // count)
        rows.append(row(path, seconds, " ".join(words), speaker=speaker, lang="en"))
    write_rows(f"{part}.json", rows)
    return rows


def _get_id(utterance):
    return Path(utterance["audio_filepath"]).stem


def _make_cuts(rows):
    cuts = []
    for utterance in rows:
        cut = lhotse.Recording.from_file(utterance["audio_filepath"]).to_cut()
        details = {"text": utterance["text"], "speaker": utterance["speaker"], "language": "en"}
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, cut.id, 0, cut.duration, **details)]
        cuts.append(cut)
    return lhotse.CutSet.from_cuts(cuts)


def _write_run(texts):
    """Write a tokenizer, and a NeMo config as a file, in a folder and inside a model."""
    with open("bpe.model", "wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            vocab_size=100,
            character_coverage=1.0,
            model_type="bpe",
            num_threads=1,
            minloglevel=2,
        )
    write_rows("tokenizer/vocab.txt", [])
    shutil.copy("bpe.model", "tokenizer/tokenizer.model")
    for path in "run.yaml", "conf/run.yaml":
        write_rows(path, RUN_CONFIG.splitlines())
    section = RUN_CONFIG.removeprefix("model:\n").partition("trainer:")[0]
    write_tar("model.nemo", {"model_config.yaml": section.encode()})


def _write_kaldi_directory(folder, rows):
    def list_lines(key):
        return [f"{_get_id(utterance)} {utterance[key]}" for utterance in rows]

    speakers = {}
    for utterance in rows:
        speakers.setdefault(utterance["speaker"], []).append(_get_id(utterance))
    write_tables(
        folder,
        wav=list_lines("audio_filepath"),
        text=list_lines("text"),
        utt2spk=list_lines("speaker"),
        spk2utt=[" ".join([speaker, *names]) for speaker, names in speakers.items()],
    )


def _write_parquet_files(rows):
    records = []
    for utterance in rows:
        path = Path(utterance["audio_filepath"])
        audio = {"bytes": path.read_bytes(), "path": path.name}
        records.append({"audio": audio, "text": utterance["text"]})
    for number in range(2):
        write_parquet(f"parquet/train-{number:05d}-of-00002.parquet", records[number::2])


def _write_recordings(rows):
    """Write a folder of audio, with its transcripts both beside each file and in a table."""
    table = ["file_name,text"]
    for utterance in rows:
        name = _get_id(utterance)
        write_rows(f"recordings/{name}.txt", [utterance["text"]])
        shutil.copy(utterance["audio_filepath"], "recordings")
        table.append(f"{name}.wav,{utterance['text']}")
    write_rows("metadata.csv", table)


def _write_librispeech_part(part, rows):
    speaker = rows[0]["speaker"]
    chapter = Path("corpora/LibriSpeech", part, speaker, "1")
    named_rows = {f"{speaker}-1-{number:04d}": utterance for number, utterance in enumerate(rows)}
    lines = [f"{name} {utterance['text'].upper()}" for name, utterance in named_rows.items()]
    write_rows(chapter / f"{speaker}-1.trans.txt", lines)
    for name, utterance in named_rows.items():
        soundfile.write(chapter / f"{name}.flac", *soundfile.read(utterance["audio_filepath"]))
