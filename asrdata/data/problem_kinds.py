"""What can be wrong with a row: each kind's effect, title and advice."""

from typing import Literal, NamedTuple

# `stop`: the rest of the file is lost, so not even skip_bad goes on. `bad`: the row is unusable.
# `filter`: it is left out on purpose. `note`: it is used.
Effect = Literal["stop", "bad", "filter", "note"]


class Kind(NamedTuple):
    """A kind of problem: what becomes of the row, a phrase to head a list, and what to do."""

    effect: Effect
    title: str
    advice: str


KINDS = {
    "unreadable_file": Kind(
        "stop",
        "Files that cannot be read to their end",
        "Repair the file at that line, or get a whole copy of it.",
    ),
    "line_too_long": Kind(
        "stop", "Lines of over 16 MiB", "Write one JSON object per line, each under 16 MiB."
    ),
    "bad_json": Kind("bad", "Lines that are not valid JSON", "Write one JSON object per line."),
    "bad_encoding": Kind(
        "bad",
        "Lines that are not valid UTF-8",
        "Save the file as UTF-8, e.g. iconv -f CP1252 -t UTF-8.",
    ),
    "too_deep": Kind("bad", "Rows that are nested too deeply", "Flatten the row's fields."),
    "missing_field": Kind("bad", "Rows that lack a field", "Add the field to the row."),
    "bad_value": Kind("bad", "Rows with an invalid value", "Correct the value."),
    "missing_text": Kind(
        "bad",
        "Transcript files that cannot be read",
        "Correct text_filepath, or put the text in the row.",
    ),
    "untokenizable": Kind(
        "bad",
        "Rows that NeMo cannot tokenize",
        "Correct the row's language or prompt fields, its source's tags, or lang_field.",
    ),
    "missing_audio": Kind(
        "bad",
        "Audio files that are missing",
        "Correct the path, or give --remap OLD=NEW if the data moved.",
    ),
    "remote_audio": Kind(
        "bad",
        "Audio at URLs that were not opened",
        "Give --allow-remote, or download the audio and give --remap OLD=NEW.",
    ),
    "command_source": Kind(
        "bad",
        "Audio from commands that were not run",
        "Give --allow-pipes if you trust the file's commands.",
    ),
    "failed_command": Kind(
        "bad",
        "Audio from commands that fail",
        "Run the command by hand to see why, and correct it.",
    ),
    "missing_member": Kind(
        "bad",
        "Rows whose audio is not in the tar shards",
        "Check that the manifest and the shards belong together.",
    ),
    "empty_audio": Kind(
        "bad", "Audio files without samples", "Fetch the audio again, or remove the row."
    ),
    "truncated_audio": Kind(
        "bad", "Audio files that are cut short", "Fetch the audio again, or remove the row."
    ),
    "partly_readable_audio": Kind(
        "bad",
        "Audio files that training reads only in part",
        "Encode the file again with a tool that reads all of it, such as ffmpeg.",
    ),
    "undecodable_audio": Kind(
        "bad", "Audio that cannot be decoded", "Convert it to WAV or FLAC, or remove the row."
    ),
    "non_finite_audio": Kind(
        "bad", "Audio with NaN or infinite samples", "Make the audio again, or remove the row."
    ),
    "span_outside_audio": Kind(
        "bad",
        "Segments that lie outside their audio",
        "Correct the offset and duration, which are in seconds.",
    ),
    "channel_mismatch": Kind(
        "bad",
        "Audio whose channels do not suit the run",
        "Choose a channel with --channel N, or mix them with --channel average.",
    ),
    "too_short": Kind(
        "bad", "Audio that is too short for the features", "Remove the row, or set --min-duration."
    ),
    "too_long": Kind(
        "bad",
        "Audio that is longer than Whisper hears",
        "Split the row with its text, or set --max-duration 30.",
    ),
    "too_many_tokens": Kind(
        "bad",
        "Transcripts that are too long for Whisper",
        "Split the row with its text, or set --max-tokens 444.",
    ),
    "not_convertible": Kind(
        "bad", "Rows that the output format cannot hold", "Choose another format with --to."
    ),
    "duplicate_key": Kind(
        "bad", "Keys that occur twice in a Kaldi file", "Remove one of the lines."
    ),
    "tables_disagree": Kind(
        "bad",
        "Kaldi files that disagree with each other",
        "Correct the files, or run Kaldi's utils/fix_data_dir.sh.",
    ),
    "bad_features": Kind(
        "bad",
        "Stored features that are missing or damaged",
        "Compute the features again, or give --remap if they moved.",
    ),
    "mixed_features": Kind(
        "bad",
        "Stored features of another size than the rest",
        "Compute the features of all cuts with one extractor.",
    ),
    "supervision_outside_cut": Kind(
        "bad",
        "Supervisions that reach outside their cut",
        "Correct its times, or trim the original cuts with --trim-to-supervisions.",
    ),
    "bad_supervision": Kind(
        "bad",
        "Supervisions that disagree with their cut",
        "Give the supervision a duration, and the recording and channel of its cut.",
    ),
    "mostly_unknown": Kind(
        "bad",
        "Transcripts that are mostly outside the vocabulary",
        "Write the text in the case and script of the vocabulary.",
    ),
    "unalignable": Kind(
        "bad",
        "Transcripts with more tokens than the loss can align",
        "Correct the transcript, subsample less, or remove the row.",
    ),
    "held_out_overlap": Kind(
        "bad",
        "Training rows that are also in a held-out set",
        "Remove the row from the training data.",
    ),
    "held_out_unreadable": Kind(
        "bad",
        "Validation or test data that cannot be read",
        "Correct the path or the file, or set the key to null.",
    ),
    "dataset_fails": Kind(
        "bad",
        "A dataset that cannot load its batches",
        "Correct the dataset's noise, transforms or input strategy.",
    ),
    "nemo_refuses": Kind(
        "bad",
        "Settings or data that NeMo refuses",
        "Change the config or the launch line as the message says.",
    ),
    "min_duration": Kind(
        "filter",
        "Rows shorter than the minimum duration",
        "Lower --min-duration to keep these rows.",
    ),
    "max_duration": Kind(
        "filter",
        "Rows longer than the maximum duration",
        "Raise --max-duration to keep these rows.",
    ),
    "max_tokens": Kind(
        "filter",
        "Rows with more tokens than the maximum",
        "Leave these rows out of training too, or raise --max-tokens to keep them.",
    ),
    "min_tps": Kind(
        "filter", "Rows with too few tokens per second", "Lower min_tps to keep these rows."
    ),
    "max_tps": Kind(
        "filter", "Rows with too many tokens per second", "Raise max_tps to keep these rows."
    ),
    "validation_status": Kind(
        "filter",
        "Rows left out for their validation status",
        "Set the loader's keep to their status, or remove validation_status from them.",
    ),
    "max_cer": Kind(
        "filter",
        "Rows left out for their character error rate",
        "Raise max_cer to keep these rows.",
    ),
    "min_context_speaker_similarity": Kind(
        "filter",
        "Rows left out for their speaker similarity",
        "Lower min_context_speaker_similarity to keep these rows.",
    ),
    "max_utts": Kind(
        "filter", "Rows beyond the limit on their number", "Remove max_utts to use all rows."
    ),
    "sample": Kind("filter", "Rows outside the sample", "Leave out --sample to use all rows."),
    "unused_recording": Kind(
        "filter",
        "Recordings that no segment uses",
        "Add segments for it, or remove it from wav.scp.",
    ),
    "no_supervision": Kind(
        "filter", "Audio without a supervision", "Add a supervision to keep this audio."
    ),
    "skipme": Kind("filter", "Rows marked with _skipme", "Remove _skipme to keep these rows."),
    "duration_mismatch": Kind(
        "note",
        "Durations that differ from the audio",
        "State the true duration; `check --fix` writes it.",
    ),
    "span_shorter": Kind(
        "note",
        "Rows that stop before their audio file ends",
        'Add "offset": 0 if the row is meant to stop early, or else correct its duration.',
    ),
    "abrupt_end": Kind(
        "note",
        "Audio files that may be cut short",
        "Listen to the end, and fetch the audio again if it is cut off.",
    ),
    "unscaled_audio": Kind(
        "note",
        "Audio with samples far beyond ±1",
        "Scale the samples to ±1: divide 16-bit values by 32768.",
    ),
    "trainer_cannot_decode": Kind(
        "note",
        "Audio that the trainer may be unable to decode",
        "Store the audio as FLAC with `convert --to files`, `--to tarred` or `--to shar`.",
    ),
    "rate_mismatch": Kind(
        "note",
        "Audio at another sample rate than its row's or the run's",
        "Resample the audio. If the row states a wrong rate, correct that.",
    ),
    "multi_channel": Kind(
        "note",
        "Audio with several channels",
        "Choose a channel with --channel N, or mix them with --channel average.",
    ),
    "silence": Kind(
        "note", "Silent audio", "Listen to the audio, and remove the row if there is no speech."
    ),
    "duplicate_audio": Kind(
        "note", "Audio that occurs more than once", "Remove the repeats, unless they are meant."
    ),
    "duplicate_id": Kind(
        "note",
        "Ids that occur more than once",
        "Give each row its own id. asrdata adds -dup1, -dup2, but other tools may stop.",
    ),
    "held_out_text": Kind(
        "note",
        "Sentences that are also in a held-out set",
        "Remove the row if the test set must have unseen sentences.",
    ),
    "empty_text": Kind(
        "note",
        "Rows without a transcript",
        "Add the transcript. If it is under another key, name that with --text-field.",
    ),
    "unknown_characters": Kind(
        "note",
        "Transcripts with characters outside the labels",
        "Normalize the text, or add the characters to labels.",
    ),
    "unknown_tokens": Kind(
        "note",
        "Transcripts with unknown tokens",
        "Normalize the text, or train the tokenizer on it.",
    ),
    "control_codes": Kind(
        "note",
        "Transcripts with control codes or invisible characters",
        "Delete these characters, or put a space where they separate words.",
    ),
    "unusual_case": Kind(
        "note",
        "Transcripts in another letter case",
        "Convert these transcripts to the letter case of the rest.",
    ),
    "unusual_script": Kind(
        "note",
        "Transcripts in another script",
        "Remove or transliterate these rows. If they are in another language, state it in `lang`.",
    ),
    "look_alike_letters": Kind(
        "note",
        "Words with look-alike letters from another script",
        "Replace each such letter with the one from the word's own script.",
    ),
    "unusual_digits": Kind(
        "note",
        "Transcripts with digits, where the rest have none",
        "Write the numbers out as they are spoken.",
    ),
    "unusual_tags": Kind(
        "note",
        "Transcripts with tags, where the rest have none",
        "Delete the tags from these transcripts, or the model will learn to write them.",
    ),
    "unusual_punctuation": Kind(
        "note",
        "Transcripts with punctuation, where the rest have none",
        "Delete the punctuation, and write out any symbol that is spoken.",
    ),
    "unalignable_for_ctc": Kind(
        "note",
        "Transcripts that the CTC head cannot align",
        "Check that the transcript belongs to the audio. Only the transducer learns from it.",
    ),
    "untrimmed_cut": Kind(
        "note",
        "Cuts that look like whole recordings",
        "Give --trim-to-supervisions to read each supervision as an utterance.",
    ),
    "several_supervisions": Kind(
        "note",
        "Cuts with several supervisions",
        "For one text in each cut, give --trim-to-supervisions.",
    ),
    "features_without_audio": Kind(
        "note",
        "Cuts with features but no usable audio",
        "Train on the features, or restore the audio.",
    ),
    "relative_path": Kind(
        "note",
        "Relative paths that Lhotse will not find",
        "Train in the manifest's folder, or from the output of `check --fix`.",
    ),
    "token_rate": Kind(
        "note",
        "Transcripts far too long or too short for their audio",
        "Check that the transcript belongs to the audio.",
    ),
    "unlisted_member": Kind(
        "note",
        "Tar members without a row",
        "Add a row for the member, since NeMo's Lhotse loader stops at one that has none.",
    ),
    "nemo_fails": Kind(
        "note",
        "Data at which one of NeMo's loaders stops",
        "Train from the output of `check --fix` or of `convert`.",
    ),
    "nemo_drops": Kind(
        "note",
        "Rows that one of NeMo's loaders silently drops",
        "Train from the output of `check --fix` or of `convert`.",
    ),
    "nemo_misreads": Kind(
        "note",
        "Rows that one of NeMo's loaders misreads",
        "Train from the output of `check --fix` or of `convert`.",
    ),
}

# The kinds that say that a transcript is written otherwise than the rest.
STYLE_KINDS = (
    "unusual_case",
    "unusual_script",
    "look_alike_letters",
    "unusual_digits",
    "unusual_tags",
    "unusual_punctuation",
)


def is_error(kind: str) -> bool:
    """Tell whether a kind of problem is an error, and not a warning."""
    return KINDS[kind].effect in ("stop", "bad")
