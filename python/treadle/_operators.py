"""The custom operators `treadle::transducer_loss`, `joint_loss` and `simple_loss`, with backwards.

An operator's arguments are the fields of its inputs, the fields of a `Labels`, and the encoded
options. Only PyTorch's public interfaces are used.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch.autograd.forward_ad import unpack_dual
from torch.overrides import has_torch_function
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from . import _core
from ._call import Inputs, JointInputs, Labels, LogitsInputs, allocate_outputs, forward
from ._options import loss_for
from ._symbolic import symbolic_layouts

_LIBRARY = torch.library.Library("treadle", "DEF")
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

_LABELS = (
    "Tensor? targets, Tensor logit_lengths, Tensor? target_lengths, "
    "Tensor? band_begin, Tensor? band_end, SymInt band_width, "
    "Tensor? unit_arcs, Tensor? unit_weights, Tensor? temporal_arcs, Tensor? temporal_weights"
)


def open_session(like: torch.Tensor) -> _core.Session:
    """Runs on the tensor's device and its current stream, with scratch from PyTorch's pool."""
    if like.is_cpu:
        torch.get_num_threads()  # This applies set_num_threads() to a thread that is new to it.
        return _core.Session(to_dlpack)
    device = like.device
    if not like.is_cuda:
        raise _core.InvalidArgument(f"a tensor is on {device}; expected the CPU or CUDA")
    return _core.Session(
        to_dlpack,
        lambda size: torch.empty(size, dtype=torch.uint8, device=device),
        device.index,
        torch.cuda.current_stream(device).cuda_stream,
        torch.are_deterministic_algorithms_enabled(),
    )


def empty_beside(like: torch.Tensor) -> Callable[[Sequence[Any], str], torch.Tensor]:
    return lambda shape, dtype: like.new_empty(shape, dtype=getattr(torch, dtype))


def _refuse_second_derivative(ctx: Any, *gradients: torch.Tensor) -> NoReturn:
    raise _core.Error("treadle's losses have no second derivative")


def _are_plain(*tensors: torch.Tensor | None) -> bool:
    """Whether nothing traces or intercepts what is done to the tensors."""
    if torch.compiler.is_compiling() or has_torch_function(tensors):
        return False
    for x in tensors:
        if x is not None and (type(x) not in _PLAIN_TYPES or x.is_meta or x.is_neg()):
            return False
    return True


class _Operator:
    """A loss and its backward pass.

    The dispatcher's round trips through Python cost more than a small loss does on a GPU, so calls
    on plain tensors reach the same functions directly.
    """

    def __init__(self, name: str, inputs: str, learned: int) -> None:
        """`inputs` is the schema of the inputs' fields. The first `learned` have gradients."""
        self.learned = learned
        self.labels_at = inputs.count(",") + 1
        self.options_at = self.labels_at + len(Labels._fields)
        shared = f"{inputs}, {_LABELS}, str options"
        self.tensors_at = [at for at, field in enumerate(shared.split(", ")) if "Tensor" in field]
        optional = ", ".join(["Tensor?"] * 4)
        self.operator = self._define(
            name,
            f"({shared}, bool save, bool occupancies) -> (Tensor, {optional})",
            self._forward,
            self._fake_forward,
        )
        self.backward_operator = self._define(
            f"{name}_backward",
            f"({shared}, Tensor saved, Tensor upstream, bool[] wanted) -> ({optional})",
            self._backward,
            self._allocate_gradients,
        )
        register = torch.library.register_autograd
        register(self.operator, self._autograd, setup_context=self._keep, lib=_LIBRARY)
        register(self.backward_operator, _refuse_second_derivative, lib=_LIBRARY)
        methods = {"forward": self._forward_and_keep, "backward": self._autograd}
        self.function: Any = type(
            name, (torch.autograd.Function,), {k: staticmethod(v) for k, v in methods.items()}
        )

    def __call__(self, *args: Any) -> Any:
        tensors = args[: self.learned]
        if not _are_plain(*tensors):
            return self.operator(*args)
        # Without the function, TorchScript's tracer and forward-mode autograd would see nothing.
        traced = torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
        if (
            args[-2]
            or traced
            or any(unpack_dual(x).tangent is not None for x in tensors if x is not None)
        ):
            return self.function.apply(*args)
        return self._forward(*args)

    @staticmethod
    def _define(name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
        _LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
        _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
        torch.library.register_fake(f"treadle::{name}", fake, lib=_LIBRARY)
        return getattr(torch.ops.treadle, name).default

    def _labels(self, args: tuple[Any, ...]) -> Labels:
        return Labels(*args[self.labels_at : self.options_at])

    def _call(self, args: tuple[Any, ...]) -> _core.Call:
        return _core.Call(
            open_session(args[0]),
            loss_for(args[self.options_at]),
            args[: self.labels_at],
            args[self.labels_at : self.options_at],
        )

    def _forward(self, *args: Any) -> tuple[Any, ...]:
        return tuple(
            forward(self._call(args), empty_beside(args[0]), self._labels(args), *args[-2:])
        )

    def _fake_forward(self, *args: Any) -> tuple[Any, ...]:
        labels = self._labels(args)
        layouts = symbolic_layouts(args[: self.labels_at], labels, args[self.options_at])
        return tuple(allocate_outputs(empty_beside(args[0]), layouts, labels, *args[-2:]))

    def _allocate_gradients(self, *args: Any) -> tuple[Any, ...]:
        gradients = [
            tensor.new_empty(tensor.shape) if wanted else None
            for tensor, wanted in zip(args, args[-1], strict=False)
        ]
        return (*gradients, *[None] * (4 - self.learned))

    def _backward(self, *args: Any) -> tuple[Any, ...]:
        gradients = self._allocate_gradients(*args)
        # The temporal schemas, the last two fields of the labels, are large and no longer needed.
        args = (*args[: self.options_at - 2], None, None, *args[self.options_at :])
        self._call(args).backward(args[-3], args[-2], gradients)
        return gradients

    def _keep(self, ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.args = list(inputs[:-2])
        tensors = [inputs[at] for at in self.tensors_at]
        for at in self.tensors_at:
            ctx.args[at] = None
        ctx.save_for_backward(output[1], output[3], output[4], *tensors)
        ctx.mark_non_differentiable(*[x for x in output[1:] if x is not None])
        ctx.set_materialize_grads(False)

    def _forward_and_keep(self, ctx: Any, *args: Any) -> tuple[Any, ...]:
        output = self._forward(*args)
        self._keep(ctx, args, output)
        return output

    def _autograd(self, ctx: Any, upstream: torch.Tensor | None, *unused: None) -> tuple[Any, ...]:
        needed = ctx.needs_input_grad
        gradients: list[torch.Tensor | None] = [None] * len(needed)
        if upstream is None:
            return tuple(gradients)
        saved, unit, temporal, *tensors = ctx.saved_tensors
        args = ctx.args.copy()
        for at, tensor in zip(self.tensors_at, tensors, strict=True):
            args[at] = tensor
        wanted = needed[: self.learned]
        if any(wanted):
            direct = _are_plain(upstream, *args[: self.learned]) and not torch.is_grad_enabled()
            run = self._backward if direct else self.backward_operator
            gradients[: self.learned] = run(*args, saved, upstream, wanted)[: self.learned]
        for at, by_arc in ((self.options_at - 3, unit), (self.options_at - 1, temporal)):
            if needed[at]:
                arcs, weights = args[at - 1], args[at]
                gradients[at] = (by_arc * upstream[arcs[:, 0]]).to(weights)
        return tuple(gradients)


TRANSDUCER_LOSS = _Operator(
    "transducer_loss", "Tensor logits, bool banded, SymInt max_frames", learned=1
)
JOINT_LOSS = _Operator(
    "joint_loss",
    "Tensor encoder, Tensor predictor, Tensor weight, Tensor? bias, Tensor? seed, "
    "str activation, float dropout",
    learned=4,
)
SIMPLE_LOSS = _Operator(
    "simple_loss",
    "Tensor am, Tensor lm, float lm_only_scale, float am_only_scale, bool batch_unigram",
    learned=2,
)


def operator_for(inputs: Inputs) -> _Operator:
    if isinstance(inputs, LogitsInputs):
        return TRANSDUCER_LOSS
    return JOINT_LOSS if isinstance(inputs, JointInputs) else SIMPLE_LOSS
