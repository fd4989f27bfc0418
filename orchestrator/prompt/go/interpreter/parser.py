"""Builds the tree, checking every function and variable name on the way."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from orchestrator.prompt.go.interpreter import literals, nodes
from orchestrator.prompt.go.interpreter.errors import GoTemplateError, check_depth
from orchestrator.prompt.go.interpreter.functions import SHORT_CIRCUITS, SPRIG, FunctionLibrary
from orchestrator.prompt.go.interpreter.lexer import Token, tokenize

_NAMED_CONSTANTS = {"true": True, "false": False, "nil": None}


def parse_tree(
    source: str, library: FunctionLibrary = SPRIG
) -> tuple[nodes.Block, dict[str, nodes.Block]]:
    """The template's body, and the templates that it defines."""
    parser = _Parser(list(tokenize(source)), library)
    try:
        body = parser.block()
        if parser.peek().kind != "eof":
            raise GoTemplateError(f"this {parser.peek(1).text} has no if, range or with")
    except GoTemplateError as error:
        raise GoTemplateError(error.reason, error.line or parser.peek().line) from None
    return body, parser.definitions


class _Parser:
    def __init__(self, tokens: list[Token], library: FunctionLibrary) -> None:
        self.functions = library.functions
        self.tokens = tokens
        self.position = 0
        self.definitions: dict[str, nodes.Block] = {}
        self.variables = ChainMap({"$": 0})
        self.free_slots = count(1)
        self.in_loop = False
        self.depth = 0

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)]

    def take(self, kind: str, wanted: str) -> str:
        token = self.peek()
        if token.kind != kind:
            raise GoTemplateError(f"expected {wanted} but found {token.text.strip()!r}")
        self.position += 1
        return token.text

    def skip(self, text: str) -> bool:
        found = self.peek().text == text
        self.position += found
        return found

    def at_keyword(self, *keywords: str) -> bool:
        return self.peek().kind == "open" and self.peek(1).text in keywords

    def skip_keyword(self, keyword: str) -> bool:
        found = self.at_keyword(keyword)
        self.position += 2 * found
        return found

    def close(self) -> None:
        self.take("close", "}}")

    def end(self, opener: Token) -> None:
        if not self.skip_keyword("end"):
            raise GoTemplateError(f"this {opener.text} lacks its {{{{end}}}}", opener.line)
        self.close()

    @contextmanager
    def nested(self, *, variables: ChainMap[str, int], in_loop: bool) -> Iterator[None]:
        outer = self.variables, self.in_loop, self.depth
        self.variables, self.in_loop, self.depth = variables, in_loop, self.depth + 1
        check_depth(self.depth, "the template is")
        yield
        self.variables, self.in_loop, self.depth = outer

    def block(self) -> nodes.Block:
        statements: list[nodes.Statement] = []
        while self.peek().kind != "eof" and not self.at_keyword("end", "else"):
            token = self.peek()
            if token.kind == "text":
                statements.append(nodes.TextNode(token.line, self.take("text", "text")))
            elif self.depth == 0 and self.skip_keyword("define"):
                name = self.template_name()
                self.close()
                self.define(name, token._replace(text="define"))
            else:
                self.take("open", "{{")
                statements.append(self.action())
        return tuple(statements)

    def action(self) -> nodes.Statement:
        opener = self.peek()
        if self.skip("if") or self.skip("with"):
            return self.branches(opener)
        if self.skip("range"):
            return self.loop(opener)
        if self.skip("template") or self.skip("block"):
            return self.include(opener)
        if self.skip("break") or self.skip("continue"):
            if not self.in_loop:
                raise GoTemplateError(f"{opener.text} is outside any range")
            self.close()
            return nodes.JumpNode(leaves_loop=opener.text == "break")
        if opener.text == "define":
            raise GoTemplateError("define must be at the top level")
        return self.closed_pipeline()

    def branches(self, opener: Token) -> nodes.BranchNode:
        otherwise: nodes.Block = ()
        with self.nested(variables=self.variables.new_child(), in_loop=self.in_loop):
            cases = [(self.closed_pipeline(), self.block())]
            while self.skip_keyword("else"):
                if not self.skip(opener.text):
                    self.close()
                    otherwise = self.block()
                    break
                cases.append((self.closed_pipeline(), self.block()))
        self.end(opener)
        return nodes.BranchNode(opener.text == "with", tuple(cases), otherwise)

    def loop(self, opener: Token) -> nodes.RangeNode:
        otherwise: nodes.Block = ()
        scope = self.variables.new_child()
        with self.nested(variables=scope, in_loop=True):
            over = self.closed_pipeline(allow_pair=True)
            body = self.block()
        if self.skip_keyword("else"):
            self.close()
            with self.nested(variables=scope, in_loop=self.in_loop):
                otherwise = self.block()
        self.end(opener)
        return nodes.RangeNode(over, body, otherwise)

    def include(self, opener: Token) -> nodes.IncludeNode:
        name = self.template_name()
        data = None if self.peek().kind == "close" else self.pipeline()
        self.close()
        if opener.text == "block":
            self.define(name, opener)
        return nodes.IncludeNode(opener.line, name, data)

    def template_name(self) -> str:
        return literals.string_value(self.take("string", "a quoted template name"))

    def define(self, name: str, opener: Token) -> None:
        with self.nested(variables=ChainMap({"$": 0}), in_loop=False):
            body = self.block()
        self.end(opener)
        if _is_blank(self.definitions.get(name, ())):
            self.definitions[name] = body
        elif not _is_blank(body):
            raise GoTemplateError(f"template {name!r} is defined twice", opener.line)

    def closed_pipeline(self, *, allow_pair: bool = False) -> nodes.PipeNode:
        pipeline = self.pipeline(allow_pair=allow_pair)
        self.close()
        return pipeline

    def pipeline(self, *, allow_pair: bool = False) -> nodes.PipeNode:
        line = self.peek().line
        names: list[str] = []
        declares = False
        if self.peek().kind == "variable" and self.peek(1).kind in (":=", "=", ","):
            names.append(self.take("variable", "a variable"))
            if allow_pair and self.skip(","):
                names.append(self.take("variable", "a variable"))
            declares = not self.skip("=") and bool(self.take(":=", ":="))
        first = self.command()
        stages = []
        while self.skip("|") and self.peek().kind not in ("close", ")"):
            stage = self.command()
            if not isinstance(stage, nodes.CallNode | nodes.FieldNode):
                raise GoTemplateError("only a function can follow |")
            stages.append(stage)
        if declares:  # only now, so that `$x := $x` reads the outer one
            self.variables.update({name: next(self.free_slots) for name in names})
        return nodes.PipeNode(line, first, tuple(stages), tuple(map(self.slot, names)))

    def command(self) -> nodes.Expression:
        head = self.operand()
        arguments = []
        while self.peek().kind not in ("close", ")", "|"):
            if not self.peek().after_space:
                raise GoTemplateError(f"unexpected {self.peek().text!r}")
            arguments.append(self.operand())
        if isinstance(head, nodes.CallNode | nodes.FieldNode):
            return replace(head, arguments=tuple(arguments))
        if arguments:
            raise GoTemplateError("only a function can take arguments")
        if head == nodes.ConstantNode(None):
            raise GoTemplateError("nil is not a command")
        return head

    def operand(self) -> nodes.Expression:
        names = []
        if self.peek().kind == "field":
            receiver: nodes.Expression = nodes.DotNode()
            names.append(self.take("field", "a field")[1:])
        else:
            receiver = self.term()
        while self.peek().kind == "field" and not self.peek().after_space:
            names.append(self.take("field", "a field")[1:])
        return nodes.FieldNode(receiver, tuple(names)) if names else receiver

    def term(self) -> nodes.Expression:
        token = self.peek()
        self.position += 1
        match token.kind:
            case ".":
                return nodes.DotNode()
            case "variable":
                return nodes.VariableNode(self.slot(token.text))
            case "string":
                return nodes.ConstantNode(literals.string_value(token.text))
            case "char":
                return nodes.ConstantNode(literals.char_value(token.text))
            case "number":
                return nodes.ConstantNode(literals.number_value(token.text))
            case "word" if token.text in _NAMED_CONSTANTS:
                return nodes.ConstantNode(_NAMED_CONSTANTS[token.text])
            case "word" if token.text in self.functions or token.text in SHORT_CIRCUITS:
                return nodes.CallNode(token.text)
            case "word":
                raise GoTemplateError(f"function {token.text!r} is not defined", token.line)
            case "(":
                with self.nested(variables=self.variables, in_loop=self.in_loop):
                    inner = self.pipeline()
                self.take(")", ")")
                return inner
        raise GoTemplateError(f"expected a value but found {token.text.strip()!r}", token.line)

    def slot(self, name: str) -> int:
        if name not in self.variables:
            raise GoTemplateError(f"variable {name} is not defined")
        return self.variables[name]


def _is_blank(block: nodes.Block) -> bool:
    return all(isinstance(node, nodes.TextNode) and node.text.isspace() for node in block)
