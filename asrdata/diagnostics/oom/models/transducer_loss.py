"""The RNN-T loss of Graves (2012) in plain torch, with the values and memory use of torchaudio's.

The lattice has a node for each frame and each number of tokens emitted so far. A blank moves on
by one frame, and a token by one position. Within a position, the sum over all paths is a
cumulative sum over frames, so the only Python loop is over positions.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


def rnnt_loss(
    logits: Tensor, tokens: Tensor, frame_lengths: Tensor, token_lengths: Tensor, *, blank: int
) -> Tensor:
    """Compute the batch's mean negative log-likelihood.

    `logits` is (B, frames, tokens + 1, classes), `tokens` is (B, tokens), and the lengths are (B,).
    """
    losses: Tensor = _Loss.apply(logits, tokens, frame_lengths, token_lengths, blank)
    return losses.mean()


class _Loss(torch.autograd.Function):
    """Keeps the gradient from the forward pass, as torchaudio and NeMo do."""

    @staticmethod
    def forward(context: Any, *arguments: Any) -> Any:
        losses, gradient = torch.ops.asrdata.rnnt_loss(*arguments)
        context.save_for_backward(gradient)
        return losses

    @staticmethod
    def backward(context: Any, loss_gradient: Tensor) -> Any:
        (gradient,) = context.saved_tensors
        return gradient * loss_gradient[:, None, None, None], None, None, None, None


def _compute_losses_and_gradient(
    logits: Tensor, tokens: Tensor, frame_lengths: Tensor, token_lengths: Tensor, blank: int
) -> tuple[Tensor, Tensor]:
    """Compute each row's loss, and its gradient with respect to the logits."""
    log_probabilities = logits.log_softmax(-1)
    size, frames, positions, _ = logits.shape
    position = torch.arange(positions, device=logits.device)
    has_next_token = position < token_lengths[:, None]
    next_tokens = pad(tokens.long(), (0, 1)).masked_fill(~has_next_token, blank)
    next_tokens = next_tokens[:, None, :, None].expand(size, frames, positions, 1)

    # The scores are (B, frames, positions). Long sums are subtracted below, which needs doubles.
    blank_scores = log_probabilities[..., blank].double()
    token_scores = log_probabilities.gather(-1, next_tokens).squeeze(-1).double()
    frame = torch.arange(frames, device=logits.device)[:, None]
    last_frame = frame_lengths[:, None, None] - 1
    may_emit = (frame <= last_frame) & has_next_token[:, None]
    token_scores = token_scores.masked_fill(~may_emit, -torch.inf)
    is_final = (frame == last_frame) & (position == token_lengths[:, None, None])
    final_scores = blank_scores.masked_fill(~is_final, -torch.inf)
    earlier_blanks = blank_scores.cumsum(1) - blank_scores

    alpha = _sum_paths_from_start(token_scores, earlier_blanks)
    beta = _sum_paths_to_end(token_scores, final_scores, earlier_blanks)
    likelihoods = beta[:, :1, :1]

    # The share of all paths that visit each node, and of those that leave it by its token.
    visits = (alpha + beta[..., :-1] - likelihoods).exp().to(logits.dtype)
    emissions = (alpha + token_scores + beta[..., 1:] - likelihoods).exp().to(logits.dtype)
    gradient = log_probabilities.exp_().mul_(visits[..., None])
    gradient.scatter_add_(-1, next_tokens, -emissions[..., None])
    gradient[..., blank] -= visits - emissions
    return -likelihoods.flatten().to(logits.dtype), gradient


def _sum_paths_from_start(token_scores: Tensor, earlier_blanks: Tensor) -> Tensor:
    """Compute the log-probability of reaching each node."""
    alpha = earlier_blanks.clone()
    for position in range(1, alpha.shape[2]):
        arrivals = alpha[..., position - 1] + token_scores[..., position - 1]
        blanks = earlier_blanks[..., position]
        alpha[..., position] = blanks + (arrivals - blanks).logcumsumexp(1)
    return alpha


def _sum_paths_to_end(token_scores: Tensor, final_scores: Tensor, earlier_blanks: Tensor) -> Tensor:
    """Compute the log-probability of ending from each node, and of one position beyond the last."""
    size, frames, positions = token_scores.shape
    beta = token_scores.new_full((size, frames, positions + 1), -torch.inf)
    for position in reversed(range(positions)):
        onward = token_scores[..., position] + beta[..., position + 1]
        departures = onward.logaddexp(final_scores[..., position])
        blanks = earlier_blanks[..., position]
        beta[..., position] = (departures + blanks).flip(1).logcumsumexp(1).flip(1) - blanks
    return beta


# As one operator, a dry run can size the loss without following its loops.
torch.library.define(
    "asrdata::rnnt_loss",
    "(Tensor logits, Tensor tokens, Tensor frame_lengths, Tensor token_lengths, int blank)"
    " -> (Tensor, Tensor)",
)
torch.library.impl("asrdata::rnnt_loss", "default", _compute_losses_and_gradient)
