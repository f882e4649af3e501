"""Runs with SpeechBrain on its path, and saves the rows and samples that it reads from tables.

Arguments: the file to write, the value of `data_root`, and the tables.
"""

import sys

import torch
from speechbrain.dataio.dataio import load_data_csv, load_data_json, read_audio

output_path, data_root, *tables = sys.argv[1:]
result = {}
for table in tables:
    load = load_data_csv if table.endswith(".csv") else load_data_json
    result[table] = []
    for name, row in load(table, {"data_root": data_root}).items():
        audio = row["wav"]
        if "start" in row:  # This is how its recipes read a CSV's span.
            audio = {"file": audio, "start": int(row["start"]), "stop": int(row["stop"])}
        result[table].append((name, row["wrd"], row["spk_id"], read_audio(audio)))
torch.save(result, output_path)
