"""The tokenizer of a Hugging Face model, by the model's name or folder."""

import functools
import os
import re
from typing import Any

from asrdata.data.tokenizers.models import import_extra
from asrdata.errors import UsageError
from asrdata.runtime import storage

CONFIG_FILE = "tokenizer_config.json"

_MODEL_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".model", ".json", ".txt", ".nemo", ".gz")
_TOKENIZER_FILES = [
    "tokenizer*",
    "vocab*",
    "merges.txt",
    "*_tokens*.json",
    "config.json",
    "sentencepiece*.model",  # Speech2Text and SeamlessM4T
    "spm*.model",  # SpeechT5
]


def is_model_name(name: str) -> bool:
    """Tell `openai/whisper-tiny` from a mistyped path, which must not be sent to the Hub."""
    is_like_path = name.endswith(_FILE_SUFFIXES) or storage.exists(os.path.dirname(name))
    return bool(_MODEL_NAME.fullmatch(name)) and not is_like_path


@functools.cache  # A filter on tokens loads its tokenizer again for each block of rows.
def fetch_tokenizer_folder(model_name: str) -> str:
    """Fetch a model's tokenizer files into the Hub's own cache, and return their folder."""
    hub = import_extra("huggingface_hub")
    try:
        return str(hub.snapshot_download(model_name, allow_patterns=_TOKENIZER_FILES))
    except Exception as error:  # The Hub's client raises those of its HTTP library too.
        raise UsageError(
            f"The tokenizer {model_name} is no file or folder, and the Hugging Face Hub does not "
            f"give a model of that name ({type(error).__name__})."
        ) from error


def load_with_transformers(folder: str) -> Any:
    """Load a tokenizer that has no `tokenizer.json`, such as that of a CTC model."""
    transformers = import_extra("transformers")
    try:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"transformers cannot load the tokenizer in {folder}: {error}") from error
