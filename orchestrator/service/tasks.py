"""The tasks that a model supports, such as chat or embeddings, by the names that clients see."""

from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb
from orchestrator.errors import InvalidRequest


@dataclass(frozen=True)
class ModelTask:
    capability: pb.Capability.ValueType
    name: str
    verb: str
    route: str


GENERATE = ModelTask(pb.CAPABILITY_GENERATE, "chat", "generate text", "/v1/chat/completions")
EMBED = ModelTask(pb.CAPABILITY_EMBED, "embeddings", "embed text", "/v1/embeddings")
RERANK = ModelTask(pb.CAPABILITY_RERANK, "rerank", "rerank documents", "/v1/rerank")
TRANSCRIBE = ModelTask(
    pb.CAPABILITY_TRANSCRIBE, "transcription", "transcribe speech", "/v1/audio/transcriptions"
)
SPEAK = ModelTask(pb.CAPABILITY_SPEAK, "speech", "speak", "/v1/audio/speech")
DRAW = ModelTask(pb.CAPABILITY_DRAW, "images", "draw", "/v1/images/generations")
TOKENIZE = ModelTask(pb.CAPABILITY_TOKENIZE, "tokenize", "tokenize", "/v1/tokenize")

_SETTINGS = {EMBED: "embeddings", RERANK: "reranking"}


class WrongKindOfModel(InvalidRequest):
    code = "wrong_kind_of_model"


def supported_tasks(facts: pb.ModelFacts) -> list[ModelTask]:
    every = (GENERATE, EMBED, RERANK, TRANSCRIBE, SPEAK, DRAW, TOKENIZE)
    offered = set(facts.capabilities)
    if pb.CAPABILITY_TOKENIZE_ONLY in offered:
        offered.add(pb.CAPABILITY_TOKENIZE)
    return [ability for ability in every if ability.capability in offered]


def require(wanted: ModelTask, name: str, facts: pb.ModelFacts) -> None:
    if wanted not in (offered := supported_tasks(facts)):
        uses = " and ".join(f"{ability.verb} ({ability.route})" for ability in offered)
        advice = "Ask another model."
        if wanted in _SETTINGS and GENERATE in offered:
            advice = f"Ask another model, or set `{_SETTINGS[wanted]}: true` in its YAML."
        raise WrongKindOfModel(
            f"{name!r} cannot {wanted.verb}. It can {uses}. {advice}", param="model"
        )
