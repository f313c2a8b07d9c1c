"""Forced alignment."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from . import _core
from ._call import Array
from ._options import loss_for
from ._request import from_joint, from_logits

Tokens: TypeAlias = Sequence[str] | Mapping[str, int] | Mapping[int, str] | str | os.PathLike[str]
"""Names in the order of their ids, a mapping either way, or a token table's file."""

_MOST_TOKENS = 1 << 24


class Joint(NamedTuple):
    """The arguments of `joint_loss` that stand for logits, for `align` and `draw`."""

    encoder: Array
    predictor: Array
    weight: Array
    bias: Array
    activation: str


class Segment(NamedTuple):
    """A token, a word or a run of skipped frames."""

    text: str
    """Without `tokens`, a token's id in digits. Empty for skipped frames."""
    position: int
    """Of its first label; for skipped frames, of the next label."""
    labels: int
    skipped: int
    """How many of its `labels` the path skips."""
    unit: int
    """A token's id, or -1."""
    frame: int
    frames: int
    confidence: float
    start: float | None = None
    """In seconds, if `frame_shift` was given."""
    end: float | None = None


class AlignedArc(NamedTuple):
    """One arc of a best path. It leaves the cell (`frame`, `position`) and consumes `frames`."""

    step: str | None
    """The step's name; None with the caller's own schemas."""
    frame: int
    frames: int
    position: int
    unit: int
    advances: bool
    emits: bool
    confidence: float


@dataclasses.dataclass(frozen=True)
class Alignment:
    """One utterance's best path. If there is none, `cost` is inf and the lists are empty."""

    cost: float
    loss: float
    tokens: list[Segment]
    words: list[Segment]
    """Empty without a token table."""
    skipped_frames: list[Segment]
    _packed_arcs: bytes = dataclasses.field(repr=False, compare=False)
    _steps: list[str] = dataclasses.field(repr=False)

    @functools.cached_property
    def arcs(self) -> list[AlignedArc]:
        """Every arc of the path."""
        return _core.unpack_arcs(self._packed_arcs, self._steps, AlignedArc)


def align(
    logits: Array | Joint,
    targets: Array,
    logit_lengths: Array,
    target_lengths: Array,
    *,
    blank: int,
    tokens: Tokens | None = None,
    frame_shift: float | None = None,
    **options: Any,
) -> list[Alignment]:
    """Each utterance's best path, as tokens and words with a confidence. It waits for the device.

    Args:
        logits: As for `transducer_loss`, or a `Joint`.
        tokens: The outputs' names, from which words are put together.
        frame_shift: Seconds per frame, to give each segment a `start` and an `end`.
        options: `topology` and the others of `transducer_loss`.
    """
    call, loss = open_call(logits, targets, logit_lengths, target_lengths, blank=blank, **options)
    steps = loss.step_names
    paths = _core.align(call, token_table(tokens), frame_shift, Segment)
    return [Alignment(*path, steps) for path in paths]


def open_call(model: Any, *transcripts: Array, **options: Any) -> tuple[_core.Call, _core.Loss]:
    if isinstance(model, Joint):
        request = from_joint(*model[:4], *transcripts, activation=model.activation, **options)
    else:
        request = from_logits(model, *transcripts, **options)
    loss = loss_for(request.options)
    session = request.framework.session(request.inputs[0])
    return _core.Call(session, loss, request.inputs, request.labels), loss


def token_table(tokens: Tokens | None) -> list[str]:
    if tokens is None:
        return []
    if isinstance(tokens, (str, os.PathLike)):
        return _core.parse_tokens(Path(tokens).read_bytes(), os.fspath(tokens))
    if not isinstance(tokens, Mapping):
        if not all(isinstance(token, str) for token in tokens):
            raise _core.InvalidArgument("tokens must be the outputs' names, as strings")
        return list(tokens)
    pairs: list[Any] = [pair[::-1] if isinstance(pair[0], str) else pair for pair in tokens.items()]
    names = dict(pairs)
    if len(names) < len(pairs) or not all(0 <= index < _MOST_TOKENS for index in names):
        raise _core.InvalidArgument(f"tokens must have distinct ids from 0 to {_MOST_TOKENS - 1}")
    return [names.get(index, "") for index in range(max(names, default=-1) + 1)]
