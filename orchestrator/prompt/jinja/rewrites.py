"""Rewrites of a conversation, for a template that cannot take it as it is."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile

from orchestrator.conversation import Message, ToolCall
from orchestrator.prompt.jinja.message_format import parse_arguments, to_json

Messages = Sequence[Message]

FILLER = "..."  # some templates refuse an empty turn
_STANDARD_ROLES = ("system", "user", "assistant", "tool")


def each_call(messages: Messages, change: Callable[[ToolCall], ToolCall]) -> Iterator[Message]:
    for message in messages:
        calls = tuple(map(change, message.tool_calls))
        yield replace(message, tool_calls=calls) if calls else message


def standard_roles(messages: Messages, is_known: Callable[[str], bool]) -> Iterator[Message]:
    for message in messages:
        if message.role in _STANDARD_ROLES or is_known(message.role):
            yield message
        elif message.role == "developer":
            yield replace(message, role="system")
        elif message.role == "function":
            yield replace(message, role="tool")
        else:
            yield Message("user", f"{message.role}: {message.content}")


def object_arguments(messages: Messages) -> Iterator[Message]:
    def wrap(call: ToolCall) -> ToolCall:
        if parse_arguments(call.arguments) is not None:
            return call
        return replace(call, arguments=to_json({"arguments": call.arguments}))

    return each_call(messages, wrap)


def plain_arguments(messages: Messages) -> Iterator[Message]:
    """Undoes JSON escapes that hide characters, from the model and from the marker guard."""

    def unescape(call: ToolCall) -> ToolCall:
        if not call.arguments.strip():
            return replace(call, arguments="{}")
        has_escapes = "\\u" in call.arguments or "\\/" in call.arguments
        if has_escapes and (value := parse_arguments(call.arguments)) is not None:
            # Half a surrogate pair is no character, and no tokenizer would take it.
            return replace(call, arguments=to_json(value).encode(errors="replace").decode())
        return call

    return each_call(messages, unescape)


def match_results(messages: Messages) -> Iterator[Message]:
    """Legacy calls and results have no ids: a result answers the oldest open call of its name."""
    open_ids: defaultdict[str, deque[str]] = defaultdict(deque)
    answered: set[str] = set()
    for index, message in enumerate(messages):
        if message.tool_calls:
            calls = tuple(
                call if call.id else replace(call, id=f"call_{index}_{number}")
                for number, call in enumerate(message.tool_calls)
            )
            open_ids, answered = defaultdict(deque), set()
            for call in calls:
                open_ids[call.name].append(call.id)
                open_ids[""].append(call.id)
            message = replace(message, tool_calls=calls)
        elif message.role == "tool":
            candidates = open_ids[message.name]
            while candidates and candidates[0] in answered:
                candidates.popleft()
            if candidates and not message.tool_call_id:
                message = replace(message, tool_call_id=candidates[0])
            answered.add(message.tool_call_id)
        yield message


def order_results(messages: Messages) -> Iterator[Message]:
    """Results in the order of their calls, for a prompt in which nothing else pairs them."""
    for message, results in _exchanges(messages):
        places = {call.id: place for place, call in enumerate(message.tool_calls)}
        yield message
        if all(result.tool_call_id in places for result in results):
            results.sort(key=lambda result: places[result.tool_call_id])
        yield from results


def drop_empty(messages: Messages) -> Messages:
    kept = [m for m in messages if m.content.strip() or m.tool_calls or m.role == "tool"]
    return kept or [Message("user", FILLER)]


def drop_reasoning_beside_text(messages: Messages) -> Iterator[Message]:
    for message in messages:
        yield replace(message, reasoning="") if message.tool_calls and message.content else message


def merge_opening_system(messages: Messages) -> Messages:
    opening = _opening(messages)
    if len(opening) < 2:
        return messages
    return (_join(opening, "system"), *messages[len(opening) :])


def fold_later_system(messages: Messages) -> Iterator[Message]:
    opening = _opening(messages)
    yield from opening
    for message in messages[len(opening) :]:
        yield Message("user", message.content) if _instructs(message) else message


def fold_opening_system(messages: Messages) -> Messages:
    taken = _opening(messages)
    if not taken:
        return messages
    if len(taken) < len(messages) and messages[len(taken)].role == "user":
        taken.append(messages[len(taken)])
    return (_join(taken, "user"), *messages[len(taken) :])


def open_with_user(messages: Messages) -> Messages:
    opening = _opening(messages)
    rest = messages[len(opening) :]
    if not rest or rest[0].role == "user":
        return messages
    return (*opening, Message("user", FILLER), *rest)


def join_neighbours(messages: Messages) -> Iterator[Message]:
    for (role, has_calls), run in groupby(messages, lambda m: (m.role, bool(m.tool_calls))):
        neighbours = list(run)
        if len(neighbours) > 1 and role in ("user", "assistant") and not has_calls:
            yield _join(neighbours, role)
        else:
            yield from neighbours


def fill_missing_turns(messages: Messages) -> Iterator[Message]:
    """Templates that demand alternation count neither calls nor results as a turn."""
    last_role = ""
    for message in messages:
        if message.role == last_role:
            last_role = "assistant" if last_role == "user" else "user"
            yield Message(last_role, FILLER)
        if message.role in ("user", "assistant") and not message.tool_calls:
            last_role = message.role
        yield message


def split_text_from_calls(messages: Messages) -> Iterator[Message]:
    for message in messages:
        if message.tool_calls and message.content.strip():
            yield Message(message.role, message.content, message.name)
            yield replace(message, content="")
        else:
            yield message


def split_parallel_calls(messages: Messages) -> Iterator[Message]:
    for message, results in _exchanges(messages):
        if len(message.tool_calls) < 2:
            yield from (message, *results)
            continue
        by_call: defaultdict[str, deque[Message]] = defaultdict(deque)
        for result in results:
            by_call[result.tool_call_id].append(result)
        for call in message.tool_calls:
            yield replace(message, tool_calls=(call,))
            message = Message(message.role, name=message.name)
            if by_call[call.id]:
                yield by_call[call.id].popleft()
        yield from (result for left in by_call.values() for result in left)


def fold_stray_results(messages: Messages) -> Iterator[Message]:
    for message, results in _exchanges(messages):
        ids = {call.id for call in message.tool_calls}
        yield _result_as_text(message, message.name) if message.role == "tool" else message
        yield from (result for result in results if result.tool_call_id in ids)
        yield from (_result_as_text(r, r.name) for r in results if r.tool_call_id not in ids)


def fold_results(messages: Messages) -> Iterator[Message]:
    names: dict[str, str] = {}
    for message in messages:
        names.update((call.id, call.name) for call in message.tool_calls)
        if message.role == "tool":
            yield _result_as_text(message, message.name or names.get(message.tool_call_id, ""))
        else:
            yield message


def fold_calls(messages: Messages) -> Iterator[Message]:
    for message in messages:
        if message.tool_calls:
            calls = (f"Calling {call.name} with {call.arguments}" for call in message.tool_calls)
            content = "\n".join(filter(None, [message.content, *calls]))
            yield replace(message, content=content, tool_calls=())
        else:
            yield message


def _instructs(message: Message) -> bool:
    return message.role in ("system", "developer")


def _opening(messages: Messages) -> list[Message]:
    return list(takewhile(_instructs, messages))


def _exchanges(messages: Messages) -> list[tuple[Message, list[Message]]]:
    """Each message, with the results that follow it."""
    exchanges: list[tuple[Message, list[Message]]] = []
    for message in messages:
        if message.role == "tool" and exchanges:
            exchanges[-1][1].append(message)
        else:
            exchanges.append((message, []))
    return exchanges


def _result_as_text(result: Message, name: str) -> Message:
    return Message("user", f"Result of {name or 'a tool'}:\n{result.content}")


def _join(messages: Messages, role: str) -> Message:
    def paragraphs(texts: Iterable[str]) -> str:
        return "\n\n".join(filter(None, texts))

    content = paragraphs(message.content for message in messages)
    return Message(role, content, reasoning=paragraphs(message.reasoning for message in messages))
