import math
import threading

import numpy as np
import pytest
import torch
from batches import (
    REFERENCES,
    SMALL_LOSS,
    close,
    gradient,
    random_batch,
    reference,
    same_loss,
    small,
)

import treadle
from treadle import transducer_loss


@pytest.mark.parametrize("name", REFERENCES)
def test_matches_the_peers_recorded_results(name, device):
    batch, options, losses, expected = reference(name, device)
    got = transducer_loss(*batch, **options)
    close(got, losses)
    close(gradient(got, batch[0]), expected, 2e-5)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "per_token"])
def test_reductions_in_pytorch_and_numpy(reduction):
    batch = random_batch()
    losses = transducer_loss(*batch, blank=0)
    expected = losses if reduction == "none" else losses.sum()
    expected = expected / {"mean": 3, "per_token": 7}.get(reduction, 1)
    same_loss(treadle.TransducerLoss(blank=0, reduction=reduction)(*batch), expected, batch[:1])
    arrays = [x.detach().numpy() for x in batch]
    loss, by_logits = transducer_loss(*arrays, blank=0, reduction=reduction, return_gradients=True)
    assert loss.dtype == np.float32
    close(torch.tensor(loss), expected)
    close(torch.tensor(by_logits), gradient(expected, batch[0]))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"topology": "tdt", "durations": [0, 1, 2], "sigma": 0.05},
        {"topology": "target-robust", "skip_frame_penalty": -1, "skip_token_penalty": -2},
        {"topology": "w", "build": "compose", "hat": True, "delay_penalty": 0.1},
    ],
)
def test_gradcheck(options, device):
    logits, *rest = random_batch(device, torch.float64, frames=(3, 2), labels=(1, 2))
    assert torch.autograd.gradcheck(lambda x: transducer_loss(x, *rest, blank=0, **options), logits)


def test_occupancies_count_every_frame_and_label(device):
    batch = random_batch(device)
    _, occupancies = transducer_loss(*batch, blank=0, return_occupancies=True)
    assert treadle.step_names() == ["blank", "label"]
    assert not occupancies.requires_grad
    close(occupancies.sum((1, 2)), torch.stack(batch[2:], dim=1))


def test_packed_rows(device):
    logits, targets, frames, labels = random_batch(device)
    rows = [x[:t, : u + 1].flatten(0, 1) for x, t, u in zip(logits, frames, labels, strict=True)]
    packed = transducer_loss(torch.cat(rows), targets, frames, labels, blank=0, max_frames=6)
    same_loss(packed, transducer_loss(logits, targets, frames, labels, blank=0), [logits])


def test_a_band_keeps_only_its_positions(device):
    logits, *rest = small(device)
    band = treadle.Band(torch.tensor([[0, 0, 1]], device=device), width=2)
    outside = torch.tensor([[0, 0, 1], [0, 0, 1], [1, 0, 0]], device=device).bool()[..., None]
    masked = logits.log_softmax(-1).masked_fill(outside, -math.inf)
    expected = transducer_loss(masked, *rest, blank=0, log_probs=True)
    same_loss(transducer_loss(logits, *rest, blank=0, band=band), expected, [logits])
    kept = torch.stack([logits[:, 0, :2], logits[:, 1, :2], logits[:, 2, 1:]], dim=1)
    same_loss(transducer_loss(kept, *rest, blank=0, band=band, banded=True), expected, [logits])


def test_views(device):
    logits, *rest = small(device)
    expected = transducer_loss(logits, *rest, blank=0)
    close(expected, [SMALL_LOSS])
    permuted = logits.permute(3, 1, 0, 2).contiguous().permute(2, 1, 3, 0)
    sliced = torch.nn.functional.pad(logits, (1, 1), value=9)[..., 1:6]
    offset = torch.nn.functional.pad(logits.flatten(), (1, 0))[1:].view_as(logits)
    negated = torch.complex(logits, -logits).conj().imag
    for view in (permuted, sliced, offset, negated):
        same_loss(transducer_loss(view, *rest, blank=0), expected, [logits])


def test_numpy_views_and_lists():
    logits = small()[0].detach().numpy()
    backwards = logits[:, ::-1, ::-1, ::-1].copy()[:, ::-1, ::-1, ::-1]
    backwards.flags.writeable = False
    assert transducer_loss(backwards, [[1, 2]], [3], [2], blank=0) == pytest.approx([SMALL_LOSS])


@pytest.mark.parametrize("integers", ["u1", "i2", ">i4", "u4", ">u8"])
def test_numpy_byte_orders_and_integer_widths(integers):
    logits, *transcripts = (x.detach().numpy() for x in small())
    arrays = logits.astype(">f4"), *(x.astype(integers) for x in transcripts)
    assert treadle.transducer_loss(*arrays, blank=0) == pytest.approx([SMALL_LOSS])


def test_a_ragged_list_is_refused():
    with pytest.raises(treadle.InvalidArgument, match="pad them"):
        treadle.transducer_loss(torch.zeros(2, 3, 3, 5), [[1, 2], [1]], [3, 3], [2, 1], blank=0)


def test_padding_is_not_read(device):
    logits, _, frames, labels = small(device)
    padded = torch.nn.functional.pad(logits, (0, 0, 0, 3, 0, 5), value=math.nan)
    loss = transducer_loss(padded, [[1, 2, -1, -100, -100]], frames, labels, blank=0)
    close(loss, [SMALL_LOSS])
    assert (gradient(loss, padded)[padded.isnan()] == 0).all()


def test_empty_transcripts_and_batches(device):
    zeros = torch.zeros(1, 3, 1, 5, device=device)
    close(transducer_loss(zeros, [[]], [3], [0], blank=0, reduction="per_token"), 4.828314)
    none = torch.zeros(0, dtype=torch.int64)
    assert transducer_loss(zeros[:0], none[:, None], none, none, blank=0, reduction="mean") == 0


def test_no_path(device):
    zeros = torch.zeros(2, 3, 6, 5, device=device, requires_grad=True)
    batch = zeros, [[1] * 5] * 2, [3, 2], [2, 5]
    losses = transducer_loss(*batch, blank=0, topology="modified")
    close(losses, [3.729701, math.inf])
    assert not gradient(losses, zeros)[1].any()
    close(transducer_loss(*batch, blank=0, topology="modified", zero_infinity=True), [3.729701, 0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gives_a_float32_loss_and_scales_before_rounding(dtype, device):
    costly = torch.tensor([-60000.0, 0], dtype=dtype, device=device).expand(1, 2, 1, 2)
    loss = transducer_loss(costly, [[]], [2], [0], blank=0)
    assert loss.dtype == torch.float32
    close(loss, -2 * costly[:, 0, 0, 0].float())
    logits = torch.tensor([[[[0, -20.0]]]], dtype=dtype, device=device, requires_grad=True)
    with torch.autocast(device.type, dtype):
        scaled = gradient(65536 * transducer_loss(logits, [[]], [1], [0], blank=0), logits)
    assert scaled[0, 0, 0, 1].item() == pytest.approx(65536 * math.exp(-20), rel=0.01)


def test_a_batch_stride_of_two_to_the_31(device):
    logits, targets, frames, labels = small(device)
    storage = torch.empty(2**31 + 45, dtype=torch.float16, device=device)  # Few pages are touched.
    apart = storage.as_strided((2, 3, 3, 5), (2**31, 15, 5, 1))
    apart[0], apart[1] = 0, logits.detach()[0]
    losses = transducer_loss(
        apart, targets.expand(2, 2), frames.expand(2), labels.expand(2), blank=0
    )
    close(losses, [6.255430, SMALL_LOSS])


def test_clamp_comes_before_the_upstream_gradient(device):
    zeros = torch.zeros(1, 1, 2, 5, device=device, requires_grad=True)
    loss = transducer_loss(zeros, [[1]], [1], [1], blank=0, clamp=0.1)
    close(gradient(4 * loss, zeros)[0, 0, 0], [0.4, -0.4, 0.4, 0.4, 0.4])


def test_passes_may_repeat_and_interleave(device):
    batch, other = random_batch(device), random_batch(device)
    before = batch[0].detach().clone()
    first, second = transducer_loss(*batch, blank=0), transducer_loss(*other, blank=0)
    once = gradient(first, batch[0])
    assert torch.equal(gradient(first + second, batch[0]), once)
    assert torch.equal(batch[0], before)
    with torch.no_grad():
        batch[0].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gradient(first, batch[0])


def test_nothing_large_is_allocated_without_a_gradient():
    batch = random_batch(outputs=4096)
    with torch.no_grad(), torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        transducer_loss(*batch, blank=0)
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < 1000


def test_a_second_derivative_is_refused():
    batch = random_batch()
    loss = transducer_loss(*batch, blank=0, reduction="sum")
    (first,) = torch.autograd.grad(loss, batch[0], create_graph=True)
    with pytest.raises(treadle.Error, match="second derivative"):
        (loss + first.square().sum()).backward()


def test_a_forward_mode_derivative_is_refused():
    logits, *rest = random_batch()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        dual = torch.autograd.forward_ad.make_dual(logits.detach(), torch.ones_like(logits))
        transducer_loss(dual, *rest, blank=0)


def test_threads():
    batch = random_batch(frames=(50, 40), labels=(20, 10))
    expected, results = gradient(transducer_loss(*batch, blank=0), batch[0]), []

    def work():
        results.extend(gradient(transducer_loss(*batch, blank=0), batch[0]) for _ in range(5))

    threads = [threading.Thread(target=work) for _ in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert [torch.equal(result, expected) for result in results] == [True] * 15


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": torch.zeros(1, 3, 2, 5)}, "utterance 0"),
        ({"logits": torch.zeros(())}, "logits has 0 axes"),
        ({"logits": torch.zeros(1, 3, 3, 5).long()}, "logits is int64"),
        ({"logit_lengths": [0]}, "utterance 0"),
        ({"logit_lengths": [4]}, "utterance 0"),
        ({"logit_lengths": 3}, "logit_lengths has 0 axes"),
        ({"targets": [[1, 0]]}, "position 1"),
        ({"targets": [[1.0, 2.0]]}, "targets is float64"),
        ({"targets": torch.ones(1, 2).short()}, "targets has an unsupported 16-bit dtype"),
        ({"targets": None}, "targets is missing"),
        ({"logit_lengths": None}, "logit_lengths is missing"),
        ({"max_frames": 2.5}, "max_frames is 2.5; expected a valid int"),
        ({"blank": 5}, "blank is 5"),
        ({"blank": None}, "blank is required"),
        ({"sigma": 0.1}, "does not use sigma"),
        ({"sgima": 0.1}, "no option 'sgima'"),
        ({"topology": "star", "skip_frame_penalty": torch.zeros((), requires_grad=True)}, "a Step"),
        ({"reduction": "avg"}, "reduction is 'avg'"),
        ({"return_gradients": True}, "autograd"),
    ],
)
def test_bad_input(change, message):
    names = "logits", "targets", "logit_lengths", "target_lengths"
    with pytest.raises(ValueError, match=message) as raised:
        transducer_loss(**{**dict(zip(names, small(), strict=True)), "blank": 0, **change})
    assert isinstance(raised.value, treadle.InvalidArgument)


@pytest.mark.parametrize(
    "mistake",
    [{"fastemit": 0.1}, {"topology": "rnn-t"}, {"reduction": "avg"}, {"sigma": "x"}, {"seed": 1}],
)
def test_a_module_refuses_a_misspelling_when_it_is_made(mistake):
    with pytest.raises(treadle.OptionError, match=next(iter(mistake))):
        treadle.TransducerLoss(blank=0, **mistake)
    with pytest.raises(treadle.OptionError, match="activation"):
        treadle.JointLoss(torch.nn.Linear(2, 3), blank=0, activation="gelu", seed=1)
    treadle.TransducerLoss(blank=0, topology="tdt", max_frames=9)  # Durations may follow.


def test_none_is_the_default_and_arrays_may_stand_beside_tensors():
    logits, _, *lengths = small()
    backwards = np.array([[2, 1]])[:, ::-1]
    unset = {"banded": None, "max_frames": None, "band": None, "topology": None}
    close(transducer_loss(logits, backwards, *lengths, blank=0, **unset), [SMALL_LOSS])
