"""The bodies of /api/chat and /api/generate."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from orchestrator.api.common.sampling import TokenId, TopLogprobs
from orchestrator.api.common.tools import ToolSelection
from orchestrator.api.http.bodies import Items
from orchestrator.api.ollama.fields import OllamaRunBody
from orchestrator.api.ollama.messages import OllamaMessage, OllamaTool, with_images
from orchestrator.conversation import Conversation, Message, OutputConstraints
from orchestrator.errors import InvalidRequest
from orchestrator.request import Infill, Prompt, Request

USUAL_EFFORT = "medium"


class OllamaTextBody(OllamaRunBody):
    stream: bool = True
    format: Literal["", "json"] | dict[str, Any] = ""
    think: bool | Literal["low", "medium", "high", "max"] | None = None
    truncate: bool = True
    shift: bool = True  # a context never shifts, so neither value changes anything
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    render_only: Annotated[bool, Field(alias="_debug_render_only")] = False

    @property
    @abstractmethod
    def is_empty(self) -> bool:
        """Such a request only loads or unloads the model."""

    @abstractmethod
    def to_request(self) -> Request: ...

    def _request(self, prompt: Prompt) -> Request:
        options = self.options
        settings = options.to_settings(options.num_predict)
        if options.seed is not None and options.seed < 0:
            settings["seed"] = None
        schema = self.format if isinstance(self.format, dict) else {}
        return Request(
            model=self.model,
            prompts=(prompt,),
            settings=settings,
            stop=tuple(filter(None, options.stop or ())),
            replaces_stopwords=options.stop is not None,
            demands=OutputConstraints(
                json_schema=None if self.format == "" else schema or {"type": "object"}
            ),
            top_logprobs=self.top_logprobs if self.logprobs else None,
            notices=self.ignored().notices(),
            context_size=max(0, options.num_ctx),
            truncates=self.truncate,
        )

    def _effort(self) -> str:
        if isinstance(self.think, bool):
            return USUAL_EFFORT if self.think else "none"
        return self.think or ""


class OllamaChatBody(OllamaTextBody):
    messages: Items[OllamaMessage] = []
    tools: Items[OllamaTool] = []

    @property
    def is_empty(self) -> bool:
        return not self.messages

    def to_request(self) -> Request:
        if self.is_empty:
            raise InvalidRequest("messages is empty. Give at least one.", param="messages")
        messages = tuple(one.to_message(f"messages[{n}]") for n, one in enumerate(self.messages))
        tools = ToolSelection([tool.to_tool() for tool in self.tools]).callable_tools()
        return self._request(Conversation(messages, tools, reasoning_effort=self._effort()))


class OllamaGenerateBody(OllamaTextBody):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    context: Items[TokenId] = []
    raw: bool = False
    images: Items[str] = []

    @property
    def is_empty(self) -> bool:
        return not (self.prompt or self.suffix or self.images)

    def to_request(self) -> Request:
        if self.raw:
            self._refuse_beside("raw", "system", "template", "context", "images")
            return replace(self._request(self.prompt), raw=True)
        if self.suffix:
            self._refuse_beside("suffix", "context", "images")
            return replace(
                self._request(Infill(self.prompt, self.suffix)), raw=True, template=self.template
            )
        system = [Message("system", self.system)] if self.system else []
        asking = with_images(Message("user", self.prompt), self.images, "images")
        request = self._request(Conversation((*system, asking), reasoning_effort=self._effort()))
        return replace(request, earlier_tokens=tuple(self.context), template=self.template)

    def _refuse_beside(self, given: str, *others: str) -> None:
        for name in others:
            if getattr(self, name):
                message = f"{given} mode does not support {name}. Leave one of them out."
                raise InvalidRequest(message, param=name)
