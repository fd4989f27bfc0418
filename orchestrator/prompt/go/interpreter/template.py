"""Parse once, render many times."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from orchestrator.prompt.go.interpreter import nodes
from orchestrator.prompt.go.interpreter.budget import RenderBudget
from orchestrator.prompt.go.interpreter.errors import GoTemplateError
from orchestrator.prompt.go.interpreter.evaluator import Evaluator
from orchestrator.prompt.go.interpreter.functions import SPRIG, FunctionLibrary
from orchestrator.prompt.go.interpreter.parser import parse_tree
from orchestrator.prompt.go.interpreter.values import adopt

MAX_SOURCE_CHARS = 200_000


@dataclass(frozen=True)
class ParsedTemplate:
    body: nodes.Block
    definitions: Mapping[str, nodes.Block]
    library: FunctionLibrary = SPRIG

    def render(self, data: object, budget: RenderBudget | None = None) -> str:
        """`data` is JSON-like, with `Struct` where Go would have one. It is never changed."""
        budget = budget or RenderBudget()
        evaluator = Evaluator(self.definitions, budget, self.library)
        try:
            value = adopt(data)
            budget.allow_for(value)
            evaluator.run_template(self.body, value)
        except GoTemplateError as error:
            raise GoTemplateError(error.reason, evaluator.line) from None
        return "".join(evaluator.output)


@lru_cache(maxsize=256)
def parse(source: str, library: FunctionLibrary = SPRIG) -> ParsedTemplate:
    if len(source) > MAX_SOURCE_CHARS:
        raise GoTemplateError(
            f"the template has {len(source):,} characters, over the limit of {MAX_SOURCE_CHARS:,}",
            line=source.count("\n", 0, MAX_SOURCE_CHARS) + 1,
        )
    return ParsedTemplate(*parse_tree(source, library), library)
