"""The replies of Ollama's routes, for the OpenAPI document."""

from typing import Any, Literal

from orchestrator.api.http.openapi import ResponseSchema
from orchestrator.notice import Notice


class OllamaFrame(ResponseSchema):
    """The fields after `logprobs` come only with `done`."""

    model: str
    created_at: str
    done: bool
    logprobs: list[dict[str, Any]] = []
    done_reason: Literal["stop", "length", "load", "unload"] = "stop"
    total_duration: int = 0
    load_duration: int = 0
    prompt_eval_count: int = 0
    prompt_eval_duration: int = 0
    eval_count: int = 0
    eval_duration: int = 0
    warnings: list[Notice] = []


class OllamaReplyMessage(ResponseSchema):
    role: Literal["assistant"]
    content: str
    thinking: str = ""
    tool_calls: list[dict[str, Any]] = []


class OllamaChatFrame(OllamaFrame):
    message: OllamaReplyMessage


class OllamaGenerateFrame(OllamaFrame):
    response: str
    thinking: str = ""
    context: list[int] = []


class OllamaEmbeddings(ResponseSchema):
    model: str
    embeddings: list[list[float]]
    total_duration: int
    load_duration: int
    prompt_eval_count: int
    warnings: list[Notice]


class OllamaEmbedding(ResponseSchema):
    embedding: list[float]
    warnings: list[Notice]


class OllamaDetails(ResponseSchema):
    parent_model: str
    format: str
    family: str
    families: list[str]
    parameter_size: str
    quantization_level: str
    context_length: int = 0
    embedding_length: int = 0


class OllamaEntry(ResponseSchema):
    name: str
    model: str
    size: int
    digest: str
    details: OllamaDetails


class OllamaTag(OllamaEntry):
    modified_at: str
    capabilities: list[str]


class OllamaTags(ResponseSchema):
    models: list[OllamaTag]


class OllamaProcess(OllamaEntry):
    size_vram: int
    expires_at: str
    context_length: int


class OllamaProcesses(ResponseSchema):
    models: list[OllamaProcess]


class OllamaShown(ResponseSchema):
    modelfile: str
    template: str
    details: OllamaDetails
    model_info: dict[str, Any]
    tensors: list[dict[str, Any]]
    capabilities: list[str]
    modified_at: str
    parameters: str = ""
    system: str = ""
    license: str = ""
    requires: str = ""
    messages: list[dict[str, Any]] = []
    projector_info: dict[str, Any] = {}


class OllamaProgress(ResponseSchema):
    status: str
    digest: str = ""
    total: int = 0
    completed: int = 0
