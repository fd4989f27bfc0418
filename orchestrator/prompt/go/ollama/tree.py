"""What Ollama reads from a template's tree: the fields that it names, and its reasoning tags."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from orchestrator.formats.thinking import ThinkTags
from orchestrator.prompt.go.interpreter import ParsedTemplate, nodes, parse
from orchestrator.prompt.go.ollama.functions import OLLAMA_FUNCTIONS

Node = nodes.Statement | nodes.Expression


@dataclass(frozen=True)
class TemplateTree:
    whole: ParsedTemplate
    last_turn: ParsedTemplate  # it ends with .Response
    fields: frozenset[str]
    think_tags: ThinkTags | None


@lru_cache(maxsize=64)
def read_template(source: str) -> TemplateTree:
    """Raises GoTemplateError. Its time is linear in the source, whose length is limited."""
    parsed = parse(source, OLLAMA_FUNCTIONS)
    blocks = (parsed.body, *parsed.definitions.values())
    fields = _fields(*(node for block in blocks for node in block))
    if not fields & {"Messages", "Response"}:
        parsed = replace(parsed, body=parsed.body + parse("{{ .Response }}").body)
    last_turn = replace(parsed, body=_through_response(parsed.body)[0])
    return TemplateTree(parsed, last_turn, fields, _think_tags(parsed.body, in_history=False))


def _blocks(node: Node) -> tuple[nodes.Block, ...]:
    match node:
        case nodes.BranchNode():
            return (*(body for _, body in node.cases), node.otherwise)
        case nodes.RangeNode():
            return node.body, node.otherwise
    return ()


def _operands(node: Node) -> tuple[Node, ...]:
    match node:
        case nodes.BranchNode():
            return tuple(condition for condition, _ in node.cases)
        case nodes.RangeNode():
            return (node.over,)
        case nodes.IncludeNode() if node.data:
            return (node.data,)
        case nodes.PipeNode():
            return (node.first, *node.stages)
        case nodes.FieldNode():
            return (node.receiver, *node.arguments)
        case nodes.CallNode():
            return node.arguments
    return ()


def _field_nodes(*roots: Node) -> Iterator[nodes.FieldNode]:
    pending = list(roots)
    while pending:
        if isinstance(node := pending.pop(), nodes.FieldNode):
            yield node
        pending += [*_operands(node), *(inner for block in _blocks(node) for inner in block)]


def _fields(*roots: Node) -> frozenset[str]:
    return frozenset(name for node in _field_nodes(*roots) for name in node.names)


def _through_response(block: nodes.Block) -> tuple[nodes.Block, bool]:
    """The block up to the first action that uses .Response, and whether there is one."""
    for index, node in enumerate(block):
        inner = [_through_response(each) for each in _blocks(node)]
        if any(is_cut for _, is_cut in inner):
            *bodies, otherwise = (body for body, _ in inner)
            if isinstance(node, nodes.BranchNode):
                cases = tuple(zip((test for test, _ in node.cases), bodies, strict=True))
                node = replace(node, cases=cases, otherwise=otherwise)
            elif isinstance(node, nodes.RangeNode):
                node = replace(node, body=bodies[0], otherwise=otherwise)
        elif not (isinstance(node, nodes.PipeNode) and _uses_response(node)):
            continue
        return (*block[:index], node), True
    return block, False


def _uses_response(action: nodes.PipeNode) -> bool:
    return any(
        "Response" in node.names and isinstance(node.receiver, nodes.DotNode)
        for node in _field_nodes(action)
    )


def _think_tags(block: nodes.Block, *, in_history: bool) -> ThinkTags | None:
    """The texts at both ends of the block that writes a message's .Thinking."""
    actions = [node for node in block if isinstance(node, nodes.PipeNode)]
    if in_history and "Thinking" in _fields(*actions):
        opener, closer = (
            node.text.strip() if isinstance(node, nodes.TextNode) else ""
            for node in (block[0], block[-1])
        )
        if opener and closer:
            return ThinkTags(opener, closer)
    for node in block:
        is_history = isinstance(node, nodes.RangeNode) and "Messages" in _fields(node.over)
        for inner in _blocks(node):
            if tags := _think_tags(inner, in_history=in_history or is_history):
                return tags
    return None
