"""Ways to choose a `Band`. They read the lengths, and so wait for a GPU that holds them."""

from collections.abc import Callable
from typing import Any

from . import _core
from ._call import Array, Band
from ._framework import framework_of
from ._topology import Topology, loss_of


def fill_band(
    fill: Callable[..., int], lengths: tuple[Array, Array], frames: int, source: Array, *rest: Any
) -> Band:
    """Calls one of the library's band functions, on the device of its first array."""
    framework = framework_of(source)
    source = framework.as_array(source)
    begin, end = framework.empty_beside(source)((2, *source.shape[:1], frames), "int32")
    arrays = (*map(framework.as_array, lengths), begin, end)
    return Band(begin, fill(framework.session(source), arrays, source, *rest), end)


def alignment_band(
    alignment: Array,
    logit_lengths: Array,
    target_lengths: Array,
    *,
    frames: int,
    left: int,
    right: int,
) -> Band:
    """The band of alignment-restricted training.

    Args:
        alignment: [B, U], the reference frame of each label.
        frames: The padded T of the model's output.
        left: How many frames before its reference a label may be emitted,
        right: and how many after.
    """
    lengths = logit_lengths, target_lengths
    return fill_band(_core.alignment_band, lengths, frames, alignment, left, right)


def pruned_band(
    occupancies: Array,
    logit_lengths: Array,
    target_lengths: Array,
    *,
    s_range: int = 5,
    topology: str | Topology = "rnnt",
    **options: Any,
) -> Band:
    """The band of `s_range` positions a frame that holds the most of `occupancies`.

    They are those of `simple_loss` with "rnnt", "modified" or "constrained". `topology` and its
    options are those of the loss that will use the band.
    """
    loss = loss_of(topology, options)
    lengths = logit_lengths, target_lengths
    return fill_band(_core.pruned_band, lengths, occupancies.shape[1], occupancies, loss, s_range)
