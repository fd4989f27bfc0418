"""Chooses the model for a request that names none, as llama-server's clients often do."""

from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb
from orchestrator.errors import InvalidRequest
from orchestrator.notice import Notice, NoticeCode
from orchestrator.service.service import Service

DEFAULT_NAME = "default"
MOST_LISTED = 10


@dataclass(frozen=True)
class ChosenModel:
    name: str
    notices: tuple[Notice, ...] = ()


async def choose_model(service: Service, named: str, *, infill: bool = False) -> ChosenModel:
    """The one that is named; else, of those that can, `default`, the only one or the loaded one."""
    if named:
        return ChosenModel(named)
    listed = await service.models()
    if len(listed) == 1:
        return ChosenModel(listed[0].name)
    default = [model for model in listed if model.name == DEFAULT_NAME]
    if default and not infill:
        return ChosenModel(DEFAULT_NAME)
    for models in (default, [model for model in listed if not model.config.alias]):
        known = zip(models, await service.facts(models), strict=True)
        able = [model.name for model, facts in known if facts and _can(facts, infill)]
        if len(able) == 1:
            return ChosenModel(able[0])
    way_out = f"Send `model`, add ?model=NAME to the address, or name an alias {DEFAULT_NAME!r}."
    loaded = {worker.name for worker in await service.workers()}.intersection(able)
    if len(loaded) == 1:
        (name,) = loaded
        message = f"The request names no model, so the loaded one, {name!r}, answered. {way_out}"
        return ChosenModel(name, (Notice(NoticeCode.MODEL_GUESSED, message),))
    task = "fill in the middle" if infill else "generate text"
    which = f"{len(able)} can {task}: {', '.join(able[:MOST_LISTED])}" if able else ""
    raise InvalidRequest(
        f"The request names no model, and {which or f'none is known to {task}'}. {way_out}",
        param="model",
    )


def _can(facts: pb.ModelFacts, infill: bool) -> bool:
    generates = pb.CAPABILITY_GENERATE in facts.capabilities
    return generates and (not infill or facts.vocabulary.HasField("infill"))
