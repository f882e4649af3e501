"""The Conformer and the RNN-T loss in plain torch, against torchaudio's."""

import pytest
import torch
import torchaudio

from asrdata.diagnostics.oom.models.conformer import Conformer
from asrdata.diagnostics.oom.models.transducer_loss import rnnt_loss


def test_the_conformer_equals_torchaudios_with_the_same_weights():
    torch.manual_seed(0)
    theirs = torchaudio.models.Conformer(16, 4, 24, 2, 5, use_group_norm=True)
    ours = Conformer(width=16, heads=4, hidden=24, layers=2, kernel=5, dropout=0.0)
    with torch.no_grad():
        for our_weight, their_weight in zip(ours.parameters(), theirs.parameters(), strict=True):
            our_weight.copy_(their_weight.normal_(std=0.3))
    frames = torch.randn(3, 20, 16)
    lengths = torch.tensor([20, 7, 1])
    torch.testing.assert_close(ours(frames, lengths), theirs(frames, lengths))


def compute_loss_and_gradient(loss_function, logits, *arguments, blank):
    logits = logits.clone().requires_grad_()
    loss = loss_function(logits, *arguments, blank=blank)
    (3 * loss).backward()
    return loss, logits.grad


@pytest.mark.parametrize("blank", [0, 8])
@pytest.mark.parametrize(
    ("frame_lengths", "token_lengths"),
    [
        ([12, 5, 9], [4, 6, 1]),
        ([1, 3], [5, 2]),  # more tokens than frames
        ([6, 4], [0, 3]),  # an empty transcript
        ([300, 170], [60, 80]),
    ],
)
def test_the_loss_and_its_gradient_equal_torchaudios(frame_lengths, token_lengths, blank):
    torch.manual_seed(0)
    size = len(frame_lengths)
    logits = 2 * torch.randn(size, max(frame_lengths), max(token_lengths) + 1, 9)
    tokens = torch.randint(1, 8, (size, max(token_lengths)), dtype=torch.int32)
    lengths = torch.tensor(frame_lengths).int(), torch.tensor(token_lengths).int()
    loss, gradient = compute_loss_and_gradient(rnnt_loss, logits, tokens, *lengths, blank=blank)
    expected_loss, expected_gradient = compute_loss_and_gradient(
        torchaudio.functional.rnnt_loss, logits, tokens, *lengths, blank=blank
    )
    torch.testing.assert_close(loss, expected_loss, rtol=1e-5, atol=0)
    # torchaudio sums in float32, so its own error grows with the loss.
    torch.testing.assert_close(gradient, expected_gradient, rtol=0, atol=2e-6 * loss.item())


def test_a_batch_without_tokens_has_only_the_path_of_blanks():
    logits = torch.randn(1, 4, 1, 3)
    loss = rnnt_loss(logits, torch.zeros(1, 0), torch.tensor([4]), torch.tensor([0]), blank=2)
    torch.testing.assert_close(loss, -logits.log_softmax(-1)[..., 2].sum())
