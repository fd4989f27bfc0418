"""Checks a finished reply against its schemas, where the grammar could not vouch for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.conversation import Tool
from orchestrator.formats.schemas import Schema
from orchestrator.grammar.validation import first_violation
from orchestrator.notice import Notice, NoticeCode
from orchestrator.reply.processor import OutputProcessor
from orchestrator.service.sandbox import LimitExceeded, Sandbox


@dataclass(frozen=True)
class SchemaCheck:
    sandbox: Sandbox
    document: Schema | None
    tools: Sequence[Tool]
    has_gaps: bool  # the grammar lacks some rule of a schema

    async def notices(self, reply: OutputProcessor) -> list[Notice]:
        was_repaired = any(notice.code == NoticeCode.CALL_REPAIRED for notice in reply.notices)
        if not (self.has_gaps or was_repaired):
            return []
        notices: list[Notice] = []
        for subject, schema, text in self._parts(reply):
            try:
                violation = await self.sandbox.call_apart(first_violation, schema, text)
            except LimitExceeded as error:
                message = f"{subject} could not be checked against its schema: {error}."
                return [*notices, Notice(NoticeCode.SCHEMA_NOT_ENFORCED, message)]
            if violation:
                message = f"{subject} breaks its schema: {violation}. Try again, or fix the value."
                notices.append(Notice(NoticeCode.SCHEMA_VIOLATED, message))
        return notices

    def _parts(self, reply: OutputProcessor) -> Iterator[tuple[str, Schema, str]]:
        schemas = {tool.name: tool.parameters for tool in self.tools}
        for name, arguments in reply.calls:
            yield f"The call of {name}", schemas.get(name, {}), "".join(arguments)
        if self.document is not None and not reply.calls:
            yield "The reply", self.document, "".join(reply.content)
