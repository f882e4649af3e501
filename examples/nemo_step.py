"""NEMO_CONFIG=model.yaml asrdata oom --config model.yaml --step examples/nemo_step.py:make_step

For a CTC model. NeMo computes its own features, so the step takes the audio.
"""

import os

import torch
from nemo.collections.asr.models import EncDecCTCModel
from omegaconf import OmegaConf


def make_step(device):
    config = OmegaConf.load(os.environ["NEMO_CONFIG"]).model
    OmegaConf.resolve(config)
    config.train_ds = config.validation_ds = config.test_ds = None  # The batches come from us.
    model = EncDecCTCModel(config).to(device).train()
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
