import pytest

from orchestrator.config.catalog import Catalog

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_a_kill_is_still_told_by_its_message():
    from orchestrator.pool.process import SIGNAL_ADVICE, was_killed_from_outside

    assert was_killed_from_outside(f"The worker was ended. {SIGNAL_ADVICE[9]}")
    assert not was_killed_from_outside("The worker exited with status 1.")


def test_places_are_still_found_in_messages(tmp_path):
    from orchestrator.service.doctor.findings import Place, place_named_in, split_place

    (tmp_path / "m.yaml").write_text("name: m\ncache_tokens: 9")
    model = Catalog(tmp_path).get("m")

    assert place_named_in(model, "Lower context_size and cache_tokens.").line == 2
    assert split_place("m.yaml:3: No.", Place("x")) == (("m.yaml", 3), "No.")
    assert split_place("No.", Place("x")) == (("x", None), "No.")


def test_a_templates_fault_is_still_given_in_words():
    from orchestrator.service.doctor.syntax import go_fault, jinja_fault

    assert go_fault("\n{{end}}").startswith("line 2: ")
    assert jinja_fault("\n{% for %}").startswith("line 2: ")
    assert (go_fault("fine"), jinja_fault("fine")) == (None, None)
