"""A template's capabilities, probed once by rendering small conversations through it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, Protocol

from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.errors import TemplateRefused
from orchestrator.prompt.jinja.environment import BrokenTemplate, render_jinja
from orchestrator.prompt.jinja.message_format import (
    THINKING_PART,
    CallIdStyle,
    MessageFormat,
    ToolListStyle,
    to_template_variables,
)

TEXT, THOUGHT, VALUE = "PodiumProbeText", "PodiumProbeThought", "PodiumProbeValue"
_NO_SUCH_ROLE = "podiumproberole"
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning", "thought", "tool_plan")

_SCHEMA = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
_TOOLS = (Tool("look_up", "Looks up a key", _SCHEMA | {"required": ["key"]}),)
_CALL = ToolCall("call_of_a_probe", "podium_probe_call", f'{{"key": "{VALUE}"}}')
_USER = Message("user", "Hello")
_CALLING = Message("assistant", tool_calls=(_CALL,))
_RESULT = Message("tool", TEXT, tool_call_id=_CALL.id)


class JinjaSource(Protocol):
    @property
    def source(self) -> str: ...

    @property
    def variables(self) -> Mapping[str, Any]: ...


class TemplateCapabilities:
    def __init__(self, source: str, variables: Mapping[str, Any]) -> None:
        self._source = source
        self._variables = {"documents": None, **variables, "add_generation_prompt": False}
        self._known_roles: dict[str, bool] = {}
        self.message_format = MessageFormat()
        self._learn_basics()
        self._learn_parts("system", Message("system", TEXT), _USER)
        self._learn_parts("assistant", _USER, Message("assistant", TEXT), _USER)
        self._learn_calls()
        self._learn_parts("tool", _USER, _CALLING, _RESULT)
        self._learn_result_names()
        self._learn_result_ids()
        self._learn_reasoning()

    @property
    def spelling(self) -> MessageFormat:
        """The released name of `message_format`."""
        return self.message_format

    def knows_role(self, role: str) -> bool:
        """Whether it treats the role specially. Many write out any role, unknown to the model."""
        if f"'{role}'" not in self._source and f'"{role}"' not in self._source:
            return False
        if role not in self._known_roles:
            pairs = zip(self._render_role(role), self._render_role(_NO_SUCH_ROLE), strict=True)
            self._known_roles[role] = any(
                TEXT in own and own.lower() != other.lower().replace(_NO_SUCH_ROLE, role.lower())
                for own, other in pairs
            )
        return self._known_roles[role]

    @cached_property
    def roles_taken_for_assistant(self) -> frozenset[str]:
        """Those that fall into an `else` meant for the model's own words."""
        assistant = self._render_role("assistant")
        if assistant == self._render_role("user"):
            return frozenset()
        return frozenset(
            role for role in ("system", "tool") if self._render_role(role) == assistant
        )

    @cached_property
    def tools_need_opening_user(self) -> bool:
        """Whether it puts tools in the first message, and shows that as the user's in any case."""
        opened = self._render(Message("assistant", TEXT), _USER, tools=_TOOLS)
        return bool(opened) and opened == self._render(Message("user", TEXT), _USER, tools=_TOOLS)

    @cached_property
    def pairs_results_by_order(self) -> bool:
        """Whether a result reads the same whichever call it says that it answers."""
        other = replace(_CALL, id="call_of_another", name="podium_other_call")
        calling = replace(_CALLING, tool_calls=(_CALL, other))
        first, second = (
            self._render(_USER, calling, replace(_RESULT, tool_call_id=call.id), tools=_TOOLS)
            for call in calling.tool_calls
        )
        return bool(first) and first == second

    @cached_property
    def before_call(self) -> str:
        """What it writes from a turn's reasoning or text up to the arguments of the turn's call."""
        stretches = []
        for opening in (replace(_CALLING, reasoning=THOUGHT), replace(_CALLING, content=THOUGHT)):
            rest = self._render(_USER, opening, tools=_TOOLS).partition(THOUGHT)[2]
            stretches.append(rest.rpartition(VALUE)[0])
        return "\n".join(stretches)

    def _learn_basics(self) -> None:
        conversation = Conversation((Message("user", TEXT),))
        for tool_list, roles in product(ToolListStyle, ((), ("user",))):
            message_format = MessageFormat(tool_list, frozenset(roles))
            try:  # a BrokenTemplate is let through: it fails on the simplest conversation
                text = render_jinja(
                    self._source,
                    self._variables | to_template_variables(conversation, message_format),
                )
            except TemplateRefused:
                continue
            if _shows_text(text):
                self.message_format = message_format
                return

    def _learn_parts(self, role: str, *messages: Message) -> None:
        in_parts = replace(
            self.message_format, roles_with_parts=self.message_format.roles_with_parts | {role}
        )
        if not _shows_text(self._render(*messages)) and _shows_text(
            self._render(*messages, message_format=in_parts)
        ):
            self.message_format = in_parts

    def _learn_calls(self) -> None:
        usable = []
        for ids, null, as_text in product(CallIdStyle, (False, True), (False, True)):
            message_format = replace(
                self.message_format, call_ids=ids, null_beside_calls=null, arguments_as_text=as_text
            )
            text = self._render(_USER, _CALLING, message_format=message_format, tools=_TOOLS)
            if _CALL.name not in text or VALUE not in text:
                continue
            quoted_twice, python_syntax = f'\\"{VALUE}' in text, "{'key'" in text
            if not quoted_twice and not python_syntax:
                self.message_format = message_format
                return
            usable.append(message_format)
        self.message_format = usable[0] if usable else self.message_format

    def _learn_result_names(self) -> None:
        # Where a name only stands in for the role, the template does not ask for one.
        bare = replace(self.message_format, names_results=False)
        unnamed = self._render(_USER, _CALLING, _RESULT, message_format=bare)
        if unnamed and unnamed == self._render(_USER, _CALLING, replace(_RESULT, name="tool")):
            self.message_format = bare

    def _learn_result_ids(self) -> None:
        """Where it makes up a call's id but prints the one given to a result, they must agree."""
        exchanges = (_USER, _CALLING, _RESULT, _CALLING, _RESULT)
        if self._render(*exchanges, tools=_TOOLS).count(_CALL.id) != 2:
            return
        for kind, last_number in (
            (CallIdStyle.NAME_AND_NUMBER, 1),
            (CallIdStyle.NAME_AND_PLACE, 0),
        ):
            message_format = replace(self.message_format, call_ids=kind)
            last = self._render(*exchanges, message_format=message_format, tools=_TOOLS).partition(
                TEXT
            )[2]
            if last.count(f"functions.{_CALL.name}:{last_number}") == 2:
                self.message_format = message_format
                return

    def _learn_reasoning(self) -> None:
        turns = (
            Message("assistant", TEXT, reasoning=THOUGHT),
            replace(_CALLING, reasoning=THOUGHT),
        )
        for key, turn in product((*_REASONING_KEYS, THINKING_PART), turns):
            message_format = replace(self.message_format, reasoning_key=key)
            text = self._render(_USER, turn, message_format=message_format, tools=_TOOLS)
            if _shows_text(text, THOUGHT):
                self.message_format = message_format
                return

    def _render_role(self, role: str) -> tuple[str, str]:
        message = Message(role, TEXT)
        return self._render(message, _USER), self._render(_USER, message)

    def _render(
        self,
        *messages: Message,
        message_format: MessageFormat | None = None,
        tools: tuple[Tool, ...] = (),
    ) -> str:
        """Empty if the template fails."""
        variables = to_template_variables(
            Conversation(messages, tools), message_format or self.message_format
        )
        try:
            return render_jinja(self._source, self._variables | variables)
        except (TemplateRefused, BrokenTemplate):
            return ""


def probe_capabilities(template: JinjaSource) -> TemplateCapabilities:
    return _probe_cached(template.source, json.dumps(dict(template.variables), default=str))


@lru_cache(maxsize=64)
def _probe_cached(source: str, variables_json: str) -> TemplateCapabilities:
    return TemplateCapabilities(source, json.loads(variables_json))


def _shows_text(rendered: str, text: str = TEXT) -> bool:
    """As itself, and not inside a printed list of parts."""
    printed_part = (f"{q}{key}{q}: {q}{text}" for q in "'\"" for key in ("text", "thinking"))
    return text in rendered and not any(part in rendered for part in printed_part)
