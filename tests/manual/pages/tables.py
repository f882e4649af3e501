from tests.helpers import write_audio, write_rows


def write_inputs():
    """Write a release of Common Voice with two splits."""
    for split in "train", "test":
        names = [f"{split}-{number}.mp3" for number in range(3)]
        for seed, name in enumerate(names):
            write_audio(f"cv-corpus/en/clips/{name}", seconds=1 + seed, seed=seed)
        lines = [f"speaker\t{name}\tSome words." for name in names]
        write_rows(f"cv-corpus/en/{split}.tsv", ["client_id\tpath\tsentence", *lines])
