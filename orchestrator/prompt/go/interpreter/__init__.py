"""Go's text/template with the sprig functions that prompts use, safe for templates of any origin.

Source goes through `lexer` and `parser` to a tree of `nodes`, which `evaluator` runs over the
`values` of Go, within a `budget`.
"""

from orchestrator.prompt.go.interpreter.budget import RenderBudget
from orchestrator.prompt.go.interpreter.encoding import to_json
from orchestrator.prompt.go.interpreter.errors import GoTemplateError
from orchestrator.prompt.go.interpreter.template import ParsedTemplate, parse
from orchestrator.prompt.go.interpreter.values import NilSlice, StringMap, Struct, as_decoded_json

__all__ = [
    "GoTemplateError",
    "NilSlice",
    "ParsedTemplate",
    "RenderBudget",
    "StringMap",
    "Struct",
    "as_decoded_json",
    "parse",
    "to_json",
]
