import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import treadle
from treadle import k2

REFERENCES = json.loads((Path(__file__).parents[2] / "tests/data/pruned.json").read_text())
TARGETS = torch.tensor([[1, 2, 3, 1, 2], [2, 2, 1, 0, 0]])
LENGTHS = torch.tensor([8, 6]), torch.tensor([5, 3])


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def step_inputs(outputs=5):
    return leaves((2, 8, 5), (2, 6, 5), (2, 8, 3), (2, 6, 3), (outputs, 3), (outputs,))


@pytest.mark.parametrize("known", REFERENCES, ids=lambda known: known["rnnt_type"])
def test_k2s_calls_give_k2s_numbers(known, device):
    def get(name):
        return torch.tensor(known[name], device=device)

    def check(actual, name):
        assert_close(actual, get(name), atol=2e-5, rtol=1e-5)

    am, lm, logits = (get(name).requires_grad_() for name in ("am", "lm", "pruned_logits"))
    symbols, boundary = get("symbols"), get("boundary")
    rest = boundary, known["rnnt_type"], 0.0, "none"
    check(k2.rnnt_loss_simple(lm, am, symbols, 0, *rest), "simple_loss")
    scales = known["lm_only_scale"], known["am_only_scale"]
    loss, (px_grad, py_grad) = k2.rnnt_loss_smoothed(lm, am, symbols, 0, *scales, *rest, True)
    ranges = k2.get_rnnt_prune_ranges(px_grad, py_grad, boundary, known["s_range"])
    pruned = k2.rnnt_loss_pruned(logits, symbols, ranges, 0, *rest)
    (loss + pruned).sum().backward()
    results = {"smoothed_loss": loss, "px_grad": px_grad, "py_grad": py_grad, "ranges": ranges}
    results |= {"am_gradient": am.grad, "lm_gradient": lm.grad}
    results |= {"pruned_loss": pruned, "pruned_gradient": logits.grad}
    for name, result in results.items():
        check(result, name)


def test_k2s_ranges_widen_and_take_empty_transcripts():
    for frames, labels, width, expected in [(2, 10, 6, 19.313255), (3, 0, 1, 4.828314)]:
        am, lm = torch.zeros(2, frames, 5), torch.zeros(2, labels + 1, 5)
        symbols = torch.ones(2, labels, dtype=torch.int64)
        boundary = torch.tensor([[0, 0, labels, frames]] * 2)
        _, occupancies = k2.rnnt_loss_simple(lm, am, symbols, 0, boundary, return_grad=True)
        ranges = k2.get_rnnt_prune_ranges(*occupancies, boundary, 3)
        assert ranges.shape == (2, frames, width)
        logits = sum(k2.do_rnnt_pruning(am, lm, ranges))
        assert k2.rnnt_loss_pruned(logits, symbols, ranges, 0, boundary) == pytest.approx(expected)


def test_the_pruned_step_is_its_parts():
    inputs = am, lm, encoder, predictor, weight, bias = step_inputs()
    ours = treadle.pruned_loss(*inputs, TARGETS, *LENGTHS, blank=0, activation="tanh", s_range=3)

    simple, occupancies = treadle.simple_loss(
        am, lm, TARGETS, *LENGTHS, blank=0, lm_only_scale=0.25, return_occupancies=True
    )
    band = treadle.pruned_band(occupancies, *LENGTHS, s_range=3)
    ranges = band.begin.unsqueeze(2) + torch.arange(3)
    logits = sum(k2.do_rnnt_pruning(encoder, predictor, ranges)).tanh() @ weight.T + bias
    pruned = treadle.transducer_loss(logits, TARGETS, *LENGTHS, blank=0, band=band, banded=True)
    assert_close(ours, (simple, pruned))
    gradients = [
        torch.autograd.grad((0.5 * a + b).sum(), inputs) for a, b in (ours, (simple, pruned))
    ]
    assert_close(*gradients)


def test_a_wide_band_gives_the_full_loss_for_tdt_on_numpy():
    inputs = [x.detach().numpy() for x in step_inputs(outputs=8)]
    transcripts = [x.numpy() for x in (TARGETS, *LENGTHS)]
    options = {"blank": -1, "activation": "relu", "topology": "tdt", "durations": [0, 1, 2]}
    _, pruned = treadle.pruned_loss(*inputs, *transcripts, s_range=99, **options)
    np.testing.assert_allclose(pruned, treadle.joint_loss(*inputs[2:], *transcripts, **options))


def test_simple_loss_has_derivatives_and_compiles():
    def loss(am, lm):
        scales = {"lm_only_scale": 0.2, "am_only_scale": 0.1}
        return treadle.simple_loss(am, lm, TARGETS, *LENGTHS, blank=0, **scales)

    inputs = leaves((2, 8, 4), (2, 6, 4))
    assert torch.autograd.gradcheck(loss, inputs)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(*(torch.autograd.grad(f(*inputs).sum(), inputs) for f in (compiled, loss)))


def test_alignment_restriction_gives_the_worked_value(device):
    t, u, v = torch.meshgrid(*(torch.arange(float(n)) for n in (4, 3, 5)), indexing="ij")
    logits = (2 * torch.sin(1 + t + 2 * u + 3 * v + t * v)).unsqueeze(0).to(device)
    alignment = torch.tensor([[1, 2]], device=device)
    band = treadle.alignment_band(alignment, [4], [2], frames=4, left=0, right=1)
    loss = treadle.transducer_loss(logits, [[1, 0]], [4], [2], blank=4, band=band)
    assert loss.item() == pytest.approx(10.866475049)


def test_am_has_the_joints_tokens():
    am, lm, weight = torch.zeros(1, 3, 8), torch.zeros(1, 2, 8), torch.zeros(8, 8)
    options = {"blank": -1, "activation": "tanh", "topology": "tdt", "durations": [0, 1, 2]}
    with pytest.raises(treadle.InvalidArgument, match="8 outputs, but the joint has 5 tokens"):
        treadle.pruned_loss(am, lm, am, lm, weight, None, [[1]], [3], [1], **options)
