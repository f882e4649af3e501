"""asrdata oom train.json --step examples/lightning_step.py:make_step --set features=80"""

import lightning
import torch


class Recognizer(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.Sequential(torch.nn.Linear(80, 128), torch.nn.LogSoftmax(-1))

    def training_step(self, batch, batch_idx):
        log_probabilities = self.encoder(batch.features).transpose(0, 1)
        loss = torch.nn.functional.ctc_loss(
            log_probabilities, batch.tokens, batch.feature_lengths, batch.token_lengths
        )
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def make_step(device):
    module = Recognizer().to(device).train()
    module.log = lambda *args, **kwargs: None  # There is no Trainer to log to.
    optimizer = module.configure_optimizers()

    def step(batch):
        optimizer.zero_grad()
        loss = module.training_step(batch, 0)
        loss.backward()
        optimizer.step()
        return loss

    return step
