"""Small random Parakeet checkpoints, held to transformers on real recordings."""

import base64
import json
import random
import shutil
import struct
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from tokenizers import normalizers

import treadle

DATA = Path("/usr/share/pocketsphinx/test/data")
RECORDINGS = [
    DATA / "cards/001.wav",
    DATA / "librivox/sense_and_sensibility_01_austen_64kb-0870.wav",
    DATA / "cards/002.wav",
]
TEXTS = ["ten of clubs", "and mister john dashwood had then leisure", "four queen of clubs"]
TOKENS = 48
BLANK = TOKENS

# The first two have the switches of parakeet-tdt-0.6b-v3 and transformers' defaults for RNN-T.
KINDS = {
    "tdt": (
        {"durations": [0, 1, 2, 3, 4]},
        {"num_mel_bins": 128, "attention_bias": False, "convolution_bias": False},
    ),
    "rnnt": ({"max_symbols_per_step": 3}, {"num_mel_bins": 80, "scale_input": True}),
    "odd": (
        {"hidden_act": "tanh", "num_decoder_layers": 1, "max_symbols_per_step": 2},
        {
            "num_mel_bins": 20,
            "hidden_size": 18,
            "num_attention_heads": 3,
            "hidden_act": "relu",
            "subsampler_hidden_act": "silu",
            "conv_kernel_size": 3,
            "subsampling_factor": 4,
            "subsampling_conv_kernel_size": 5,
            "subsampling_conv_channels": 5,
        },
    ),
}


def samples(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / 32768


def character_map(rules):
    """SentencePiece's compiled rules, with a block of the double array for each node."""
    units, blocks, texts = {}, {b"": 256}, b""
    units[0] = 256 << 10
    for source, target in rules.items():
        key = source.encode()
        for size in range(1, len(key) + 1):
            at = blocks[key[: size - 1]] ^ key[size - 1]
            block = blocks.setdefault(key[:size], 256 * (len(blocks) + 1))
            units[at] = units.get(at, 0) | (at ^ block) << 10 | (size == len(key)) << 8
            units[at] |= key[size - 1]
        units[blocks[key]] = 1 << 31 | len(texts)
        texts += target.encode() + b"\0"
    array = [units.get(at, 0) for at in range(256 * (len(blocks) + 1))]
    return struct.pack(f"<{len(array) + 1}I", 4 * len(array), *array) + texts


def make_tokenizer(kind="bpe"):
    bpe = kind == "bpe"
    model = tokenizers.models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = tokenizers.Tokenizer(model if bpe else tokenizers.models.Unigram())
    rules = {"\t": " ", "\n": " ", "\ufb01": "fi", "e\u0301": "é", "\ufeff": "", "\xa0": " "}
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.Precompiled(character_map(rules)),
            normalizers.Strip(left=False, right=True),
            normalizers.Replace(tokenizers.Regex(" {2,}"), "▁"),
        ]
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    options = {"vocab_size": TOKENS, "special_tokens": ["<unk>", "<pad>"], "show_progress": False}
    trainers = tokenizers.trainers
    tokenizer.train_from_iterator(
        [*TEXTS, "café fit for the queen", "then ten of them had clubs"],
        trainers.BpeTrainer(**options)
        if bpe
        else trainers.UnigramTrainer(unk_token="<unk>", **options),
    )
    tokenizer.add_tokens([f"<{n}>" for n in range(tokenizer.get_vocab_size(), TOKENS)])
    tokenizer.add_special_tokens(["<blank>"])
    return tokenizer


class Checkpoint:
    def __init__(self, folder, kind, reticence=1.5):
        torch.manual_seed(1)
        top, switches = KINDS[kind]
        encoder = {
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "intermediate_size": 48,
            "subsampling_conv_channels": 8,
            "scale_input": False,
            **switches,
        }
        name = "TDT" if kind == "tdt" else "RNNT"
        config = getattr(transformers, f"Parakeet{name}Config")(
            encoder_config=encoder,
            vocab_size=TOKENS + 1,
            blank_token_id=BLANK,
            pad_token_id=1,
            decoder_hidden_size=24,
            **top,
        )
        self.peer = getattr(transformers, f"ParakeetFor{name}")(config).eval()
        for key, tensor in self.peer.state_dict().items():
            if key.endswith("running_var") or ("norm" in key and key.endswith("weight")):
                tensor.uniform_(0.5, 1.5)
            elif tensor.is_floating_point():
                tensor.normal_(0, 1.5 * tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.3)
        self.extractor = transformers.ParakeetFeatureExtractor(
            encoder["num_mel_bins"], preemphasis=None if kind == "odd" else 0.97
        )
        self.spread_out(reticence)
        self.peer.generation_config.decoder_start_token_id = BLANK
        if kind == "tdt":
            self.peer.generation_config.suppress_tokens = list(range(TOKENS + 1, TOKENS + 6))
        self.peer.save_pretrained(folder, max_shard_size="50KB" if kind == "odd" else "1GB")

        self.tokenizer = make_tokenizer()
        if kind == "tdt":
            wrapped = transformers.ParakeetTokenizer(tokenizer_object=self.tokenizer)
            transformers.ParakeetProcessor(self.extractor, wrapped).save_pretrained(folder)
        else:
            self.extractor.save_pretrained(folder)
            self.tokenizer.save(str(folder / "tokenizer.json"))
        self.folder = folder

    @torch.no_grad()
    def spread_out(self, reticence):
        """Without this, one token and one duration would win in every frame."""
        frames = self.peer.get_audio_features(**self.inputs(RECORDINGS[1])).pooler_output[0]
        mean, deviation = frames.mean(0), frames.std(0)
        self.peer.encoder_projector.weight /= deviation[:, None]
        self.peer.encoder_projector.bias.sub_(mean).div_(deviation)
        start = self.peer.decoder(torch.tensor([[BLANK]]))[0]
        self.peer.joint.head.bias -= self.peer.joint(start, (frames - mean) / deviation).mean(0)
        self.peer.joint.head.bias[BLANK] += reticence
        # transformers' TDT search has no limit on the labels in a frame, so keep it from looping.
        self.peer.joint.head.bias[BLANK + 1 : BLANK + 2] -= 3

    def inputs(self, path):
        return self.extractor(
            samples(path), sampling_rate=16000, return_tensors="pt", return_attention_mask=True
        )


@pytest.fixture(scope="module", params=KINDS)
def checkpoint(request, tmp_path_factory):
    return Checkpoint(tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return Checkpoint(tmp_path_factory.mktemp("original"), "tdt").folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@torch.no_grad()
def test_features_encoder_logits_and_loss(checkpoint, device):
    model = treadle.load_model(checkpoint.folder, device=str(device), dtype="float32")
    losses = model.loss(RECORDINGS, TEXTS)
    for path, text, loss in zip(RECORDINGS, TEXTS, losses, strict=True):
        inputs = checkpoint.inputs(path)
        features = inputs.input_features[inputs.attention_mask.bool()]
        np.testing.assert_allclose(model.features(path), features, atol=2e-3)

        labels = checkpoint.tokenizer.encode(text).ids
        expected = checkpoint.peer(
            **inputs,
            decoder_input_ids=torch.tensor([[BLANK, *labels]]),
            labels=torch.tensor([labels]),
            reduction="sum",
        )
        encoder, predictor, weight, bias, activation = model.joint(path, text)
        frames = -(-len(features) // checkpoint.peer.config.encoder_config.subsampling_factor)
        np.testing.assert_allclose(encoder, expected.pooler_output[:, :frames], atol=2e-3)
        hidden = getattr(torch, activation)(torch.tensor(encoder[:, :, None] + predictor[:, None]))
        logits = hidden.numpy() @ weight.T + bias
        np.testing.assert_allclose(logits, expected.logits[:, :frames], atol=2e-3)
        assert loss == pytest.approx(expected.loss.item(), rel=1e-4)

    rounded = treadle.load_model(checkpoint.folder, device=str(device), dtype="bfloat16")
    assert rounded.loss(RECORDINGS, TEXTS) == pytest.approx(losses, rel=0.03)


def test_greedy_tokens(checkpoint, device):
    model = treadle.load_model(checkpoint.folder, device=str(device), dtype="float32")
    heard = model.transcribe(RECORDINGS)
    assert len(set(heard[1].labels)) > 5
    for path, (text, labels) in zip(RECORDINGS, heard, strict=True):
        output = checkpoint.peer.generate(**checkpoint.inputs(path), max_new_tokens=400)
        sequence = output.sequences[0].tolist()
        assert labels == [label for label in sequence if label != BLANK]
        assert text.split() == checkpoint.tokenizer.decode(labels).split()


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_text_is_tokenised_as_the_tokenizer_does(folder, kind):
    tokenizer = make_tokenizer(kind)
    tokenizer.save(str(folder / "tokenizer.json"))
    model = treadle.load_model(folder)
    parts = [*" ".join(TEXTS).split(), *"    \t\n\ufb01\u0301\ufeff\xa0\u2003▁é語eX", "<pad>", "<p"]
    draw = random.Random(0)
    for _ in range(500):
        text = "".join(draw.choices(parts, k=draw.randrange(12)))
        assert model.encode(text) == tokenizer.encode(text).ids, ascii(text)


def test_the_joint_and_the_options_give_the_models_loss(folder):
    model = treadle.load_model(folder, device=torch.device("cpu"), dtype=torch.float32)
    *inputs, activation = model.joint(RECORDINGS[0], TEXTS[0])
    labels = model.encode(TEXTS[0])
    transcripts = [labels], [inputs[0].shape[1]], [len(labels)]
    losses = treadle.joint_loss(*inputs, *transcripts, activation=activation, **model.options)
    assert losses.tolist() == pytest.approx(model.loss(RECORDINGS[:1], TEXTS[:1]), rel=1e-5)


def test_words_are_as_written_and_marks_that_the_model_lacks_are_no_labels(folder):
    model = treadle.load_model(folder)
    text = "\u201cten\u201d (of) clubs;"
    assert model.encode(text) == model.encode(TEXTS[0])
    (review,) = model.align(RECORDINGS[1:2], [text + " X" * 20])
    assert [word.text for word in review.words] == text.split() + ["X"] * 20
    times = [time for one in review.words + review.suspects for time in (one.start, one.end)]
    assert times == [round(time, 2) for time in times]


def test_samples_and_labels_need_no_files(folder):
    model = treadle.load_model(folder)
    (review,) = model.align(RECORDINGS[:1], TEXTS[:1])
    assert [word.text for word in review.words] == TEXTS[0].split()
    assert 0 <= review.words[0].start < review.words[-1].end < 1.2
    assert review.misfit == pytest.approx(sum(one.cost for one in review.suspects) / 3)

    (folder / "tokenizer.json").unlink()
    bare = treadle.load_model(folder)
    (same,) = bare.align([samples(RECORDINGS[0])], [model.encode(TEXTS[0])])
    assert same.arcs == review.arcs
    with pytest.raises(treadle.InvalidArgument, match=r"recording 0.*no tokenizer"):
        bare.loss(RECORDINGS[:1], TEXTS[:1])
    with pytest.raises(treadle.InvalidArgument, match="expected a list"):
        bare.transcribe(str(RECORDINGS[0]))
    with pytest.raises(treadle.InvalidArgument, match="int16"):
        bare.transcribe([np.zeros(800, np.int16)])


@torch.no_grad()
def test_a_long_recording_is_encoded_in_windows_and_searched_with_a_short_memory(tmp_path):
    checkpoint = Checkpoint(tmp_path, "tdt", reticence=3)
    model = treadle.load_model(tmp_path, device="cpu")
    audio = np.resize(samples(RECORDINGS[1]), 2400 * 1280)
    (encoded,) = model.joint(audio, []).encoder
    peer = checkpoint.peer
    rows = peer.encoder.subsampling(torch.tensor(model.features(audio))[None])
    for first in (0, 800, 2000):
        start = max(0, first - 56)
        window = rows[:, start : first + 456]
        positions = peer.encoder.encode_positions(window)
        for layer in peer.encoder.layers:
            window = layer(window, position_embeddings=positions)
        expected = peer.encoder_projector(window)[0, first - start :][:400]
        np.testing.assert_allclose(encoded[first : first + 400], expected, atol=1e-3)

    def predict(labels):
        remembered = labels[max(0, (len(labels) - 9) // 8 * 8) :]
        output, _ = peer.decoder.lstm(peer.decoder.embedding.weight[[BLANK, *remembered]])
        return peer.decoder.decoder_projector(output[-1])

    labels, frame, symbols = [], 0, 0
    predicted = predict(labels)
    while frame < len(encoded):
        logits = peer.joint(predicted, torch.tensor(encoded[frame]))
        label, duration = int(logits[: BLANK + 1].argmax()), int(logits[BLANK + 1 :].argmax())
        if label != BLANK:
            labels.append(label)
            predicted = predict(labels)
        symbols = symbols + 1 if label != BLANK and duration == 0 else 0
        frame += max(duration, symbols % 10 == 0)
    assert len(labels) > 50
    assert model.transcribe([audio])[0].labels == labels


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("model_type", "parakeet_ctc", "model_type is"),
        ("hidden_act", "gelu", "hidden_act is"),
        ("blank_token_id", 49, "blank_token_id is 49"),
        ("durations", [0, 1], "joint.head.weight is"),
        ("encoder_config.hidden_act", "gelu", "hidden_act is"),
        ("encoder_config.conv_kernel_size", 8, "conv_kernel_size is 8"),
        ("encoder_config.subsampling_conv_stride", 3, "subsampling_conv_stride is 3"),
        ("encoder_config.num_key_value_heads", 1, "num_key_value_heads is 1"),
        ("encoder_config.num_mel_bins", 80, "feature_size is 128"),
        ("encoder_config.num_hidden_layers", 3, "lack encoder.layers.2"),
        ("encoder_config.hidden_size", 1 << 20, "subsampling.linear.weight is"),
    ],
)
def test_an_unsupported_config_is_refused_by_name(folder, name, value, message):
    part, _, key = name.rpartition(".")
    edit(folder / "config.json", lambda config: config.get(part, config).update({key: value}))
    with pytest.raises(treadle.InvalidArgument, match=message):
        treadle.load_model(folder)


@pytest.mark.parametrize(
    ("normalizer", "message"),
    [
        ({"type": "BertNormalizer"}, "BertNormalizer"),
        ({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(b"abc").decode()}, "dam"),
    ],
)
def test_an_unusable_tokenizer_still_transcribes(folder, normalizer, message):
    expected = treadle.load_model(folder).transcribe(RECORDINGS[:1])
    edit(folder / "tokenizer.json", lambda tokenizer: tokenizer.update(normalizer=normalizer))
    model = treadle.load_model(folder)
    assert model.transcribe(RECORDINGS[:1]) == expected
    with pytest.raises(treadle.InvalidArgument, match=message):
        model.encode("ten")


def test_a_hub_name_is_fetched(folder, monkeypatch):
    asked = []

    def download(name, revision, allow_patterns):
        asked.append((name, revision))
        return folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert len(treadle.load_model("owner/model", revision="v1").tokens) == TOKENS + 1
    with pytest.raises(treadle.InvalidArgument, match="neither a folder"):
        treadle.load_model(folder / "missing")
    assert asked == [("owner/model", "v1")]
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(treadle.Error, match="pip install huggingface_hub"):
        treadle.load_model("owner/model")
