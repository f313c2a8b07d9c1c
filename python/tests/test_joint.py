from types import SimpleNamespace

import pytest
import torch
from batches import close, gradient, random_joint, same_loss
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

import treadle
from treadle import joint_loss, transducer_loss


def logits_of(encoder, predictor, weight, bias, activation="tanh"):
    hidden = getattr(torch, activation)(encoder[:, :, None] + predictor[:, None])
    return nn.functional.linear(hidden, weight, bias)


@pytest.mark.parametrize(
    ("activation", "options"),
    [("relu", {}), ("tanh", {"topology": "tdt", "durations": [0, 1]}), ("sigmoid", {"hat": True})],
)
def test_equals_the_unfused_loss(activation, options, device):
    joint, rest = random_joint(device, torch.float64)
    fused = joint_loss(*joint, *rest, blank=0, activation=activation, **options)
    unfused = transducer_loss(logits_of(*joint, activation), *rest, blank=0, **options)
    same_loss(fused, unfused, joint, 1e-10)


def test_float64_products_of_more_than_one_panel(device):
    sizes = {"hidden": 133, "outputs": 139, "frames": (23, 9), "labels": (6, 2)}
    joint, rest = random_joint(device, torch.float64, **sizes)
    fused = joint_loss(*joint, *rest, blank=0, activation="tanh")
    same_loss(fused, transducer_loss(logits_of(*joint), *rest, blank=0), joint, 1e-9)


def test_frozen_and_missing_inputs(device):
    (encoder, predictor, weight, _), rest = random_joint(device)
    joint = encoder.detach(), predictor, weight.detach(), None
    fused = joint_loss(*joint, *rest, blank=0, activation="tanh")
    same_loss(fused, transducer_loss(logits_of(*joint), *rest, blank=0), [predictor], 1e-4)


def test_numpy():
    joint, rest = random_joint()
    expected = joint_loss(*joint, *rest, blank=0, activation="relu", dropout=0.2, seed=7)
    arrays = [x.detach().numpy() for x in (*joint, *rest)]
    losses, gradients = joint_loss(
        *arrays, blank=0, activation="relu", dropout=0.2, seed=7, return_gradients=True
    )
    close(torch.tensor(losses), expected)
    for got, tensor in zip(gradients, joint, strict=True):
        close(torch.tensor(got), gradient(expected, tensor))


def test_dropout_follows_pytorchs_generator(device):
    joint, rest = random_joint(device, torch.float64, hidden=4, frames=(3, 2), labels=(1, 2))

    def loss(*joint):
        return joint_loss(*joint, *rest, blank=0, activation="tanh", dropout=0.3)

    def seeded(*joint):
        torch.manual_seed(1)
        return loss(*joint)

    assert not torch.equal(loss(*joint), loss(*joint))
    assert torch.autograd.gradcheck(seeded, joint, nondet_tol=1e-12)
    torch.manual_seed(1)
    same_loss(checkpoint(loss, *joint, use_reentrant=False), seeded(*joint), joint, 1e-12)


def test_autocast_multiplies_in_half_precision(device):
    joint, rest = random_joint(device)
    with torch.autocast(device.type, torch.bfloat16):
        mixed = joint_loss(*joint, *rest, blank=0, activation="tanh")
    halves = [x.bfloat16() for x in joint[:2]]
    assert torch.equal(mixed, joint_loss(*halves, *joint[2:], *rest, blank=0, activation="tanh"))
    same_loss(mixed, transducer_loss(logits_of(*joint), *rest, blank=0), joint, 0.1)


def test_the_determinism_switch_repeats_every_bit(device):
    joint, rest = random_joint(device, hidden=64, frames=(90, 70), labels=(30, 20), outputs=33)
    torch.use_deterministic_algorithms(True)
    try:
        losses = [joint_loss(*joint, *rest, blank=0, activation="relu").sum() for _ in range(2)]
        first, second = (torch.autograd.grad(loss, joint) for loss in losses)
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))


def nemo_joint(*layers, extra=0):
    return SimpleNamespace(
        joint_net=nn.Sequential(*layers),
        num_classes_with_blank=7,
        num_extra_outputs=extra,
        is_adapter_available=lambda: False,
    )


def test_module_shares_a_nemo_joints_layer():
    (encoder, predictor, *_), rest = random_joint()
    joint = nemo_joint(nn.ReLU(), nn.Dropout(0.5), nn.Linear(8, 7))
    module = treadle.JointLoss.from_nemo(joint)
    logits = joint.joint_net.eval()(encoder[:, :, None] + predictor[:, None])
    expected = transducer_loss(logits, *rest, blank=6)
    assert not torch.allclose(module(encoder, predictor, *rest), expected)
    same_loss(
        module.eval()(encoder, predictor, *rest), expected, joint.joint_net.parameters(), 1e-4
    )


def test_module_refuses_a_nemo_joint_that_it_would_get_wrong():
    with pytest.raises(treadle.OptionError, match="2 extra outputs"):
        treadle.JointLoss.from_nemo(nemo_joint(nn.ReLU(), nn.Linear(8, 7), extra=2))
    for layers in ([nn.GELU(), nn.Linear(8, 7)], [nn.ReLU(), nn.Linear(8, 6)]):
        with pytest.raises(treadle.InvalidArgument, match="expected a joint"):
            treadle.JointLoss.from_nemo(nemo_joint(*layers))


def test_module_applies_an_icefall_layers_scale():
    (encoder, predictor, *_), rest = random_joint()
    layer = nn.Linear(8, 7)
    layer.get_weight, layer.get_bias = lambda: 2 * layer.weight, lambda: 3 * layer.bias
    module = treadle.JointLoss.from_icefall(SimpleNamespace(output_linear=layer))
    logits = logits_of(encoder, predictor, 2 * layer.weight, 3 * layer.bias)
    expected = transducer_loss(logits, *rest, blank=0)
    same_loss(module(encoder, predictor, *rest), expected, layer.parameters(), 1e-4)


def test_icefalls_other_joiners():
    class Joiner(nn.Module):
        def __init__(self):
            super().__init__()
            self.output_linear = nn.Linear(8, 7)

        def forward(self, encoder, predictor):
            return self.output_linear(nn.functional.relu(encoder[:, :, None] + predictor[:, None]))

    joiner, ((*inputs, _, _), rest) = Joiner(), random_joint()
    got = treadle.JointLoss.from_icefall(joiner)(*inputs, *rest)
    same_loss(got, transducer_loss(joiner(*inputs), *rest, blank=0), inputs, 1e-4)
    joiner.inner_linear = nn.Linear(8, 8)
    with pytest.raises(treadle.InvalidArgument, match="two layers"):
        treadle.JointLoss.from_icefall(joiner)


def test_module_follows_a_pruned_layer_and_refuses_what_it_cannot_fuse():
    (encoder, predictor, *_), rest = random_joint()
    layer = prune.l1_unstructured(nn.Linear(8, 7), "weight", 0.3)
    module = treadle.JointLoss(layer, blank=0, activation="tanh")
    layer.weight_orig.data *= 2
    got = module(encoder, predictor, *rest)
    logits = layer(torch.tanh(encoder[:, :, None] + predictor[:, None]))
    same_loss(got, transducer_loss(logits, *rest, blank=0), layer.parameters(), 1e-4)

    layer.register_forward_hook(lambda _layer, _inputs, output: output / 2)
    with pytest.raises(treadle.InvalidArgument, match="hook"):
        module(encoder, predictor, *rest)
    with pytest.raises(treadle.InvalidArgument, match="Sequential"):
        treadle.JointLoss(nn.Sequential(layer), blank=0, activation="tanh")
    with pytest.raises(treadle.InvalidArgument, match="joint_loss"):
        transducer_loss((encoder, predictor), *rest, blank=0)
