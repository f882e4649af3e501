"""python examples/icefall_oom.py train_cuts.jsonl.gz musan_cuts.jsonl.gz bpe.model

The OOM check in a training script of icefall's kind: cuts with stored features, mixed with stored
noise, and a step with a gradient scaler. The call of `asrdata.oom` goes where such a script has
`scan_pessimistic_batches_for_oom`, but before the model is wrapped in DDP.
"""

import sys

import sentencepiece
import torch
from lhotse import load_manifest, load_manifest_lazy
from lhotse.dataset import CutMix, DynamicBucketingSampler, K2SpeechRecognitionDataset, SpecAugment
from torch.utils.data import DataLoader

import asrdata


def make_train_loader(cuts_path, noise_path):
    dataset = K2SpeechRecognitionDataset(
        cut_transforms=[CutMix(load_manifest(noise_path), p=0.5, snr=(10, 20), preserve_id=True)],
        input_transforms=[SpecAugment(time_warp_factor=None)],
        return_cuts=True,
    )
    cuts = load_manifest_lazy(cuts_path).filter(lambda cut: 1.0 <= cut.duration <= 20.0)
    sampler = DynamicBucketingSampler(cuts, max_duration=200, num_buckets=2, shuffle=True)
    return DataLoader(dataset, sampler=sampler, batch_size=None)


def compute_loss(model, sp, batch, device):
    supervisions = batch["supervisions"]
    tokens = sp.encode(supervisions["text"])
    return torch.nn.functional.ctc_loss(
        model(batch["inputs"].to(device)).float().log_softmax(-1).transpose(0, 1),
        torch.tensor([token for row in tokens for token in row], device=device),
        supervisions["num_frames"],
        torch.tensor([len(row) for row in tokens]),
    )


def main(cuts_path, noise_path, bpe_path):
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    sp = sentencepiece.SentencePieceProcessor(model_file=bpe_path)
    model = torch.nn.Sequential(
        torch.nn.Linear(80, 64), torch.nn.ReLU(), torch.nn.Linear(64, sp.vocab_size())
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler(device.type, init_scale=1.0)
    train_dl = make_train_loader(cuts_path, noise_path)

    def train_step(batch):
        with torch.autocast(device.type, torch.float16):
            loss = compute_loss(model, sp, batch, device)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return loss

    # The loader brings its sampler and its dataset. With a manifest as the source, give
    # sampler={...} and dataset=train_dl.dataset instead.
    result = asrdata.oom(
        train_dl, step=lambda _: train_step, tokenizer=sp, sampler={"epochs": 30}, device=device
    )
    print(result)
    return result


if __name__ == "__main__":
    result = main(*sys.argv[1:])
    # `fits` speaks only of memory.
    has_bad_loss = any(warning.code == "loss_not_finite" for warning in result.warnings)
    sys.exit(0 if result.fits and not has_bad_loss else 1)
