"""The library on PyTorch tensors. `_numpy` has the same functions for arrays."""

from collections.abc import Callable
from typing import Any

import torch

from . import _core, _numpy, _operators
from ._call import Array, Inputs, Labels, learned
from ._operators import open_session, operator_for


def as_array(value: Any) -> Array:
    if value is None or isinstance(value, torch.Tensor):
        return value
    return torch.from_numpy(_numpy.as_array(value).copy())  # A copy has no negative strides.


def to_numpy(tensor: torch.Tensor) -> Array:
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True)


def convert(array: Array, like: torch.Tensor) -> torch.Tensor:
    return torch.as_tensor(array, device=like.device)


concatenate = torch.cat


def untraced(function: Callable[..., Any]) -> Any:
    """`function`, hidden from torch.compile, which would take a graph's arrays for tensors."""
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function


def constants(options: dict[str, Any]) -> dict[str, Any]:
    """Makes torch.compile specialise on numbers that it holds as symbols, which have no text."""
    if not torch.compiler.is_compiling():
        return options
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    def fixed(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [fixed(item) for item in value]
        return guard_scalar(value) if isinstance(value, (int, float)) else value

    return {name: fixed(value) for name, value in options.items()}


def draw_seed(like: torch.Tensor) -> torch.Tensor:
    # Drawn on the device, so that every replay of a captured graph draws again.
    return torch.randint(1 << 62, (1,), device=like.device)


def autocast(tensor: torch.Tensor) -> torch.Tensor:
    """Casts as autocast casts the input of a linear layer."""
    kind = tensor.device.type
    if kind == "meta" or tensor.dtype == torch.float64 or not torch.is_autocast_enabled(kind):
        return tensor
    return tensor.to(torch.get_autocast_dtype(kind))


session = open_session
empty_beside = _operators.empty_beside


def evaluate(
    inputs: Inputs, labels: Labels, options: str, occupancies: bool
) -> tuple[Array, Array]:
    arrays = (*learned(inputs), labels.unit_weights, labels.temporal_weights)
    save = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in arrays)
    run = operator_for(inputs).__call__
    if labels.unit_arcs is not None or labels.temporal_arcs is not None:
        run = untraced(run)  # The shape of what is saved depends on the arcs.
    outputs = run(*inputs, *labels, options, save, occupancies)
    return outputs[0], outputs[2]


class _Totals(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, arcs: torch.Tensor, scores: torch.Tensor, count: int, tropical: bool, double: bool
    ) -> torch.Tensor:
        totals = scores.new_empty(count, dtype=torch.float64 if double else torch.float32)
        posteriors = scores.new_empty(scores.shape) if ctx.needs_input_grad[1] else None
        _core.score(open_session(scores), arcs, scores, tropical, totals, posteriors)
        ctx.save_for_backward(arcs[:, 0].contiguous(), posteriors)
        return totals

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        owners, posteriors = ctx.saved_tensors
        return None, posteriors * upstream[owners], None, None, None


def score(arcs: Array, scores: torch.Tensor, count: int, tropical: bool, double: bool) -> Array:
    totals: Any = _Totals
    return totals.apply(torch.from_numpy(arcs), scores, count, tropical, double)


class _LogProbabilities(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        ctx.reader = reader = _core.LogProbabilities(logits.shape, to_numpy(offsets))
        session, empty = open_session(logits), empty_beside(logits)
        scores, ctx.scratch = (empty(*layout) for layout in reader.shapes(session, logits))
        reader.forward(session, (logits, scores, ctx.scratch))
        ctx.save_for_backward(logits)
        return scores

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        (logits,) = ctx.saved_tensors
        gradient = logits.new_empty(logits.shape)
        ctx.reader.backward(open_session(logits), (logits, ctx.scratch, upstream, gradient))
        return gradient, None


def log_probabilities(logits: torch.Tensor, offsets: torch.Tensor) -> Array:
    """`logits.log_softmax(-1).take(offsets)`, and 0 for -1, without a copy of the logits."""
    read: Any = _LogProbabilities
    return read.apply(logits, offsets)
