import random
from types import SimpleNamespace

import llama_cpp
import pytest
from gguf import TokenType
from gguf.vocab import bytes_to_unicode

from backends.llama.model.windows import WINDOW
from tests.support.models.puppet import byte_vocab, real_vocab, sentencepiece_vocab, write_puppet
from tests.support.workers import running_worker

BUILT = {"bytes": byte_vocab, "sentencepiece": sentencepiece_vocab}
REAL = ("falcon", "phi-3", "gpt-2", "llama-spm")
MARKERS = ("<|turn|>", "<|channel>", "<|channel>x", "[é]")
FRAGMENTS = (
    *("Hello", " world", "'s", " ", "  ", "\n", "\t", "12345", "...", "é", "漢字", "🙂", "<", "|>"),
    *("-" * 70, " " * 90, *map(chr, range(32)), "\x7f"),
)


@pytest.fixture(
    scope="module", params=[*BUILT, *(pytest.param(name, marks=pytest.mark.slow) for name in REAL)]
)
def model(request, tmp_path_factory):
    vocab = BUILT[request.param]() if request.param in BUILT else real_vocab(request.param)
    vocab = vocab.with_control(MARKERS[0]).with_user_defined(*MARKERS[1:])
    path = write_puppet(tmp_path_factory.mktemp("model") / "model.gguf", [], vocab=vocab)
    with running_worker("backends.llama") as worker:
        worker.load(path, threads=1, context_size=64)
        space = " " if vocab.keys["model"] == "llama" else ""
        # Falcon has no token for some control characters, and llama.cpp drops them.
        letters, tokens = bytes_to_unicode(), set(vocab.keys["tokens"])
        fragments = [
            text
            for text in FRAGMENTS
            if space or {letters[byte] for byte in text.encode()} <= tokens
        ]
        yield SimpleNamespace(
            worker=worker, vocab=vocab, path=path, space=space, fragments=fragments
        )


def babble(model, rng, count, markers=()):
    return "".join(rng.choices([*model.fragments, *markers * 4], k=count))


def spelled(worker, ids):
    return b"".join(worker.pieces(ids)).decode()


def test_every_token_is_spelled_as_the_file_has_it(model):
    keys = model.vocab.keys
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}

    def decode(text, kind):
        if kind == TokenType.BYTE:
            return bytes.fromhex(text[3:5])
        if kind != TokenType.NORMAL:
            return text.encode()
        return text.replace("▁", " ").encode() if model.space else bytes(map(byte_of.get, text))

    expected = list(map(decode, keys["tokens"], keys["token_type"]))
    assert model.worker.pieces(range(len(expected))) == expected
    assert model.worker.facts.vocabulary.longest_token_bytes == max(map(len, expected))


def test_special_tokens_come_from_the_file(model):
    facts, keys = model.worker.facts.vocabulary, model.vocab.keys
    assert facts.bos == keys.get("bos_token_id", keys["eos_token_id"])
    assert facts.eos == keys["eos_token_id"]
    assert facts.eos in facts.end_tokens
    assert facts.adds_leading_space == bool(model.space)
    special = {token.text: (token.id, token.control) for token in facts.special_tokens}
    for marker in MARKERS:
        assert special[marker] == (model.vocab.id_of(marker), marker == MARKERS[0])


def test_text_round_trips(model):
    for seed in range(50):
        text = babble(model, random.Random(seed), 20)
        ids = model.worker.tokenize(text, as_prompt=False)
        assert spelled(model.worker, ids) == model.space + text


def test_ids_equal_those_of_llama_cpp_for_short_texts_and_across_windows(model):
    reference = llama_cpp.Llama(str(model.path), vocab_only=True, n_ctx=8, verbose=False)
    rng = random.Random(0)
    texts = [babble(model, rng, count, MARKERS) for count in [10] * 30 + [WINDOW] * 2]
    texts += [
        "a" + run * (2 * WINDOW // len(run)) for run in (" ", "1", "=", "!", "\n", "漢", *MARKERS)
    ]
    for text in texts:
        expected = reference.tokenize(text.encode(), add_bos=False, special=True)
        assert model.worker.tokenize(text, as_prompt=False) == expected, repr(text[:20])
    reference.close()


def test_markers_in_a_plain_range_stay_text_and_those_outside_do_not(model):
    special = {token.id: token.text for token in model.worker.facts.vocabulary.special_tokens}
    markers = (*MARKERS, *list(special.values())[:3])
    turn = MARKERS[0]
    for seed in range(150):
        plain = babble(model, random.Random(seed), WINDOW if seed == 0 else 1 + seed % 12, markers)
        span = (len(turn), len(turn + plain))
        ids = model.worker.tokenize(turn + plain + turn, [span], as_prompt=False)
        assert [special[token] for token in ids if token in special] == [turn, turn]
        assert spelled(model.worker, ids) == turn + model.space + plain + turn


def test_a_marker_that_only_overlaps_a_plain_range_stays_text(model):
    for position in range(len(turn := MARKERS[0])):
        ids = model.worker.tokenize(f"🙂{turn}", [(position + 1, position + 2)], as_prompt=False)
        assert model.vocab.id_of(turn) not in ids


def test_a_prompt_has_one_bos_if_it_is_written_or_wanted_and_is_never_empty(model):
    worker, bos = model.worker, model.worker.facts.vocabulary.bos
    for written in range(3):
        ids = worker.tokenize(spelled(worker, [bos] * written) + "Hi")
        assert ids.count(bos) == (ids[0] == bos) == bool(written or model.space)
    assert worker.tokenize("") == [bos]
    assert worker.tokenize("", as_prompt=False) == []
    assert worker.generate("").ids == [worker.facts.vocabulary.eos]


@pytest.mark.slow
@pytest.mark.timeout(60)
@pytest.mark.parametrize("run", ["!", "1", " ", "\n", MARKERS[0]])
def test_a_very_long_run_neither_crashes_nor_stalls_the_tokenizer(model, run):
    text = run * (500_000 // len(run))
    ids = model.worker.tokenize(text, as_prompt=False)
    pieces = dict(zip(set(ids), model.worker.pieces(set(ids)), strict=True))
    space = "" if run in MARKERS else model.space
    assert b"".join(map(pieces.get, ids)).decode() == space + text


@pytest.mark.parametrize(
    "splitter",
    [
        "falcon",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("tekken", "gpt-4o", "deepseek-v3")
        ),
    ],
)
def test_a_long_match_does_not_overflow_the_stack_of_std_regex(tmp_path, splitter):
    path = write_puppet(tmp_path / "model.gguf", [], vocab=byte_vocab().with_keys(pre=splitter))
    with running_worker("backends.llama") as worker:
        worker.load(path, threads=1, context_size=64)
        for run in "!aA\n":
            ids = worker.tokenize(run * 60_000, as_prompt=False)
            assert spelled(worker, ids) == run * 60_000
