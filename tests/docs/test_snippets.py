"""What can be checked of every example without running it, so also of those that cannot run."""

import ast
import itertools
import json

import typer
import yaml

from orchestrator.cli.main import app
from orchestrator.config.catalog import Catalog
from orchestrator.config.unused import without_keys
from tests.docs.pages import GUIDES, PAGES, blocks_of, words_of

PODIUM = typer.main.get_command(app)
BLOCKS = [block for page in PAGES for block in blocks_of(page)]
MARKS = {"not run", "needs", "given", "numbers vary", "fails", "not a model", "wrong on purpose"}


def faults_of_model(block, folder):
    folder.mkdir()
    (folder / "smollm2-135m.yaml").write_text("name: smollm2-135m")  # for an alias to name
    (folder / "example.yaml").write_text(block.text, encoding="utf-8")
    catalog = Catalog(folder)
    notices = [notice for model in catalog.models() for notice in model.notices]
    notices = without_keys(notices, ["tts.audio_path"])  # an attached backend reads it
    return catalog.problems + [one.message for one in notices if one.code != "name_from_file"]


def unknown_words(arguments):
    command = PODIUM
    while hasattr(command, "commands") and not arguments[0].startswith("--"):
        name, *arguments = arguments
        if not (command := command.commands.get(name)):
            return [name]
    known = {name for param in command.params for name in param.opts + param.secondary_opts}
    return [word for word in arguments if word.startswith("--") and word not in known]


def podium_arguments(command):
    """Those of the last `podium` in it: Compose's service has that name too."""
    words = words_of(command)
    starts = [at for at, word in enumerate(words) if word.rpartition("/")[2] == "podium"]
    rest = words[starts[-1] + 1 :] if starts else []
    return list(itertools.takewhile(lambda word: word not in ("|", "--"), rest))


def test_every_model_yaml_is_read_without_a_fault(tmp_path):
    blocks = [b for b in BLOCKS if b.language == "yaml" and "not a model" not in b.marks]

    assert blocks
    for number, block in enumerate(blocks):
        faults = faults_of_model(block, tmp_path / str(number))
        assert bool(faults) == ("wrong on purpose" in block.marks), (block.place, faults)


def test_every_podium_command_and_flag_exists():
    calls = [(b.place, podium_arguments(command)) for b in BLOCKS for command, _ in b.commands()]
    calls = [(place, arguments) for place, arguments in calls if arguments]

    assert calls
    assert [(place, word) for place, arguments in calls for word in unknown_words(arguments)] == []


def test_all_python_json_and_yaml_parses():
    parsers = {"python": ast.parse, "json": json.loads, "yaml": yaml.safe_load}
    for block in BLOCKS:
        if block.language in parsers:
            try:
                parsers[block.language](block.text)
            except (SyntaxError, ValueError, yaml.YAMLError) as error:
                raise AssertionError(block.place) from error


def test_every_example_of_a_guide_is_run_or_says_why_not():
    for block in BLOCKS:
        assert block.marks.keys() <= MARKS, block.place
    for block in (block for page in GUIDES for block in blocks_of(page)):
        can_run = block.file_name or block.language in ("sh", "console")
        assert can_run or block.marks.get("not run"), block.place
        assert block.marks.get("not run") != "", block.place
