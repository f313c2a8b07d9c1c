"""Alignments and pictures."""

import html
import math
import pickle
from xml.etree import ElementTree

import pytest
import torch
from batches import close, random_batch, random_joint, small

import treadle

TOKENS = ["▁a", "▁naï", "ve", "你好", "<blk>"]


def test_aligns_tokens_and_words(device):
    (path,) = treadle.align(*small(device), blank=4, tokens=TOKENS, frame_shift=0.5)
    assert (path.cost, path.loss) == pytest.approx((6.983418, 6.615928))
    assert [(token.text, token.frame) for token in path.tokens] == [("▁naï", 2), ("ve", 2)]
    assert [(word.text, word.start, word.end) for word in path.words] == [("naïve", 1.0, 1.5)]
    assert [arc.step for arc in path.arcs] == ["blank", "blank", "label", "label", "blank"]


def test_an_alignment_can_be_sent_to_another_process():
    (path,) = treadle.align(*small(), blank=4, tokens=TOKENS)
    copy = pickle.loads(pickle.dumps(path))
    assert (copy, copy.arcs) == (path, path.arcs)
    assert hash(path.words[0]) == hash(tuple(path.words[0]))
    with pytest.raises(treadle.OptionError, match="frame_shift"):
        treadle.align(*small(), blank=4, frame_shift=0)


def test_token_tables_of_every_kind(tmp_path):
    arrays = [x.detach().numpy() for x in small()]
    file = tmp_path / "tokens.txt"
    file.write_text("".join(f"{t} {i}\r\n" for i, t in enumerate(TOKENS)), encoding="utf-8-sig")
    expected = treadle.align(*arrays, blank=4, tokens=TOKENS)
    for tokens in (file, str(file), dict(enumerate(TOKENS)), {t: i for i, t in enumerate(TOKENS)}):
        assert treadle.align(*arrays, blank=4, tokens=tokens) == expected
    with pytest.raises(treadle.InvalidArgument, match="distinct ids"):
        treadle.align(*arrays, blank=4, tokens={"a": 1, "b": 1})


def test_an_utterance_is_drawn_alone_as_it_is_in_its_batch():
    logits, targets, frames, labels = random_batch()
    packed = torch.cat(
        [x[:t, : u + 1].flatten(0, 1) for x, t, u in zip(logits, frames, labels, strict=True)]
    )
    options = {"blank": 0, "view": "heatmap", "title": "one"}
    alone = treadle.draw(logits[1:2], targets[1:2], frames[1:2], labels[1:2], ids=["b"], **options)
    for rows in (logits, packed):
        assert (
            treadle.draw(rows, targets, frames, labels, utterance=1, ids=list("abc"), **options)
            == alone
        )
    whole = treadle.Band(torch.zeros(logits.shape[:2], dtype=torch.int32), logits.shape[2])
    batch = logits, targets, frames, labels
    assert treadle.draw(*batch, utterance=1, ids=list("abc"), band=whole, **options) == alone
    targets[1, 0] = 0
    with pytest.raises(treadle.InvalidArgument, match="utterance 1"):
        treadle.draw(*batch, utterance=1, **options)


def test_a_graph_with_an_absurd_state_is_refused():
    with pytest.raises(treadle.InvalidArgument, match="number the states from 0"):
        treadle.Graph([(0, 10**9, -1)]).get_tot_scores(True, True)


def test_shows_what_was_skipped():
    options = {"topology": "bypass", "skip_token_mode": "constant"}
    assert [t.skipped for t in treadle.align(*small(), blank=0, **options)[0].tokens] == [1, 1]
    assert treadle.align(*small(), blank=0, topology="star")[0].skipped_frames[0].frame == 0
    (lost,) = treadle.align(small()[0], [[1, 2]], [1], [2], blank=0, topology="modified")
    assert (lost.cost, lost.tokens) == (math.inf, [])


def test_aligns_through_the_joint(device):
    joint, rest = random_joint(device)
    paths = treadle.align(treadle.Joint(*joint, "tanh"), *rest, blank=0)
    close(treadle.joint_loss(*joint, *rest, blank=0, activation="tanh"), [p.loss for p in paths])


def text_of(picture):
    return "".join(ElementTree.fromstring(picture._repr_svg_()).itertext())


def test_draws_topologies_graphs_and_batches(device):
    assert "label-2" in text_of(treadle.draw("tdt", durations=[0, 2]))
    assert "▁naï" in text_of(treadle.draw(treadle.grid([1, 2], 3, 5, blank=4), tokens=TOKENS))
    schema = treadle.nemo.GraphRnntLoss(4).get_unit_schema(small(device)[1][0], 5)
    assert "<blk>" in text_of(treadle.draw(schema, tokens=TOKENS))
    for view in ("lattice", "heatmap"):
        assert "▁naï" in text_of(treadle.draw(*small(device), blank=4, tokens=TOKENS, view=view))


def test_a_page_stays_inside_its_frame():
    page = treadle.draw(*small(), blank=4, format="html", title='"></iframe>')
    assert page._repr_svg_() is None
    assert (
        html.unescape(page._repr_html_().split('srcdoc="')[1].split('"')[0]) == page.data.decode()
    )


def test_saves_only_under_a_matching_name(tmp_path):
    picture = treadle.draw("rnnt", format="png")
    picture.save(tmp_path / "rnnt.png")
    assert (tmp_path / "rnnt.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(treadle.OptionError, match="format='svg'"):
        picture.save(tmp_path / "rnnt.svg")
    with pytest.raises(TypeError, match="targets"):
        treadle.draw(torch.zeros(1, 1, 1, 2))
