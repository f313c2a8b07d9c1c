"""The simple and smoothed losses, and the pruned step."""

from typing import Any

from . import _core
from ._bands import fill_band
from ._call import Array
from ._loss import evaluate
from ._options import SIMPLE, loss_for
from ._request import from_additive, from_joint
from ._topology import Topology


def simple_loss(
    am: Array,
    lm: Array,
    targets: Array,
    logit_lengths: Array,
    target_lengths: Array,
    *,
    blank: int,
    lm_only_scale: float = 0.0,
    am_only_scale: float = 0.0,
    topology: str | Topology = "rnnt",
    reduction: str = "none",
    return_occupancies: bool = False,
    return_gradients: bool = False,
    **options: Any,
) -> Any:
    """`transducer_loss` of the logits `am[t] + lm[u]`, which are never formed.

    Args:
        am: [B, T, V].
        lm: [B, U + 1, V].
        lm_only_scale: The share of each score that comes from `lm` alone,
        am_only_scale: and from `am` with the utterance's unigram in place of `lm`.

    The other arguments and the result are those of `transducer_loss`.
    """
    request = from_additive(
        *(am, lm, targets, logit_lengths, target_lengths),
        lm_only_scale=lm_only_scale,
        am_only_scale=am_only_scale,
        blank=blank,
        topology=topology,
        **options,
    )
    return evaluate(request, reduction, return_occupancies, return_gradients)


def _check_outputs(options: str, am: int, joint: int) -> None:
    _core.check_pruned_outputs(loss_for(options), am, joint)


def pruned_loss(
    am: Array,
    lm: Array,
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
    s_range: int = 5,
    lm_only_scale: float = 0.25,
    am_only_scale: float = 0.0,
    reduction: str = "none",
    **options: Any,
) -> tuple[Any, Any]:
    """The whole pruned step: `simple_loss`, the band that it points to, and `joint_loss` on that.

    `topology`, `dropout` and the other options are those of `joint_loss`.

    Returns:
        The simple loss and the pruned loss. Train on a weighted sum of the two.
    """
    if options.keys() & {"band", "unit_schemas", "temporal_schemas"}:
        raise _core.OptionError("the pruned step chooses its own band, and takes no schemas")
    transcripts = targets, logit_lengths, target_lengths
    inputs = encoder, predictor, weight, bias
    joint = from_joint(*inputs, *transcripts, activation=activation, blank=blank, **options)
    additive = from_additive(
        am, lm, *transcripts, lm_only_scale=lm_only_scale, am_only_scale=am_only_scale
    )._replace(options=SIMPLE + joint.options)
    simple, occupancies = evaluate(additive, reduction, True, False)
    joint.framework.untraced(_check_outputs)(
        joint.options, joint.framework.as_array(am).shape[-1], len(weight)
    )
    band = fill_band(
        _core.pruned_band,
        *(transcripts[1:], occupancies.shape[1], occupancies, loss_for(joint.options), s_range),
    )
    labels = joint.labels._replace(band_begin=band.begin, band_end=band.end, band_width=band.width)
    return simple, evaluate(joint._replace(labels=labels), reduction, False, False)
