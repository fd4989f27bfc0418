"""A template function: its Go signature, and what a call costs."""

from collections.abc import Callable

from orchestrator.prompt.go.interpreter.budget import RenderBudget
from orchestrator.prompt.go.interpreter.errors import GoTemplateError
from orchestrator.prompt.go.interpreter.values import Value, type_name


class TemplateFunction:
    """`parameters` are Python types, `object` for any; `rest` is the type of further arguments.

    A call pays for all of its arguments and for its result, which covers any body whose work is
    linear in them. A `metered` body can do more, so it is handed the budget first. A `shallow`
    body neither looks inside nor copies a list or a map, and does not pay for them.
    """

    def __init__(
        self,
        body: Callable[..., Value],
        *parameters: type,
        rest: type | None = None,
        metered: bool = False,
        shallow: bool = False,
    ) -> None:
        self.body = body
        self.parameters = parameters
        self.rest = rest
        self.metered = metered
        self.shallow = shallow

    def call(self, name: str, arguments: list[Value], budget: RenderBudget) -> Value:
        self._check(name, arguments)
        for argument in arguments:
            if isinstance(argument, str):
                budget.spend_chars(len(argument))
            elif not self.shallow:
                budget.spend_on_all_of(argument)
        try:
            result = self.body(budget, *arguments) if self.metered else self.body(*arguments)
        except (ValueError, ArithmeticError) as error:
            raise GoTemplateError(f"{name}: {error}") from None
        if not self.shallow:
            budget.spend_on_top_of(result)
        return result

    def _check(self, name: str, arguments: list[Value]) -> None:
        num_extra = len(arguments) - len(self.parameters)
        if num_extra < 0 or (num_extra and not self.rest):
            wanted = f"{'at least ' if self.rest else ''}{len(self.parameters)}"
            raise GoTemplateError(f"{name} takes {wanted} argument(s), not {len(arguments)}")
        types = self.parameters + (self.rest or object,) * num_extra
        for number, (argument, expected) in enumerate(zip(arguments, types, strict=True), start=1):
            if not isinstance(argument, expected) or (expected is int and type(argument) is bool):
                raise GoTemplateError(
                    f"argument {number} of {name} must be {type_name(expected())}, "
                    f"not {type_name(argument)}"
                )
