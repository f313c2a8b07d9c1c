"""The losses as functions."""

from typing import Any

from . import _core, _numpy
from ._call import Array
from ._framework import framework_of
from ._request import Request, from_joint, from_logits
from ._topology import Topology

_REDUCTIONS = ("none", "sum", "mean", "per_token")


def transducer_loss(
    logits: Array,
    targets: Array,
    logit_lengths: Array,
    target_lengths: Array,
    *,
    blank: int,
    topology: str | Topology = "rnnt",
    reduction: str = "none",
    return_occupancies: bool = False,
    return_gradients: bool = False,
    **options: Any,
) -> Any:
    """Minus the log-probability of each transcript, summed over its alignments.

    Args:
        logits: [B, T, U + 1, V] in any floating-point dtype, with any strides. For "ctc" they are
            [B, T, V]. Packed rows are [rows, V].
        targets: [B, U], int32 or int64. Anything may stand past an utterance's length.
        logit_lengths: [B], the frames of each utterance.
        target_lengths: [B], its labels.
        blank: The blank's index. A negative one counts from the last token.
        topology: The name of a built-in one, or a `Topology`.
        reduction: "none", "sum", "mean" (over the batch) or "per_token" (over all labels).
        return_occupancies: Also return [B, T, U + 1, steps], the probability that a path leaves
            each cell by each of `step_names()`.
        return_gradients: For NumPy, which has no autograd: also return the gradient of the reduced
            loss, or of the summed loss with "none".
        options: The topology's options and the modifiers, such as `durations` and
            `fastemit_lambda`; also `band`, `banded`, `max_frames`, `unit_schemas` and
            `temporal_schemas`.

    Returns:
        The loss, in float32, or float64 for float64 input. If more is asked for, a tuple of the
        loss, the occupancies and the gradient, in that order.

    Raises:
        InvalidArgument: A tensor or an option cannot be used. For lengths and labels that are on a
            GPU, the loss is NaN, and the next call or `check()` raises.
    """
    request = from_logits(
        logits, targets, logit_lengths, target_lengths, blank=blank, topology=topology, **options
    )
    return evaluate(request, reduction, return_occupancies, return_gradients)


def joint_loss(
    encoder: Array,
    predictor: Array,
    weight: Array,
    bias: Array,
    targets: Array,
    logit_lengths: Array,
    target_lengths: Array,
    *,
    blank: int,
    activation: str,
    dropout: float = 0.0,
    topology: str | Topology = "rnnt",
    reduction: str = "none",
    return_occupancies: bool = False,
    return_gradients: bool = False,
    **options: Any,
) -> Any:
    """`transducer_loss` of logits that are never stored.

    The logits are `weight @ dropout(activation(encoder[t] + predictor[u])) + bias`.

    Args:
        encoder: [B, T, H]. The products are taken in its dtype, or in autocast's.
        predictor: [B, U + 1, H].
        weight: [V, H].
        bias: [V] or None.
        activation: "relu", "tanh" or "sigmoid".
        dropout: The probability of dropping a hidden unit. The mask follows from PyTorch's
            generator for the device, or from the option `seed`.
        return_gradients: For NumPy: also return a tuple of the four inputs' gradients.

    The other arguments and the result are those of `transducer_loss`.
    """
    request = from_joint(
        *(encoder, predictor, weight, bias, targets, logit_lengths, target_lengths),
        activation=activation,
        dropout=dropout,
        blank=blank,
        topology=topology,
        **options,
    )
    return evaluate(request, reduction, return_occupancies, return_gradients)


def check(like: Array) -> None:
    """Waits for the current stream of a tensor's GPU, and raises if it met a bad utterance."""
    framework_of(like).session(like).synchronize()


def check_reduction(reduction: str) -> None:
    if reduction not in _REDUCTIONS:
        raise _core.OptionError(f"reduction is {reduction!r}; expected one of {_REDUCTIONS}")


def evaluate(request: Request, reduction: str, occupancies: bool, gradients: bool) -> Any:
    framework, inputs, labels, options, topology = request
    check_reduction(reduction)
    divisor = _divisor(request, reduction)
    if (
        isinstance(topology, Topology)
        and topology.learns
        and framework is not _numpy
        and not gradients
    ):
        losses, used = framework.evaluate(inputs, labels, options, True)
        losses, extras = topology.attach_weights(losses, used), [used if occupancies else None]
    elif not gradients:
        losses, *extras = framework.evaluate(inputs, labels, options, occupancies)
    elif framework is _numpy:
        losses, *extras = _numpy.differentiate(inputs, labels, options, occupancies, 1 / divisor)
    else:
        raise _core.OptionError("return_gradients is for NumPy arrays; tensors have autograd")
    if reduction == "per_token":
        losses = losses.sum() / divisor
    elif reduction != "none":
        losses = losses.mean() if reduction == "mean" and divisor > 1 else losses.sum()
    return (losses, *[x for x in extras if x is not None]) if occupancies or gradients else losses


def _divisor(request: Request, reduction: str) -> Any:
    labels = request.labels
    if reduction == "mean":
        return max(labels.logit_lengths.shape[0], 1)
    if reduction != "per_token":
        return 1
    if labels.target_lengths is None:
        raise _core.OptionError("reduction 'per_token' needs target_lengths")
    tokens = labels.target_lengths.sum().clip(1)
    return int(tokens) if request.framework is _numpy else tokens  # NumPy's would widen the loss.
