import json
from threading import Event

import pytest

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad
from tests.support.models.media import needs, write_tiny_pipeline

pytestmark = needs("diffusers")


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    from backends.diffusers.backend import DiffusersBackend

    write_tiny_pipeline(folder := tmp_path_factory.mktemp("tiny"))

    def load(options=(), **settings):
        config = json.dumps({"diffusers": settings})
        request = pb.LoadRequest(model=str(folder), threads=1, options=options, config_json=config)
        return DiffusersBackend().load(request, lambda: None)

    return load


def test_each_setting_changes_the_image(load):
    models = [
        load(pipeline_type="StableDiffusionPipeline"),
        load(scheduler_type="dpmpp_2m"),
        load(scheduler_type="k_dpmpp_2m"),
        load(["torch_dtype:bf16"]),
    ]
    request = pb.DrawRequest(prompt="a cat", width=64, height=64, steps=3)
    assert len({model.draw(request, Event()).pngs[0] for model in models}) == len(models)
    assert not any(model.facts.warnings for model in models)


def test_what_has_no_effect_is_named(load):
    option, scheduler = load(["tiling:true"], scheduler_type="k_ddim").facts.warnings
    assert "'tiling:true' was ignored" in option
    assert "DDIMScheduler has no Karras" in scheduler


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"scheduler_type": "fast"}, "no scheduler 'fast'"),
        ({"pipeline_type": "AbsentPipeline"}, "no pipeline 'AbsentPipeline'"),
        ({"pipeline_type": "StableDiffusionImg2ImgPipeline"}, "from text alone"),
    ],
)
def test_a_wrong_setting_is_refused(load, settings, cause):
    with pytest.raises(CannotLoad, match=cause):
        load(**settings)
