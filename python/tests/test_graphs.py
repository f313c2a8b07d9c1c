"""Templates, schemas, graphs, and NeMo's graph losses."""

import json
import math

import numpy as np
import pytest
import torch
from batches import DATA, close, gradient, random_batch, random_joint, reference, same_loss

import treadle
import treadle._torch
from treadle import Graph, Step, Topology, nemo, transducer_loss

RNNT = [Step("blank", frames=1, reads="blank"), Step("label", advance=1, reads="label")]


def star(weight):
    return Topology([*RNNT, Step("skip", frames=1, weight=weight, when="not-last-frame")])


def star_loss(batch, penalty):
    return transducer_loss(*batch, blank=0, topology="star", skip_frame_penalty=penalty)


def test_a_template_equals_the_built_in(device):
    batch = random_batch(device)
    expected = star_loss(batch, -0.5)
    same_loss(transducer_loss(*batch, blank=0, topology=star(-0.5)), expected, batch[:1])
    text = treadle.template("star", skip_frame_penalty=-0.5)
    close(transducer_loss(*batch, blank=0, topology_template=text), expected)


def test_a_template_with_states_is_pytorchs_ctc():
    def step(name, source, destination, reads, **rest):
        return Step(name, frames=1, reads=reads, source=source, destination=destination, **rest)

    steps = [
        step("wait", "gap", "gap", "blank"),
        step("enter", "gap", "unit", "label", advance=1),
        step("stay", "unit", "unit", "previous-label"),
        step("next", "unit", "unit", "label", advance=1, when=["new-label"]),
        step("leave", "unit", "gap", "blank"),
    ]
    ctc = Topology(steps, states=["unit", "gap"], start="gap", frame_rows=True)
    logits, *rest = random_batch(frames=(9, 8), labels=(3, 4))
    rows = logits[:, :, 0]
    expected = torch.nn.CTCLoss(reduction="none")(rows.log_softmax(-1).transpose(0, 1), *rest)
    same_loss(transducer_loss(rows, *rest, blank=0, topology=ctc), expected, [logits])


def test_a_steps_weight_is_learned(device):
    batch = random_batch(device, torch.float64)
    weight = torch.tensor(-0.5, dtype=torch.float64, requires_grad=True)
    topology = star(weight)
    assert torch.autograd.gradcheck(
        lambda _: transducer_loss(*batch, blank=0, topology=topology), weight
    )


def test_bad_templates():
    with pytest.raises(treadle.InvalidArgument, match=r"line 3.*unknown output 'lable'"):
        Topology([*RNNT, Step("typo", frames=1, reads="lable")])
    with pytest.raises(treadle.InvalidArgument, match="one word"):
        Topology([Step("a#b", frames=1)])
    with pytest.raises(treadle.InvalidArgument, match="no state 'end'"):
        Topology(RNNT, final=["end"])


def schemas(batch, **options):
    logits, targets, frames, labels = batch
    size = logits.shape[-1]
    return (
        [treadle.unit_schema(y[:u], size, **options) for y, u in zip(targets, labels, strict=True)],
        [treadle.temporal_schema(t, size, **options) for t in frames],
    )


def test_schemas_of_the_callers_own(device):
    logits, _, frames, _ = batch = random_batch(device)
    unit, temporal = schemas(batch, blank=0, topology="star", skip_frame_penalty=-0.5)
    own = {"blank": 0, "unit_schemas": unit, "temporal_schemas": temporal}
    same_loss(transducer_loss(logits, None, frames, None, **own), star_loss(batch, -0.5), [logits])
    with pytest.raises(treadle.InvalidArgument, match="2 unit_schemas for 3 utterances"):
        transducer_loss(logits, None, frames, None, blank=0, unit_schemas=unit[:2])


def test_arc_weights_are_learned(device):
    joint, (_, frames, _) = random_joint(device, torch.float64, frames=(2, 2), labels=(1, 1))
    either = [(0, 0, 0), (0, 1, 1), (0, 1, 2), (1, 1, 0), (1, 2, -1)]
    unit = Graph(either, unit_positions=[0, 0, 0, 1, -1])
    temporal = treadle.temporal_schema(2, 7, blank=0)

    def loss(unit_scores, temporal_scores, bias):
        unit.scores, temporal.scores = unit_scores, temporal_scores
        own = {"unit_schemas": unit, "temporal_schemas": temporal, "activation": "tanh"}
        return treadle.joint_loss(*joint[:3], bias, None, frames, None, blank=0, **own)

    weights = [torch.randn(g.num_arcs).to(joint[0]).requires_grad_() for g in (unit, temporal)]
    assert torch.autograd.gradcheck(loss, (*weights, joint[3]), nondet_tol=1e-12)


def test_total_scores(device):
    graph = Graph(torch.tensor([[0, 1, 5], [0, 1, 6], [1, 2, -1]], device=device))
    graph.scores = torch.tensor([0.25, 0.5, 2], device=device).log().requires_grad_()
    total = graph.get_tot_scores(use_double_scores=True, log_semiring=True)
    assert total.dtype == torch.float64
    close(total, [math.log(1.5)])
    close(gradient(3 * total, graph.scores), [1, 2, 3])
    close(gradient(graph.get_tot_scores(False, log_semiring=False), graph.scores), [0, 1, 1])


def test_graphs_in_numpy():
    options = {"blank": 0, "topology": "modified"}
    unit, temporal = (
        treadle.unit_schema([1, 2], 3, **options),
        treadle.temporal_schema(4, 3, **options),
    )
    both = Graph.stack([treadle.compose(unit, temporal), treadle.grid([1, 2], 4, 3, **options)])
    assert np.exp(both.get_tot_scores(True, True)) == pytest.approx([6, 6])
    assert both[-1].shape == both[1].shape
    with pytest.raises(treadle.InvalidArgument, match="the unit schema comes first"):
        treadle.compose(temporal, unit)
    k2_arcs = np.array([[0, 1, -1, np.float32(-2.5).view(np.int32)]], np.int32)
    assert Graph(k2_arcs).get_tot_scores(False, True) == [-2.5]


def test_bad_graphs():
    with pytest.raises(treadle.InvalidArgument, match="cycle"):
        Graph([(0, 0, 1), (0, 1, -1)]).get_tot_scores(True, True)
    with pytest.raises(treadle.InvalidArgument, match=r"scores is \[2\], but there are 1 arcs"):
        Graph([(0, 1, -1)], scores=[0.0, 0.0]).get_tot_scores(True, True)
    with pytest.raises(treadle.InvalidArgument, match="weights given as scores"):
        Graph([(0, 1, -1, -3)])
    with pytest.raises(treadle.InvalidArgument, match="32 bits"):
        Graph([(0, 2**32 + 1, -1)]).table()


def rows(graph, *names):
    columns = [
        getattr(graph, name).tolist() for name in ("sources", "destinations", "labels", *names)
    ]
    return sorted(map(list, zip(*columns, strict=True)))


@pytest.mark.parametrize("case", json.loads((DATA / "graphs.json").read_text()))
def test_graphs_are_nemos(case):
    loss, units = nemo.GraphRnntLoss(case["blank"]), torch.tensor(case["targets"])
    frames, size, both = case["num_frames"], case["vocab_size"], ("aux_labels", "unit_positions")
    assert rows(loss.get_unit_schema(units, size), *both) == sorted(case["unit_schema"])
    temporal = loss.get_temporal_schema(frames, size, units.device)
    assert rows(temporal, "aux_labels") == sorted(case["temporal_schema"])
    assert rows(loss.get_grid(units, frames, size), *both) == sorted(case["grid"])


def test_relabel_states():
    numbers = nemo.GraphRnntLoss.relabel_states(torch.arange(11), n=3, m=3)
    assert numbers.tolist() == [0, 2, 5, 1, 4, 7, 3, 6, 8, 9, 10]


@pytest.mark.parametrize("grid", [True, False])
@pytest.mark.parametrize("return_graph", [True, False])
@pytest.mark.parametrize("name", ["rnnt-blank-last", "w-allow-ignore-weighted"])
def test_nemo_graph_losses(name, return_graph, grid, device):
    batch, options, losses, expected = reference(name, device)
    kind = nemo.GraphWTransducerLoss if options.pop("topology", "") == "w" else nemo.GraphRnntLoss
    module = kind(
        **options, use_grid_implementation=grid, double_scores=grid, return_graph=return_graph
    )
    got = module(*batch)[0] if return_graph else module(*batch)
    assert got.dtype == (torch.float64 if grid else torch.float32)
    close(got, losses)
    close(gradient(got, batch[0]), expected)


def test_weighted_graphs_index_the_logits(device):
    logits, targets, frames, labels = random_batch(device)
    logits.detach()[2, 1:] = math.nan
    module = nemo.GraphRnntLoss(0)
    graphs = module.get_weighted_graphs(logits, targets, frames, labels)
    real = graphs.labels != -1
    indices = (
        module.get_batch_indices(graphs),
        graphs.aux_labels,
        graphs.unit_positions,
        graphs.labels,
    )
    expected = logits.log_softmax(-1)[indices][real]
    close(graphs.scores[real], expected)
    close(
        logits.log_softmax(-1).take(module.get_logits_indices(graphs, logits.shape)[real]), expected
    )
    assert gradient(graphs.get_tot_scores(False, True), logits).isfinite().all()
    with pytest.raises(treadle.InvalidArgument):
        module.get_weighted_graphs(logits, targets, frames + 1, labels)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(3, 5, 4, 37), (2, 6, 9), (1, 1, 1, 1)])
def test_any_arcs_read_the_logits_under_any_upstream_gradient(shape, dtype, device):
    logits = torch.randn(shape[::-1], device=device).to(dtype).requires_grad_()
    view = logits.permute(*reversed(range(len(shape))))
    offsets = torch.randint(-1, view.numel(), (200,), device=device)
    offsets[:3] = torch.tensor([0, min(1, view.numel() - 1), -1])
    upstream = torch.randn(200, device=device)
    upstream[offsets < shape[-1]] = 0
    upstream[:2] = torch.tensor([1, -1])  # The first row's mass cancels, and its gradient does not.
    got = treadle._torch.log_probabilities(view, offsets)
    expected = view.to(got.dtype).log_softmax(-1).take(offsets) * (offsets >= 0)
    close(got, expected)
    tolerance = 2e-2 if dtype == torch.bfloat16 else 1e-5
    for sign in (1, -1):
        close(*(gradient(x * sign * upstream, logits) for x in (got, expected)), tolerance)


def test_a_batch_of_lattices_is_its_grids():
    _, targets, frames, labels = random_batch()
    module = nemo.GraphWTransducerLoss(0, eps_weight=-1)
    batch = module.get_graphs_batched(frames, targets, labels, 7)
    for graph, y, t, u in zip(batch, targets, frames, labels, strict=True):
        names = "aux_labels", "unit_positions", "scores"
        assert rows(graph, *names) == rows(module.get_grid(y[:u], t, 7), *names)


class Star(nemo.GraphTransducerLossBase):
    """Skips a frame under the label V, with a learned penalty."""

    def __init__(self, use_grid_implementation):
        super().__init__(use_grid_implementation)
        self.penalty = torch.nn.Parameter(torch.tensor(-0.5))

    def get_unit_schema(self, units_tensor, vocab_size):
        arcs = []
        for u, label in enumerate([*units_tensor.tolist(), -1]):
            arcs += [(u, u, 0), (u, u, vocab_size), (u, u + 1, label)]
        graph = Graph(torch.tensor(arcs))
        graph.unit_positions = graph.sources.clone()
        graph.unit_positions[-1] = -1
        graph.scores = self.penalty * (graph.labels == vocab_size)
        return graph

    def get_temporal_schema(self, num_frames, vocab_size, device):
        arcs = [(t, t + (v == 0), v) for t in range(num_frames) for v in range(vocab_size)]
        arcs += [(t, t + 1, vocab_size) for t in range(num_frames - 1)]
        frames = [arc[0] for arc in arcs]
        return Graph(torch.tensor([*arcs, (num_frames, num_frames + 1, -1)]), [*frames, -1])

    def get_grid(self, units_tensor, num_frames, vocab_size):
        return self.get_composed_lattice(units_tensor, num_frames, vocab_size)


@pytest.mark.parametrize("grid", [True, False])
def test_a_subclass_gets_its_own_loss(grid, device):
    batch, module = random_batch(device), Star(grid)
    expected = transducer_loss(*batch, blank=0, topology=star(module.penalty))
    same_loss(module(*batch), expected, [batch[0], module.penalty])


@pytest.mark.parametrize("grid", [True, False])
def test_a_subclass_runs_inside_a_compiled_model(grid):
    batch, module = random_batch(), Star(grid)
    compiled = torch.compile(module, backend="aot_eager")
    same_loss(compiled(*batch), module(*batch), [batch[0], module.penalty])


def test_a_template_compiles_into_one_graph():
    batch, module = random_batch(), treadle.TransducerLoss(blank=0, topology=star(-0.5))
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="eager")
    close(compiled(*batch), star_loss(batch, -0.5))


@pytest.mark.parametrize("grid", [False, True])
def test_overriding_one_method_of_the_rnnt_loss(grid):
    class Reversed(nemo.GraphRnntLoss):
        def get_unit_schema(self, units_tensor, vocab_size):
            return super().get_unit_schema(units_tensor.flip(0), vocab_size)

    logits, _, *lengths = random_batch(frames=(4,), labels=(3,))
    got = Reversed(0, use_grid_implementation=grid)(logits, torch.tensor([[1, 2, 3]]), *lengths)
    same_loss(got, transducer_loss(logits, [[3, 2, 1]], *lengths, blank=0), [logits])
