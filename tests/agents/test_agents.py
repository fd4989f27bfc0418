"""Codex, Claude Code and opencode, each doing real work on files as a puppet tells it to."""

import json
import re
from itertools import pairwise

import pytest
import yaml

from orchestrator.conversation import Media
from tests.agents.driver import NOWHERE, TASK, Claude, Codex, Opencode, sealed_server
from tests.support.models.projector import picture, write_projector
from tests.support.models.scripted import Step, add_scripted, call

pytestmark = [pytest.mark.slow, pytest.mark.agents]

DONE = "All done."


@pytest.fixture(params=[Codex, Claude, Opencode])
def agent(request, server, tmp_path):
    return request.param(server, tmp_path)


def assert_each_reuses_the_last(exchanges):
    for earlier, later in pairwise(exchanges):
        assert later.cached_tokens >= 0.9 * earlier.prompt_tokens > 5000


def reading_a_book(agent, num_lines):
    """The chapters are larger than the context, and only a summary leads on to the last step."""
    steps, sign = [], TASK
    for number in range(12):
        chapter = agent.project / f"chapter-{number}.txt"
        steps.append(Step(sign, agent.read(chapter)))
        sign = f"Here ends chapter {number}."
        chapter.write_text("It was a long and very dull day at sea.\n" * num_lines + sign)
    (ending := agent.project / "ending.txt").write_text("They came home.\n")
    return [
        *steps,
        Step("Only the ending is left.", agent.read(ending)),
        Step("They came home.", [DONE]),
        Step(agent.asks_for_summary, ["<summary>Only the ending is left.</summary>"]),
    ]


def test_it_reads_one_file_and_edits_another(server, agent):
    notes, basket = agent.project / "notes.txt", agent.project / "basket.txt"
    notes.write_text("Buy plums.\n")
    basket.write_text("Three quinces\n")
    steps = [
        Step(TASK, agent.read(notes)),
        Step("Buy plums.", agent.read(basket)),
        Step("Three quinces", agent.edit(basket, "quinces", "plums")),
        Step(agent.edited, [DONE]),
    ]

    session = agent.run(add_scripted(server, steps))

    assert session.answer == DONE
    assert basket.read_text() == "Three plums\n"
    assert [exchange.status for exchange in session.exchanges] == [200] * 4
    assert_each_reuses_the_last(session.exchanges)
    assert "status=404" not in session.log
    warnings = re.findall("WARNING (.*)", session.log)
    assert len(warnings) == len(set(warnings))


def test_it_shows_a_screenshot_to_a_model_that_sees(server, agent):
    (shot := agent.project / "shot.png").write_bytes(picture())
    placeholder_start = Media("image", "", "").placeholder[:16]
    model = add_scripted(server, [Step(TASK, agent.look_at(shot)), Step(placeholder_start, [DONE])])
    config = yaml.safe_load((server.folder / f"{model}.yaml").read_text())
    weights = server.folder / config["parameters"]["model"]
    projector = write_projector(server.folder / f"mmproj-{weights.name}", weights)

    session = agent.run(server.add_model(weights.name, **config, mmproj=projector.name))

    assert (session.answer, len(session.exchanges)) == (DONE, 2)


@pytest.mark.parametrize(
    ("kind", "context_size", "is_refused"),
    [
        (Codex, 32768, False),
        (Claude, 32768, True),
        (Claude, 65536, False),
        (Opencode, 32768, False),
    ],
)
def test_it_compacts_a_full_context_and_goes_on(server, tmp_path, kind, context_size, is_refused):
    agent = kind(server, tmp_path)
    steps = reading_a_book(agent, context_size // 128)

    session = agent.run(add_scripted(server, steps, context_size))

    assert session.answer.endswith(DONE)
    sizes = [exchange.prompt_tokens for exchange in session.exchanges]
    assert sizes[-1] < max(sizes) > context_size / 2
    assert ("error=context_length_exceeded" in session.log) == is_refused


def test_pings_hold_off_its_idle_timer_during_a_prompt_and_a_held_call(server, agent):
    (notes := agent.project / "notes.txt").write_text("Buy plums.\n")
    pause = 1.5 * agent.idle_seconds
    steps = [Step(TASK, agent.read(notes), pause, pause), Step("Buy plums.", [DONE])]
    agent.shorten_idle_timer()

    session = agent.run(add_scripted(server, steps))

    assert session.answer == DONE
    assert [exchange.status for exchange in session.exchanges] == [200] * 2
    assert "client_left" not in session.log


def test_with_no_pings_that_idle_timer_does_end_the_request(silent_server, agent):
    agent.server = silent_server
    model = add_scripted(silent_server, [Step(TASK, [DONE], prompt_seconds=50)])
    agent.shorten_idle_timer()

    with agent.started(model):
        silent_server.wait_for_log(rf"{agent.route} .*model={model} .*error=client_left")


def test_claude_code_keeps_its_cache_after_a_tool_search(server, tmp_path):
    steps = [
        Step(TASK, call("ToolSearch", query="select:CronList")),
        Step('{"name": "CronList", "description": "List', call("CronList")),
        Step("No scheduled jobs.", [DONE]),
    ]

    session = Claude(server, tmp_path).run(add_scripted(server, steps))

    assert (session.answer, len(session.exchanges)) == (DONE, 3)
    assert_each_reuses_the_last(session.exchanges)


def test_codex_keeps_its_cache_after_a_tool_search(server, tmp_path):
    steps = [
        Step(TASK, call("tool_search", query="get_goal")),
        Step('{"name": "goals__get_goal", "description"', call("goals__get_goal")),
        Step('"goal":null', [DONE]),
    ]
    # It defers tools only for a model whose name it knows.
    (server.folder / "alias.yaml").write_text(
        f"name: gpt-5.5\nalias: {add_scripted(server, steps)}"
    )

    session = Codex(server, tmp_path).run("gpt-5.5")

    assert (session.answer, len(session.exchanges)) == (DONE, 3)
    assert_each_reuses_the_last(session.exchanges)


@pytest.mark.parametrize(
    "chosen", [{"subagent_type": "Explore", "model": "opus"}, {"subagent_type": "pinned"}]
)
def test_the_subagents_of_claude_code_use_the_same_model(server, tmp_path, chosen):
    agent = Claude(server, tmp_path)
    (folder := agent.home / ".claude" / "agents").mkdir(parents=True)
    definition = "name: pinned\ndescription: Counts\nmodel: claude-sonnet-4-5"
    (folder / "pinned.md").write_text(f"---\n{definition}\n---\nYou count.")
    job = {"description": "Count", "prompt": "Count the plums.", "run_in_background": False}
    steps = [
        Step(TASK, call("Agent", **job, **chosen)),
        Step("Count the plums.", ["Seven plums."]),
        Step("Seven plums.", [DONE]),
    ]

    session = agent.run(add_scripted(server, steps))

    assert session.answer == DONE
    assert [exchange.status for exchange in session.exchanges] == [200] * 3


def test_a_config_for_another_provider_is_overruled_and_left_alone(server, agent):
    file = agent.home / agent.config_file
    file.parent.mkdir(parents=True)
    file.write_text(agent.other_provider)
    agent.env |= {"HTTP_PROXY": NOWHERE, "ANTHROPIC_API_KEY": "of-another-service"}

    session = agent.run(add_scripted(server, [Step(TASK, [DONE])]))

    assert session.answer == DONE
    assert file.read_text() == agent.other_provider


def test_opencode_gives_up_if_its_instructions_do_not_fit(server, tmp_path):
    session = Opencode(server, tmp_path).run(add_scripted(server, [Step(TASK, [DONE])], 4096))

    assert "compacting cannot make room. Raise its context_size" in session.stderr
    (refused,) = session.exchanges
    assert refused.prompt_tokens > 4096
    assert "context_size=4096" in session.log


def test_opencode_ends_if_its_instructions_only_just_fit(server, tmp_path):
    session = Opencode(server, tmp_path).run(add_scripted(server, [Step(TASK, [DONE])], 9000))

    assert (session.answer, len(session.exchanges)) == (DONE, 1)


def test_opencode_compacts_at_a_refusal_that_comes_inside_a_stream(tmp_path):
    with sealed_server(tmp_path, keep_alive="1ms") as server:
        agent = Opencode(server, tmp_path)
        session = agent.run(add_scripted(server, reading_a_book(agent, 150), 14000))

    assert re.search("status=200 .*error=context_length_exceeded", session.log)
    assert session.stdout.strip().endswith(DONE)


def test_claude_code_knows_the_real_context_length_and_leaves_auto_mode_off(server, tmp_path):
    agent = Claude(server, tmp_path)
    agent.arguments = ["--output-format", "stream-json", "--verbose", "--print"]
    (agent.home / ".claude").mkdir()
    (agent.home / agent.config_file).write_text('{"permissions": {"defaultMode": "auto"}}')
    model = add_scripted(server, [Step(TASK, [DONE])], 262_144)

    events = list(map(json.loads, agent.run(model).answer.splitlines()))

    start, report = next(event for event in events if "permissionMode" in event), events[-1]
    assert start["permissionMode"] == "default"
    assert report["modelUsage"][model]["contextWindow"] == 262_144
