import math
import random

import pytest
import yaml

from gallery import yaml_reader
from gallery.yaml_reader import YamlError, dump_yaml, load_yaml, read_yaml, resolve
from tests.support.shared_data import shared


@pytest.fixture(params=["c", "python"])
def load(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(yaml, "__with_libyaml__", False)
    return lambda text: load_yaml(text, "m.yaml")


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("[no, 1.10, 1e-5, 2024-01-01, =, 007]", ["no", "1.10", "1e-5", "2024-01-01", "=", "007"]),
        ("-\n- ~\n- null\n- 'null'\n- ''", [None, None, None, "null", ""]),
        ("\ufeffa: |\r\n  x\r\n  y\r\n# note\r\nb: 1 # one\r\n", {"a": "x\ny\n", "b": "1"}),
        (r"""["it\'s", 'a\''', b\'c]""", ["it's", "a\\'", "b\\'c"]),
        ("# nothing\n", None),
        ("a: [1]\na: [1]", {"a": ["1"]}),
        ("a: 1\n---\n{{ broken", {"a": "1"}),
        ("'<<': x", {"<<": "x"}),
    ],
)
def test_scalars_stay_as_written(load, text, data):
    assert load(text).data == data


@pytest.mark.parametrize("merge", ["<<", "!!merge <<"])
def test_a_merge_is_shallow_and_own_keys_and_earlier_sources_win(load, merge):
    text = f"- &a {{x: a, p: {{q: a}}}}\n- &b {{x: b, y: b}}\n- p: {{r: c}}\n  {merge}: [*a, *b]"
    assert load(text).data[2] == {"x": "a", "y": "b", "p": {"r": "c"}}


def test_changing_an_alias_leaves_its_anchor_alone(load):
    data = load("a: &list [x]\nb: *list").data
    data["b"].append("y")
    assert data["a"] == ["x"]


def test_resolve_types_only_what_is_unquoted(load):
    data = load("{1: [no, True, -3, 0x1f, 1e-5, -.inf, '4', !!str 5, !!int '6', 1.2.3]}").data
    expected = {"1": [False, True, -3, 31, 1e-5, -math.inf, "4", "5", 6, "1.2.3"]}
    assert repr(resolve(data)) == repr(expected)


def test_lines_are_those_of_keys_or_their_nearest_parent(load):
    document = load("# c\nbase: &b\n  x: 1\nm:\n  <<: *b\n  list:\n    - a\n    - b\n---\nz: 1")
    paths = [(), ("m",), ("m", "x"), ("m", "list", 1), ("m", "list", 2), ("m", "absent", "y")]
    assert [document.line(*path) for path in paths] == [2, 4, 3, 8, 6, 4]
    assert document.ignored_line == 9


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a: 1\nb: 2\na: 3", 3, "already set at line 1"),
        ("a:\n\tb: 1", 2, "not tabs"),
        ("a: 1\nb: 'open\nc: 2\n", 2, "quotes"),
        ("a: 1\nb\nc: 2\n", 2, "':'"),
        ("a: 1\nb: x: y", 2, "quote text"),
        ("  a: 1\nb: 2", 2, "indentation"),
        ('a: 1\nb: "\\d+"', 2, "single quotes"),
        ('a: 1\nb: "\\UFFFFFFFF"', 2, "single quotes"),
        ('a: 1\nb: "\\ud800"', 2, "single quotes"),
        ('a: "one\n  \\xZZ"', 2, "single quotes"),
        ('é: "it\\\'s"\nb: "\\d"', 2, "single quotes"),
        ("```yaml\na: 1\n```", 1, "Markdown"),
        ("a:\xa01\nb: 2", 2, "no-break"),
        ("a: 1\nchat: {{.Input}}", 2, "template"),
        ("a: 1\nb: *nowhere", 2, "&nowhere"),
        ("a: &a [*a]", 1, "&a"),
        ("a: 1\n<<: text", 2, "only mappings"),
        ("a: !!python/name:os.getcwd", 1, "tag"),
        ("a: 1\nb: \x1b", 2, "\\u001b"),
        ("[" * 100_000, 1, "100 deep"),
        (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", 2, "100 deep"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_gives_file_line_and_way_out(load, text, line, words):
    with pytest.raises(YamlError) as caught:
        load(text)
    assert (caught.value.origin, caught.value.line) == ("m.yaml", line)
    assert str(caught.value).startswith(f"m.yaml:{line}: ")
    assert words in str(caught.value)


@pytest.mark.parametrize("seed", ["[]", "x" * 10_000], ids=["empty", "long"])
def test_an_alias_bomb_is_refused(load, seed):
    levels = [f"- &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(30)]
    with pytest.raises(YamlError, match="more than 32 MB"):
        load("\n".join([f"- &a0 {seed}", *levels]))


def test_files_must_be_utf8_and_of_bounded_size(tmp_path, monkeypatch):
    path = tmp_path / "m.yaml"
    path.write_bytes("a: 1\nb: café".encode("cp1252"))
    with pytest.raises(YamlError, match=r"m\.yaml:2: .*UTF-8"):
        read_yaml(path)
    monkeypatch.setattr(yaml_reader, "MAX_FILE_MB", 0)
    with pytest.raises(YamlError, match="larger than"):
        read_yaml(path)


def test_a_document_dumps_with_its_text_and_meaning(load):
    data = load("[no, 'no', 1.10, '1.10', 1e-5, '1e-5', yEs, 2024-01-01, =, ~, '~', 09]").data
    again = load(dump_yaml(data)).data
    assert again == data
    assert repr(resolve(again)) == repr(resolve(data))


PIECES = [*" \n\r\t'\"\\#:-{[&*!|é😀\x85\u2028\ufeff\x1b\0", "no", "1e3", "null", "<<", "---", "a"]


def scraps(rng, pieces=PIECES):
    return "".join(rng.choices(pieces, k=rng.randrange(6)))


def test_any_text_survives_a_dump(load):
    rng = random.Random(1)
    for _ in range(400):
        data = {scraps(rng): [scraps(rng), 1e-7, 3, True, None], "k": scraps(rng)}
        assert resolve(load(dump_yaml(data)).data) == data


def test_any_text_is_read_or_refused_at_one_of_its_lines(load):
    rng = random.Random(2)
    pieces = [*PIECES[:-12], "a: ", "- ", "\n", "%", "?", "]", "}", "---", "&a ", "*a", "<<: "]
    refusals = []
    for _ in range(2000):
        text = scraps(rng, pieces) + scraps(rng, pieces)
        try:
            load(text)
        except YamlError as error:
            refusals.append((error.line, text))
    assert refusals
    assert [text for line, text in refusals if not 1 <= line <= len(text.splitlines())] == []


@pytest.mark.slow
def test_the_localai_index_reads_as_pyyaml_reads_it():
    path = shared("localai/gallery/index.yaml")
    expected = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    ours = read_yaml(path).data
    assert len(ours) == len(expected) == 1709
    for key in ("name", "url", "files", "overrides"):
        assert [resolve(entry.get(key)) for entry in ours] == [entry.get(key) for entry in expected]
