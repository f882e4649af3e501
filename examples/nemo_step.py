"""NEMO_CONFIG=model.yaml asrdata oom --config model.yaml --step examples/nemo_step.py:make_step

`--model nemo` needs no code at all. Start from this step for a CTC model if your script changes the
model, as by freezing a part. NeMo computes its own features, so the step takes the audio.
"""

import os

import torch
from nemo.collections.asr.models import EncDecCTCModel, EncDecCTCModelBPE
from omegaconf import OmegaConf


def make_step(device):
    config = OmegaConf.load(os.environ["NEMO_CONFIG"]).model
    OmegaConf.resolve(config)
    config.train_ds = config.validation_ds = config.test_ds = None  # The batches come from us.
    # Only the BPE class sizes the decoder by the tokenizer, whose ids the batches hold.
    model_class = EncDecCTCModelBPE if "tokenizer" in config else EncDecCTCModel
    model = model_class(config).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters())

    def step(batch):
        audio, audio_lengths, tokens, token_lengths = batch
        optimizer.zero_grad()
        log_probs, lengths, _ = model(input_signal=audio, input_signal_length=audio_lengths)
        loss = model.loss(
            log_probs=log_probs, targets=tokens, input_lengths=lengths, target_lengths=token_lengths
        )
        loss.backward()
        optimizer.step()
        return loss

    return step
