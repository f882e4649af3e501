"""The inputs of docs/describe.md: real lengths and texts, with speakers and a few slips."""

from tests.helpers import read_rows, write_rows


def write_real_inputs(shared):
    def read_part(name):
        rows = read_rows(shared / f"data/lengths/librispeech_{name}.jsonl")
        for row in rows:
            speaker = row["audio_filepath"].rpartition("/")[2].partition("-")[0]
            row.update(text=row["text"].lower(), speaker=speaker, lang="en", sample_rate=16_000)
        return rows

    train = read_part("train-clean-5")
    train[211]["text"] = train[211]["text"].replace("o", "\N{CYRILLIC SMALL LETTER O}", 1)
    train[874]["text"] = train[874]["text"].replace(" ", "\N{NO-BREAK SPACE}", 1)
    write_rows("train.json", train)
    write_rows("dev.json", read_part("dev-clean"))
