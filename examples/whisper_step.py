"""asrdata oom train.json --step examples/whisper_step.py:make_step --batch-size 16

Whisper pads all audio to 30 s, so only B and U matter. It brings its own features and tokens.
"""

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

NAME = "openai/whisper-tiny"


def make_step(device):
    processor = WhisperProcessor.from_pretrained(NAME)
    model = WhisperForConditionalGeneration.from_pretrained(NAME).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step(batch):
        audio = list(batch.audio.cpu().numpy())
        features = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
        texts = [cut.supervisions[0].text for cut in batch.cuts]
        encoded = processor.tokenizer(texts, padding=True, return_tensors="pt")
        labels = encoded.input_ids.masked_fill(encoded.attention_mask == 0, -100)[:, 1:]
        optimizer.zero_grad()
        loss = model(input_features=features.to(device), labels=labels.to(device)).loss
        loss.backward()
        optimizer.step()
        return loss

    return step
