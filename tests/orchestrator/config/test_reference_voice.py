import pytest

from gallery.store.folder_configs import read_configs
from orchestrator.config.catalog import Catalog
from orchestrator.config.unused import without_keys
from orchestrator.errors import BrokenConfig

HEAD = "name: m\nparameters: {model: sub/m.bin}\n"


def read(folder, text, files=()):
    for name in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"RIFF")
    (folder / "m.yaml").write_text(HEAD + text.replace("FOLDER", str(folder)))
    return Catalog(folder).get("m")


@pytest.mark.parametrize(
    ("text", "files", "name"),
    [
        ("vall-e: {audio_path: a.wav}", ["a.wav"], "a.wav"),
        ("tts: {vall-e: {audio_path: a.wav}}", ["a.wav", "sub/a.wav"], "sub/a.wav"),
        ("tts: {audio_path: FOLDER/a.wav}", ["a.wav", "sub/a.wav"], "a.wav"),
        ("tts: {audio_path: ''}\nvall-e: {audio_path: 007}", ["007"], "007"),
    ],
)
def test_the_voice_is_found_as_localais_backends_find_it(tmp_path, text, files, name):
    model = read(tmp_path, text, files)

    assert model.reference_voice.name == name
    assert read_configs(tmp_path)[0].uses(tmp_path / name)  # so no removal takes it
    assert [listed.name for listed in Catalog(tmp_path).models()] == ["m"]
    [notice] = model.notices
    assert "takes a reference voice" in notice.message
    assert without_keys([notice], [".".join(model.reference_voice.key)]) == []


def test_a_voice_that_will_be_fetched_is_expected_where_it_will_be(tmp_path):
    text = "tts: {audio_path: a.wav}\ndownload_files: [{filename: sub/a.wav, uri: 'hf://x/y/a'}]"

    assert read(tmp_path, text).reference_voice.name == "sub/a.wav"


def test_the_newest_key_wins_and_the_rest_are_warnings(tmp_path):
    model = read(tmp_path, "vall-e: {audio_path: old, audiopath: x}\ntts: {audio_path: new}")

    left = without_keys(model.notices, ["tts.audio_path", "vall-e.audio_path"])
    assert model.reference_voice.name == "new"
    assert [notice.code for notice in left] == ["ignored_key", "unknown_key"]
    assert "'vall-e.audio_path' has no effect, as 'tts.audio_path' names" in left[0].message


@pytest.mark.parametrize("path", ["../a.wav", "/voices/a.wav"])
def test_a_voice_may_lie_outside_the_folder(tmp_path, path):
    assert read(tmp_path, f"tts: {{audio_path: {path}}}").reference_voice.name == path


@pytest.mark.parametrize("value", ["[a.wav]", '"a\\0"'])
def test_a_voice_is_one_path(tmp_path, value):
    with pytest.raises(BrokenConfig, match=r"m\.yaml:4: vall-e\.audio_path should"):
        read(tmp_path, f"vall-e:\n  audio_path: {value}")
