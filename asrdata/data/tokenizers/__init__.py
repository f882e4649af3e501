"""Counting the tokens of transcripts."""

from asrdata.data.tokenizers.loading import load_tokenizer as load_tokenizer
from asrdata.data.tokenizers.tokenizer import Alphabet as Alphabet
from asrdata.data.tokenizers.tokenizer import Tokenizer as Tokenizer
from asrdata.data.tokenizers.tokenizer import Tokens as Tokens
