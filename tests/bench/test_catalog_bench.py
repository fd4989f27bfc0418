import pytest

from bench.catalog import main
from gallery.sources.index import builtin_entries

pytestmark = pytest.mark.slow


def test_it_times_the_real_commands_over_the_whole_index(tmp_path, capsys):
    (index := tmp_path / "team.yaml").write_text("- name: one\n- name: two\n")

    main(["--index", str(index), "--models", "3", "--rounds", "1"])

    table = capsys.readouterr().out
    assert f"`podium models list`: {len(builtin_entries()) + 2} rows" in table
    assert "What 3 models add" in table


def test_an_index_that_cannot_be_read_gives_no_figure(tmp_path):
    with pytest.raises(SystemExit, match="cannot be read"):
        main(["--index", str(tmp_path / "absent.yaml")])
