"""A YAML's `function` settings for reading calls, with their regexes compiled."""

from dataclasses import dataclass
from functools import cached_property

from orchestrator.go_regex.compiler import BadPattern, compile_re2
from orchestrator.go_regex.timed import NamedPattern


@dataclass(frozen=True)
class CallPatterns:
    """The fields that hold regexes have the names of their keys."""

    capture_llm_results: tuple[str, ...] = ()
    replace_llm_results: tuple[tuple[str, str], ...] = ()  # a regex, and what replaces it
    replace_function_results: tuple[tuple[str, str], ...] = ()
    json_regex_match: tuple[str, ...] = ()
    response_regex: tuple[str, ...] = ()
    argument_regex: tuple[str, ...] = ()
    call_keys: tuple[str, str] = ("name", "arguments")  # in JSON, and as groups
    argument_keys: tuple[str, str] = ("key", "value")

    @property
    def sources(self) -> dict[str, tuple[str, ...]]:
        return {
            "capture_llm_results": self.capture_llm_results,
            "replace_llm_results": tuple(source for source, _ in self.replace_llm_results),
            "replace_function_results": tuple(
                source for source, _ in self.replace_function_results
            ),
            "json_regex_match": self.json_regex_match,
            "response_regex": self.response_regex,
            "argument_regex": self.argument_regex,
        }

    @property
    def problems(self) -> list[tuple[str, int, str]]:
        """The key, index and cause of each bad regex. Those are skipped."""
        return [
            (key, index, outcome)
            for key, outcomes in self._compiled.items()
            for index, outcome in enumerate(outcomes)
            if isinstance(outcome, str)
        ]

    def rules(self, key: str) -> list[NamedPattern]:
        return [outcome for outcome in self._compiled[key] if isinstance(outcome, NamedPattern)]

    def replacements(self, key: str) -> list[tuple[NamedPattern, str]]:
        pairs = zip(self._compiled[key], getattr(self, key), strict=True)
        return [(rule, value) for rule, (_, value) in pairs if isinstance(rule, NamedPattern)]

    @cached_property
    def _compiled(self) -> dict[str, list[NamedPattern | str]]:
        return {
            key: [self._compile(key, index, source) for index, source in enumerate(sources)]
            for key, sources in self.sources.items()
        }

    def _compile(self, key: str, index: int, source: str) -> NamedPattern | str:
        try:
            pattern = compile_re2(source)
        except BadPattern as error:
            return str(error)
        needed = {"response_regex": self.call_keys[:1], "argument_regex": self.argument_keys}
        for group in needed.get(key, ()):
            if group not in pattern.groupindex:
                return f"it has no group (?P<{group}>...)"
        if key in ("capture_llm_results", "json_regex_match") and not pattern.groups:
            return "it has no group in parentheses"
        return NamedPattern(f"function.{key}[{index}]", pattern)
