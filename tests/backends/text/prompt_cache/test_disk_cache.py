"""A new engine takes prompts from an earlier one's folder, and answers as a cold one does."""

import errno
import fcntl
import random
import shutil
import threading
from types import SimpleNamespace

import pytest

from backends.text.prompt_cache import folder as folder_module
from backends.text.prompt_cache import loading, writer
from backends.text.prompt_cache.chain import BLOCK_TOKENS
from tests.support.engine_rig import EXACT, OPENING, Rig, cold_comparison, message, reply_of, words
from tests.support.models.miniature import write_miniature

OTHERS = ("gemma4", "gpt-oss", "qwen3moe", "mamba2")
KINDS = ["qwen35", *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS)]


class Model:
    def __init__(self, folder, architecture):
        self.path = write_miniature(folder / "model.gguf", architecture)
        self.assert_as_if_cold = cold_comparison(self.path)


@pytest.fixture(scope="module", params=KINDS)
def model(request, tmp_path_factory):
    return Model(tmp_path_factory.mktemp("model"), request.param)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("model"), "qwen3moe")


@pytest.fixture
def start(tmp_path):
    """Starts an engine on the test's own cache folder."""

    def start(model, *, max_bytes=2**32, with_replies=False, read_only=False, **options):
        cache = {"max_bytes": max_bytes, "with_replies": with_replies, "read_only": read_only}
        return Rig(model.path, prompt_cache={"folder": str(tmp_path / "cache"), **cache}, **options)

    return start


@pytest.fixture
def files(tmp_path):
    """The folder's entries, each with what tells one write of it from another."""

    def files(pattern="*"):
        paths = (tmp_path / "cache").glob(f"*/*/{pattern}")
        return {path: (path.stat().st_ino, path.stat().st_size) for path in paths}

    return files


def chat(length=600):
    return message("system", words(length)) + message("user", words(60))


def from_disk(generation):
    return generation.timing.reading.disk_tokens


def test_a_conversation_goes_on_after_a_restart_and_adds_only_what_is_new(model, start, files):
    history = chat()
    before = start(model).run(history + OPENING)
    written = files()
    history += message("assistant", reply_of(before)) + message("user", words(300))

    after = start(model).run(history + OPENING)

    assert after.num_cached_tokens == from_disk(after) >= before.num_prompt_tokens - 3
    model.assert_as_if_cold(after)
    assert files().items() > written.items()
    assert len(files("*.kv")) == 3 + 2  # from the block in which the first prompt ended
    assert from_disk(start(model).run(history + OPENING)) >= after.num_prompt_tokens - 3


def test_the_same_prompt_gets_the_very_same_scores_after_a_restart(model, start):
    prompt = chat(300) + OPENING

    cold, warm = (start(model, attention={}).run(prompt) for _ in range(2))

    assert from_disk(warm)
    assert list(warm.unsent) == list(cold.unsent)


def test_another_question_reuses_the_system_message(model, start):
    system = message("system", words(600))
    start(model).run(system + message("user", "Why?") + OPENING)

    other = start(model).run(system + message("user", "How?") + OPENING)

    assert from_disk(other) >= 600
    model.assert_as_if_cold(other)


@pytest.mark.slow
def test_the_disk_goes_on_from_where_memory_ends_while_another_request_runs(model, start):
    short = chat(300)
    long = short + message("assistant", words(500)) + message("user", words(40)) + OPENING
    start(model).run(long)
    rig = start(model)
    rig.run(short + OPENING)
    stream = rig.add(chat(100) + OPENING, 60)
    rig.step()

    loaded, twin = rig.add(long), rig.add(long)
    rig.finish()

    assert loaded.timing.reading.memory_tokens >= 300
    assert from_disk(loaded) >= 500
    for generation in (stream, loaded, twin):
        model.assert_as_if_cold(generation)


@pytest.mark.slow
def test_replies_are_kept_only_if_asked_for(model, start):
    for with_replies in (False, True):
        prompt = chat(300) + OPENING
        first = start(model, with_replies=with_replies).run(prompt, 80)

        second = start(model).run(prompt + reply_of(first) + words(50))

        assert (from_disk(second) == len(first.tokens) - 1) == with_replies
        model.assert_as_if_cold(second)


@pytest.mark.slow
def test_any_mix_of_loads_cancels_and_lost_entries_answers_as_if_cold(model, start, files):
    chance, histories, answered = random.Random(0), [chat(200), chat(300)], []
    for _ in range(3):
        batching = {"cache_tokens": 1280, "parallel": 3, "batch_tokens": 128}
        rig = start(model, with_replies=True, context_size=1024, batching=batching)
        for _ in range(8):
            history = chance.choice([one for one in histories if len(one) < 850])
            histories.append(history := history + message("user", words(chance.randrange(20, 120))))
            answered.append(generation := rig.add(history + OPENING, 8))
            for _ in range(chance.randrange(4)):
                rig.step()
            generation.cancelled = chance.random() < 0.2
        rig.finish()
        chance.choice(sorted(files())).write_bytes(b"spoilt")

    assert any(map(from_disk, answered))
    for generation in answered:
        if not generation.cancelled:
            model.assert_as_if_cold(generation)


def flip_a_bit(data):
    return data[:-5] + bytes([data[-5] ^ 1]) + data[-4:]


@pytest.mark.parametrize(
    "spoil", [flip_a_bit, pytest.param(lambda data: data[:9], marks=pytest.mark.slow, id="cut")]
)
def test_damage_costs_a_warning_and_is_mended(model, start, files, spoil):
    prompt = chat() + OPENING
    start(model).run(prompt)
    for pattern in ("*.kv", "*.state") if files("*.state") else ("*.kv",):
        for path in files(pattern):
            path.write_bytes(spoil(path.read_bytes()))

        damaged, mended = (start(model).run(prompt) for _ in range(2))

        assert from_disk(damaged) == 0
        assert ["damaged" in warning for warning in damaged.timing.reading.warnings] == [True]
        model.assert_as_if_cold(damaged)
        assert from_disk(mended) >= mended.num_prompt_tokens - 3
        assert not mended.timing.reading.warnings


@pytest.mark.slow
def test_a_request_that_is_cancelled_as_it_loads_spoils_no_other(model, start, monkeypatch):
    prompt = chat(1100) + OPENING
    start(model).run(prompt)
    monkeypatch.setattr("backends.text.prompt_cache.disk_cache.LOADING_SECONDS", 0)
    rig = start(model)
    cancelled = rig.add(prompt)
    while rig.engine.status().cached_tokens < BLOCK_TOKENS:
        rig.step()
    cancelled.cancelled = True

    again = rig.run(prompt)

    assert (cancelled.num_draws, again.num_cached_tokens >= again.num_prompt_tokens - 3) == (
        0,
        True,
    )
    model.assert_as_if_cold(again)


def test_a_prompt_reuses_a_block_up_to_the_token_that_differs(plain, start):
    shared = words(400)
    rig = start(plain)
    for ending in ("A" + words(30), words(20) + "B"):
        rig.run(shared[:300] + ending)
    rig.run(shared + "C" + words(200))

    other = start(plain).run(shared + "D" + words(9))

    assert from_disk(other) == len(rig.vocabulary.encode(shared))
    plain.assert_as_if_cold(other)


@pytest.mark.slow
def test_entries_are_valid_only_for_the_same_weights_and_cache(plain, start, tmp_path):
    prompt = words(100)
    start(plain).run(prompt)
    own = Model(tmp_path, "qwen3moe")
    assert from_disk(start(own).run(prompt))  # the same weights, in another file

    changed = own.path.read_bytes()
    own.path.unlink()
    own.path.write_bytes(changed[:-4000] + bytes([changed[-4000] ^ 1]) + changed[-3999:])
    others = [
        start(own),
        start(plain, attention=EXACT | {"cache_type_k": "f16"}),
        start(plain, attention=EXACT | {"rope_freq_scale": 0.5}),
    ]

    for rig in others:
        reading = rig.run(prompt).timing.reading
        assert (reading.disk_tokens, reading.warnings) == (0, [])


def test_the_folder_is_private_and_drops_the_least_recently_used(plain, start, files, tmp_path):
    first, second, third = (words(500) for _ in range(3))
    (tmp_path / "cache").mkdir(0o755)
    start(plain).run(first)
    limit = int(2.4 * sum(size + folder_module.OVERHEAD_BYTES for _, size in files().values()))
    one, other = (start(plain, max_bytes=limit) for _ in range(2))

    one.run(second)
    other.run(first)
    one.run(third)

    everything = [tmp_path / "cache", *(tmp_path / "cache").rglob("*")]
    assert not any(path.stat().st_mode & 0o077 for path in everything)
    assert sum(path.stat().st_size for path in everything) <= limit
    reader = start(plain, read_only=True)
    assert [from_disk(reader.run(prompt)) > 256 for prompt in (first, second, third)] == [
        True,
        False,
        True,
    ]


@pytest.mark.slow
def test_a_prompt_larger_than_the_limit_keeps_its_start(plain, start, files):
    start(plain).run(words(BLOCK_TOKENS + 1))
    limit = int(2.5 * max(size for _, size in files().values()))
    prompt, rig = words(1500), start(plain, max_bytes=limit)

    rig.run(prompt)

    assert "too small" in rig.run(prompt).timing.reading.warnings[0]
    assert from_disk(start(plain, read_only=True).run(prompt)) == 2 * BLOCK_TOKENS


@pytest.mark.slow
@pytest.mark.parametrize(("total", "spared"), [(2**40, 2**28), (10**7, 10**6)])
def test_old_entries_go_before_the_disk_is_full(plain, start, files, monkeypatch, total, spared):
    def used():
        return sum(size + folder_module.OVERHEAD_BYTES for _, size in files().values())

    old, new, rig = f"Note: {words(500)}", f"Note: {words(500)}", start(plain)  # they start alike
    rig.run(old)
    room = spared + int(1.2 * used())
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: SimpleNamespace(total=total, free=room - used())
    )

    rig.run(new)

    reader = start(plain, read_only=True)
    assert [from_disk(reader.run(prompt)) > 256 for prompt in (old, new)] == [False, True]


def test_a_read_only_cache_changes_nothing(plain, start, tmp_path):
    start(plain, read_only=True).run(words(100))

    assert not (tmp_path / "cache").exists()


def test_a_full_disk_costs_one_warning_and_a_deleted_folder_none(
    plain, start, files, monkeypatch, tmp_path
):
    def fill_the_disk(file, *entry):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    rig = start(plain)
    with monkeypatch.context() as patch:
        patch.setattr(folder_module, "write_entry", fill_the_disk)
        replies = [rig.run(words(300)) for _ in range(3)]

    assert [len(reply.timing.reading.warnings) for reply in replies] == [0, 1, 0]
    assert not files()
    assert not list((tmp_path / "cache").rglob("partial"))
    shutil.rmtree(tmp_path / "cache")
    assert not rig.run(words(300)).timing.reading.warnings
    assert len(files()) == 2


def test_a_disk_that_hangs_holds_up_no_reply_and_takes_bounded_memory(
    plain, start, files, monkeypatch, tmp_path
):
    rig, copied = start(plain), []
    rig.finish()
    monkeypatch.setattr(writer, "MOST_PENDING_BYTES", writer.LEAST_TASK_BYTES + 1)
    save_block = rig.context.save_block
    monkeypatch.setattr(rig.context, "save_block", lambda *at: copied.append(at) or save_block(*at))

    with next((tmp_path / "cache").glob("*/size")).open() as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX)  # as a worker would whose write does not return
        generation = rig.add(words(1100), 30)
        while not generation.over:
            rig.step()
        assert 1 <= len(copied) <= 2
    rig.finish()

    assert len(files()) == len(copied) == 5


@pytest.mark.slow
def test_a_read_that_hangs_is_given_up(plain, start, monkeypatch):
    prompt, answers = words(300), threading.Event()
    start(plain).run(prompt)
    monkeypatch.setattr(loading, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(loading, "read_entry", lambda path: answers.wait())

    generation = start(plain).run(prompt)

    answers.set()
    assert "does not answer" in generation.timing.reading.warnings[0]
    plain.assert_as_if_cold(generation)
