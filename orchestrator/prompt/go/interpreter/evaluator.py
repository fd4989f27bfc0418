"""Runs a parsed template over its data."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from orchestrator.prompt.go.interpreter import nodes
from orchestrator.prompt.go.interpreter.budget import RenderBudget
from orchestrator.prompt.go.interpreter.errors import GoTemplateError, check_depth
from orchestrator.prompt.go.interpreter.functions import (
    SHORT_CIRCUITS,
    SPRIG,
    TIME_METHODS,
    FunctionLibrary,
)
from orchestrator.prompt.go.interpreter.printing import show
from orchestrator.prompt.go.interpreter.values import Struct, Value, type_name


class Evaluator:
    """One rendering. Python's idea of truth is Go's for every value that it can meet."""

    def __init__(
        self,
        definitions: Mapping[str, nodes.Block],
        budget: RenderBudget,
        library: FunctionLibrary = SPRIG,
    ) -> None:
        self.functions = library.functions
        self.definitions = definitions
        self.budget = budget
        self.output: list[str] = []
        self.variables: dict[int, Value] = {}
        self.line = 1
        self.depth = 0

    def run_template(self, body: nodes.Block, data: Value) -> None:
        outer, self.variables = self.variables, {0: data}
        self.run(body, data)
        self.variables = outer

    def run(self, block: nodes.Block, dot: Value) -> nodes.JumpNode | None:
        """Returns the `break` or `continue` that cut the block short."""
        self.depth += 1
        check_depth(self.depth, "blocks and template calls are")
        jump = None
        for node in block:
            self.budget.spend_steps()
            match node:
                case nodes.TextNode():
                    self.line = node.line
                    self.write(node.text)
                case nodes.PipeNode():
                    value = self.evaluate(node, dot)
                    if not node.slots:
                        self.write(value)
                case nodes.BranchNode():
                    jump = self.run(*self.choose(node, dot))
                case nodes.RangeNode():
                    jump = self.loop(node, dot)
                case nodes.IncludeNode():
                    self.include(node, dot)
                case nodes.JumpNode():
                    jump = node
            if jump:
                break
        self.depth -= 1
        return jump

    def write(self, value: Value) -> None:
        self.budget.spend_on_all_of(value)
        self.output.append("<no value>" if value is None else show(value))

    def choose(self, node: nodes.BranchNode, dot: Value) -> tuple[nodes.Block, Value]:
        for condition, body in node.cases:
            if value := self.evaluate(condition, dot):
                return body, value if node.moves_dot else dot
        return node.otherwise, dot

    def loop(self, node: nodes.RangeNode, dot: Value) -> nodes.JumpNode | None:
        slots = node.over.slots
        is_empty = True
        for key, item in self.entries(self.evaluate(node.over, dot), len(slots)):
            is_empty = False
            self.budget.spend_steps()
            self.variables.update(zip(reversed(slots), (item, key), strict=False))
            jump = self.run(node.body, item)
            if jump and jump.leaves_loop:
                break
        return self.run(node.otherwise, dot) if is_empty else None

    def entries(self, value: Value, num_variables: int) -> Iterable[tuple[Value, Value]]:
        if value is None or isinstance(value, list):
            return enumerate(value or ())
        if isinstance(value, dict):
            self.budget.spend_on_all_of(list(value))
            return sorted(value.items())
        if type(value) is not int:
            raise GoTemplateError(f"range cannot iterate over {type_name(value)}")
        if num_variables > 1:
            raise GoTemplateError("range over an integer takes only one variable")
        return enumerate(range(value))

    def include(self, node: nodes.IncludeNode, dot: Value) -> None:
        self.line = node.line
        if node.name not in self.definitions:
            raise GoTemplateError(f"template {node.name!r} is not defined")
        data = self.evaluate(node.data, dot) if node.data else None
        self.run_template(self.definitions[node.name], data)

    def evaluate(self, node: nodes.Expression, dot: Value, *piped: Value) -> Value:
        self.budget.spend_steps()
        match node:
            case nodes.ConstantNode():
                return node.value
            case nodes.DotNode():
                return dot
            case nodes.VariableNode():
                return self.variables.get(node.slot)
            case nodes.PipeNode():
                return self.pipeline(node, dot)
            case nodes.CallNode() if node.name in SHORT_CIRCUITS:
                return self.short_circuit(node, dot, piped)
        arguments = []
        for argument in node.arguments:
            arguments.append(self.evaluate(argument, dot))
        arguments += piped
        if isinstance(node, nodes.CallNode):
            return self.functions[node.name].call(node.name, arguments, self.budget)
        return self.fields(self.evaluate(node.receiver, dot), node.names, arguments)

    def pipeline(self, node: nodes.PipeNode, dot: Value) -> Value:
        self.line = node.line
        self.depth += 1
        check_depth(self.depth, "blocks and template calls are")
        value = self.evaluate(node.first, dot)
        for stage in node.stages:
            value = self.evaluate(stage, dot, value)
        for slot in node.slots:
            self.variables[slot] = value
        self.depth -= 1
        return value

    def short_circuit(self, node: nodes.CallNode, dot: Value, piped: tuple[Value, ...]) -> Value:
        if not node.arguments and not piped:
            raise GoTemplateError(f"{node.name} needs at least one argument")
        value = None
        for argument in node.arguments:
            value = self.evaluate(argument, dot)
            if bool(value) is SHORT_CIRCUITS[node.name]:
                return value
        return piped[0] if piped else value

    def fields(self, value: Value, names: tuple[str, ...], arguments: list[Value]) -> Value:
        if value is None:
            return None
        self.budget.spend_steps(len(names))
        for number, name in enumerate(names, start=1):
            given = arguments if number == len(names) else []
            if isinstance(value, datetime) and name in TIME_METHODS:
                value = TIME_METHODS[name].call(name, [*given, value], self.budget)
            elif given:
                raise GoTemplateError(f".{name} is not a function, so it takes no arguments")
            elif isinstance(value, dict):
                if name not in value:
                    return None
                value = value[name]
            elif isinstance(value, Struct) and name in value.fields:
                value = value.fields[name]
            else:
                known = f" (it has {', '.join(value.fields)})" if isinstance(value, Struct) else ""
                raise GoTemplateError(f"{type_name(value)} has no field {name}{known}")
        return value
