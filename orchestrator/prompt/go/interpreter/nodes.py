"""The tree of a parsed template. Variables are numbered slots; slot 0 is `$`."""

from dataclasses import dataclass
from typing import TypeAlias

from orchestrator.prompt.go.interpreter.values import Value


@dataclass(frozen=True)
class ConstantNode:
    value: Value


@dataclass(frozen=True)
class DotNode:
    pass


@dataclass(frozen=True)
class VariableNode:
    slot: int


@dataclass(frozen=True)
class FieldNode:
    receiver: "Expression"
    names: tuple[str, ...]
    arguments: tuple["Expression", ...] = ()  # for a method of a time


@dataclass(frozen=True)
class CallNode:
    name: str
    arguments: tuple["Expression", ...] = ()


@dataclass(frozen=True)
class PipeNode:
    line: int
    first: "Expression"
    stages: tuple[CallNode | FieldNode, ...]  # each takes the value so far as its last argument
    slots: tuple[int, ...]  # the variables that it declares or assigns


Expression: TypeAlias = ConstantNode | DotNode | VariableNode | FieldNode | CallNode | PipeNode


@dataclass(frozen=True)
class TextNode:
    line: int
    text: str


@dataclass(frozen=True)
class BranchNode:
    """An `if` or a `with`, and its chain of `else`."""

    moves_dot: bool
    cases: tuple[tuple[PipeNode, "Block"], ...]
    otherwise: "Block"


@dataclass(frozen=True)
class RangeNode:
    over: PipeNode
    body: "Block"
    otherwise: "Block"


@dataclass(frozen=True)
class JumpNode:
    leaves_loop: bool  # `break`, as against `continue`


@dataclass(frozen=True)
class IncludeNode:
    line: int
    name: str
    data: PipeNode | None


Statement: TypeAlias = TextNode | PipeNode | BranchNode | RangeNode | JumpNode | IncludeNode
Block: TypeAlias = tuple[Statement, ...]
