"""Replacements for k2's transducer losses."""

from typing import Any

import torch
from torch.nn import functional

from . import _core
from ._bands import fill_band
from ._call import Band
from ._core import InvalidArgument, OptionError
from ._loss import transducer_loss
from ._pruned import simple_loss

__all__ = [
    "do_rnnt_pruning",
    "get_rnnt_prune_ranges",
    "rnnt_loss",
    "rnnt_loss_pruned",
    "rnnt_loss_simple",
    "rnnt_loss_smoothed",
]

_TOPOLOGIES = {"regular": "rnnt", "modified": "modified", "constrained": "constrained"}


def rnnt_loss(
    logits: torch.Tensor,
    symbols: torch.Tensor,
    termination_symbol: int,
    boundary: torch.Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
) -> torch.Tensor:
    """The full loss of `logits` [B, T, U + 1, V]. `boundary` is [B, 4], with rows (0, 0, U, T)."""
    options = _options(termination_symbol, rnnt_type, delay_penalty, reduction)
    lengths = _lengths(boundary, symbols, logits.shape[1])
    loss: torch.Tensor = transducer_loss(logits, symbols, *lengths, **options)
    return loss


def rnnt_loss_simple(
    lm: torch.Tensor,
    am: torch.Tensor,
    symbols: torch.Tensor,
    termination_symbol: int,
    boundary: torch.Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    return_grad: bool = False,
) -> Any:
    """The loss of the logits `am[t] + lm[u]`: `rnnt_loss_smoothed` with no smoothing."""
    rest = boundary, rnnt_type, delay_penalty, reduction, return_grad
    return rnnt_loss_smoothed(lm, am, symbols, termination_symbol, 0.0, 0.0, *rest)


def rnnt_loss_smoothed(
    lm: torch.Tensor,
    am: torch.Tensor,
    symbols: torch.Tensor,
    termination_symbol: int,
    lm_only_scale: float = 0.1,
    am_only_scale: float = 0.1,
    boundary: torch.Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    return_grad: bool = False,
) -> Any:
    """The smoothed loss of `lm` [B, U + 1, V] and `am` [B, T, V].

    As in k2, the unigram behind `am_only_scale` is the mean over all of `lm`, padding included.
    `return_grad` gives `(loss, (px_grad, py_grad))`: the occupancies of the labels, [B, U, T], with
    one more frame for "regular", and of the blanks, [B, U + 1, T].
    """
    result = simple_loss(
        *(am, lm, symbols, *_lengths(boundary, symbols, am.shape[1])),
        lm_only_scale=lm_only_scale,
        am_only_scale=am_only_scale,
        batch_unigram=True,
        return_occupancies=return_grad,
        **_options(termination_symbol, rnnt_type, delay_penalty, reduction),
    )
    if not return_grad:
        return result
    blanks, labels = result[1].permute(3, 0, 2, 1)
    labels = functional.pad(labels[:, :-1], (0, int(rnnt_type == "regular")))
    return result[0], (labels, blanks.contiguous())


def get_rnnt_prune_ranges(
    px_grad: torch.Tensor, py_grad: torch.Tensor, boundary: torch.Tensor | None, s_range: int
) -> torch.Tensor:
    """The positions that each frame keeps, [B, T, R]. R is `s_range`, if that can hold a path."""
    frames = py_grad.shape[2]
    lengths = _lengths(boundary, px_grad.new_empty(px_grad.shape[:2], dtype=torch.int64), frames)
    blanks, labels = py_grad.detach().transpose(1, 2), px_grad.detach().transpose(1, 2)
    one_label_per_frame = px_grad.shape[2] == frames
    band = fill_band(_core.k2_band, lengths, frames, blanks, labels, s_range, one_label_per_frame)
    ranges: torch.Tensor = band.begin.unsqueeze(2) + torch.arange(band.width, device=blanks.device)
    return ranges


def do_rnnt_pruning(
    am: torch.Tensor, lm: torch.Tensor, ranges: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows of `am` [B, T, C] and of `lm` [B, U + 1, C] for each kept cell, as [B, T, R, C]."""
    first_rows = torch.arange(lm.shape[0], device=lm.device).view(-1, 1, 1) * lm.shape[1]
    rows = lm.flatten(0, 1).index_select(0, (ranges + first_rows).flatten())
    return am.unsqueeze(2).expand(*ranges.shape, -1), rows.unflatten(0, ranges.shape)


def rnnt_loss_pruned(
    logits: torch.Tensor,
    symbols: torch.Tensor,
    ranges: torch.Tensor,
    termination_symbol: int,
    boundary: torch.Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    use_hat_loss: bool = False,
) -> torch.Tensor:
    """The loss of `logits` [B, T, R, V] on the cells that `ranges` [B, T, R] keeps."""
    if ranges.shape != logits.shape[:3]:
        raise InvalidArgument(f"ranges is {list(ranges.shape)}; expected {list(logits.shape[:3])}")
    loss: torch.Tensor = transducer_loss(
        *(logits, symbols, *_lengths(boundary, symbols, logits.shape[1])),
        band=Band(ranges[:, :, 0], ranges.shape[2]),
        banded=True,
        hat=use_hat_loss,
        **_options(termination_symbol, rnnt_type, delay_penalty, reduction),
    )
    return loss


def _options(blank: int, rnnt_type: str, delay_penalty: float, reduction: str) -> dict[str, Any]:
    if rnnt_type not in _TOPOLOGIES:
        raise OptionError(f"rnnt_type is {rnnt_type!r}; expected one of {tuple(_TOPOLOGIES)}")
    return {
        "blank": blank,
        "topology": _TOPOLOGIES[rnnt_type],
        "delay_penalty": max(delay_penalty, 0.0),
        "reduction": reduction,
    }


def _lengths(
    boundary: torch.Tensor | None, symbols: torch.Tensor, frames: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each utterance's T and U."""
    symbols = torch.as_tensor(symbols)
    batch, labels = symbols.shape
    if boundary is None:
        return symbols.new_full((batch,), frames), symbols.new_full((batch,), labels)
    boundary = torch.as_tensor(boundary)
    if boundary.shape != (batch, 4):
        raise InvalidArgument(f"boundary is {list(boundary.shape)}; expected [{batch}, 4]")
    offset = boundary[:, :2].any(dim=1)
    if boundary.is_cpu and not torch.compiler.is_compiling() and offset.any():
        row = int(offset.nonzero()[0])
        raise InvalidArgument(
            f"utterance {row} has the boundary {boundary[row].tolist()}; expected (0, 0, U, T)"
        )
    # Where looking would make the host wait, the library finds the fault as a bad length.
    return boundary[:, 3].masked_fill(offset, -1), boundary[:, 2]
