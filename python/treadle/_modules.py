"""The losses as PyTorch modules."""

from typing import Any

import torch

from ._core import InvalidArgument, OptionError, check_activation, check_options
from ._loss import check_reduction, joint_loss, transducer_loss
from ._options import decode
from ._topology import describe

_ACTIVATIONS = {torch.nn.ReLU: "relu", torch.nn.Tanh: "tanh", torch.nn.Sigmoid: "sigmoid"}
_PYTHON_KEYWORDS = (
    "reduction",
    "return_occupancies",
    "return_gradients",
    "band",
    "unit_schemas",
    "temporal_schemas",
)


class _Configured(torch.nn.Module):
    """Holds keyword arguments for a loss in `options`, which may be changed between steps."""

    def __init__(self, own: tuple[str, ...], **options: Any) -> None:
        """`own` names the keywords that only this loss has."""
        super().__init__()
        self.options = options
        if not torch.compiler.is_compiling():
            self._check_spelling((*_PYTHON_KEYWORDS, *own))

    def _check_spelling(self, others: tuple[str, ...]) -> None:
        """Whether the options go together shows only at a call, which may bring more of them."""
        options = {name: value for name, value in self.options.items() if name not in others}
        check_options(decode(describe(options.pop("topology", "rnnt"), options)))
        check_reduction(self.options.get("reduction", "none"))
        if "activation" in self.options:
            check_activation(self.options["activation"])

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.options.items())


class TransducerLoss(_Configured):
    """`transducer_loss` with its keyword arguments set. Those of `forward` override them."""

    def __init__(self, *, blank: int, **options: Any) -> None:
        super().__init__(("banded", "max_frames"), blank=blank, **options)

    def forward(
        self,
        logits: torch.Tensor,
        targets: torch.Tensor,
        logit_lengths: torch.Tensor,
        target_lengths: torch.Tensor,
        **options: Any,
    ) -> Any:
        options = {**self.options, **options}
        return transducer_loss(logits, targets, logit_lengths, target_lengths, **options)


def _is_scaled(layer: torch.nn.Module) -> bool:
    """icefall's ScaledLinear class keeps a learned scale apart from its weight."""
    return hasattr(layer, "get_weight")


def _parameters_of(layer: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The weight and the bias that a call of the layer would use."""
    probe = called = None
    if layer._forward_pre_hooks or layer._forward_hooks:
        # Pruning and weight normalisation compute the weight in a hook.
        probe = layer.weight.new_ones(1, layer.in_features)
        called = layer(probe)
    scaled = _is_scaled(layer)
    weight, bias = (layer.get_weight(), layer.get_bias()) if scaled else (layer.weight, layer.bias)
    if probe is not None and called is not None:
        plain = torch.nn.functional.linear(probe, weight, bias)
        if not torch.allclose(called, plain, equal_nan=True):
            raise InvalidArgument("a hook changes the output layer's result, which cannot be fused")
    return weight, bias


class JointLoss(_Configured):
    """`joint_loss` with the joint network's output layer, which is kept as `output`.

    The layer is shared, not copied, so the model that it came from goes on decoding with it.
    Dropout applies in training mode only.
    """

    def __init__(
        self,
        output: torch.nn.Linear,
        *,
        blank: int,
        activation: str,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        own = "activation", "dropout", "seed"
        super().__init__(own, blank=blank, activation=activation, dropout=dropout, **options)
        if type(output).forward is not torch.nn.Linear.forward and not _is_scaled(output):
            raise InvalidArgument(
                f"the output layer is a {type(output).__name__}, whose own forward would be left "
                "out; give an nn.Linear, or its whole weight and bias to joint_loss"
            )
        self.output = output

    @classmethod
    def from_nemo(cls, joint: Any, **options: Any) -> "JointLoss":
        """Takes the activation, dropout and output layer of a NeMo `RNNTJoint`."""
        activation, *dropouts, output = joint.joint_net
        if (
            type(activation) not in _ACTIVATIONS
            or [type(layer) for layer in dropouts] not in ([], [torch.nn.Dropout])
            or output.out_features != joint.num_classes_with_blank
            or joint.is_adapter_available()
        ):
            raise InvalidArgument(
                "expected a joint of one activation, optional dropout and one layer for all "
                f"outputs, without adapters; it is {joint}"
            )
        if joint.num_extra_outputs > 0 and "topology" not in options:
            raise OptionError(
                f"the joint has {joint.num_extra_outputs} extra outputs; give topology='tdt' with "
                "durations, or topology='multi-blank' with big_blank_durations"
            )
        found = {
            "blank": -1,
            "activation": _ACTIVATIONS[type(activation)],
            "dropout": dropouts[0].p if dropouts else 0.0,
        }
        return cls(output, **{**found, **options})

    @classmethod
    def from_icefall(cls, joiner: Any, *, blank: int = 0, **options: Any) -> "JointLoss":
        """Takes the output layer and the activation of an icefall `Joiner`."""
        if hasattr(joiner, "inner_linear"):
            raise InvalidArgument("the joiner has two layers after its activation; expected one")
        # A joiner keeps no record of its activation but the name that its `forward` calls.
        code = getattr(getattr(joiner, "forward", None), "__code__", None)
        activation = "relu" if code is not None and "relu" in code.co_names else "tanh"
        return cls(joiner.output_linear, **{"blank": blank, "activation": activation, **options})

    def forward(
        self,
        encoder: torch.Tensor,
        predictor: torch.Tensor,
        targets: torch.Tensor,
        logit_lengths: torch.Tensor,
        target_lengths: torch.Tensor,
        **options: Any,
    ) -> Any:
        """`encoder` [B, T, H] and `predictor` [B, U + 1, H] are already projected."""
        options = {**self.options, **options}
        if not self.training:
            options["dropout"] = 0.0
        weight, bias = _parameters_of(self.output)
        return joint_loss(
            encoder, predictor, weight, bias, targets, logit_lengths, target_lengths, **options
        )
