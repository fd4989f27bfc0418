"""A model's projector, as the listing, the pool and the doctor treat it."""

import psutil
import pytest

from tests.support.models.projector import write_projector
from tests.support.models.puppet import write_puppet
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def add(server, name, family="idefics3", **options):
    file = write_puppet(server.folder / f"{name}.gguf", ["Hi"])
    projector = write_projector(server.folder / f"mmproj-{name}.gguf", file, family, **options)
    return server.add_model(file.name, mmproj=projector.name), projector


def pids(server):
    workers = server.http.get("/backend/ps").json()["workers"]
    return {worker["name"]: worker["pid"] for worker in workers}


def test_the_listing_says_what_a_model_takes_and_loads_none(server):
    models = [server.add_puppet(["Hi"]), add(server, "eyes")[0], add(server, "ears", "ultravox")[0]]

    def cards():
        return [server.http.get(f"/v1/models/{model}").json() for model in models]

    eventually(lambda: all(card["input_modalities"] for card in cards()))

    inputs = [card["input_modalities"] for card in cards()]
    assert inputs == [["text"], ["text", "image"], ["text", "audio"]]
    assert ["vision" in card["capabilities"] for card in cards()] == [False, True, False]
    assert pids(server).keys().isdisjoint(models)


def test_a_replaced_projector_is_loaded_anew(server):
    model, projector = add(server, "swapped")
    assert not server.chat(model).warnings
    before = pids(server)[model]

    other = write_projector(server.folder / "new.tmp", server.folder / "swapped.gguf", seed=1)
    other.replace(projector)
    server.chat(model)

    eventually(lambda: not psutil.pid_exists(before))
    assert pids(server)[model] != before


@pytest.mark.parametrize("fault", ["foreign", "damaged", "model", None])
def test_the_doctor_blames_a_projector_that_does_not_belong(server, fault):
    model, projector = add(server, f"examined-{fault}", width=96 if fault == "foreign" else None)
    if fault == "damaged":
        projector.write_bytes(projector.read_bytes()[:200])
    elif fault == "model":
        write_puppet(projector, ["Hi"])

    findings = server.whole("/backend/doctor", model=model)["findings"]

    lines = (server.folder / f"{model}.yaml").read_text().splitlines()
    blamed = [(found["code"], lines[found["line"] - 1]) for found in findings]
    assert blamed == ([("bad_projector", f"mmproj: {projector.name}")] if fault else [])
