"""asrdata oom train.json --step examples/plain_step.py:make_step --set features=80"""

import torch


def make_step(device):
    encoder = torch.nn.Sequential(
        torch.nn.Linear(80, 256),
        torch.nn.GELU(),
        torch.nn.Linear(256, 128),
        torch.nn.LogSoftmax(-1),
    ).to(device)
    optimizer = torch.optim.AdamW(encoder.parameters())

    def step(batch):
        optimizer.zero_grad()
        log_probabilities = encoder(batch.features).transpose(0, 1)
        loss = torch.nn.functional.ctc_loss(
            log_probabilities, batch.tokens, batch.feature_lengths, batch.token_lengths
        )
        loss.backward()
        optimizer.step()
        return loss

    return step
