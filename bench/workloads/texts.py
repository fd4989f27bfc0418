"""Varied texts from a seed: the same for every server, and new in every round."""

import random
from string import Template

from bench.workloads import corpus

WORDS_PER_TOKEN = 0.8  # of `passage`, in SmolLM2's vocabulary


class Texts:
    """Each text starts with an invented name, so that no two share a prefix by accident."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed)
        self._decks: dict[tuple[str, ...], list[str]] = {}

    def sampling_seed(self) -> int:
        return self._random.randrange(2**31)

    def writing_task(self) -> str:
        form, topic = self._deal(corpus.FORMS), self._deal(corpus.TOPICS)
        return f"{self._name()} of {self._name()} has asked for {form} {topic}. Write it in full."

    def question(self) -> str:
        return f"{self._name()} asks: {self._deal(corpus.QUESTIONS)}"

    def passage(self, num_tokens: int) -> str:
        """A town's chronicle of about that many tokens."""
        words = f"{self._name()} keeps these notes on the town.".split()
        num_words = max(1, round(num_tokens * WORDS_PER_TOKEN))
        while len(words) < num_words:
            parts = (corpus.TIMES, corpus.PEOPLE, corpus.DEEDS, corpus.REASONS)
            words += "{}, {} {}, {}.".format(*map(self._deal, parts)).split()
        return " ".join(words[:num_words]).rstrip(",.") + "."

    def code_edit(self) -> str:
        old, new = self._random.sample(corpus.VARIABLES, 2)
        function = self._name().lower()
        code = Template(self._deal(corpus.FUNCTIONS)).substitute(name=function, variable=old)
        edit = Template(self._deal(corpus.EDITS)).substitute(name=function, old=old, new=new)
        return (
            f"{function}.py holds this code:\n\n```python\n{code}```\n\n"
            f"{edit} Reply with the whole code, and change nothing else."
        )

    def person(self) -> str:
        number = self._random.randint
        return (
            f"{self._name()} {self._name()}, aged {number(19, 88)}, is {self._deal(corpus.PEOPLE)} "
            f"of {self._name()} and has {number(0, 5)} children. {self._deal(corpus.TIMES)}, "
            f"this person {self._deal(corpus.DEEDS)}. Describe the person as a JSON record."
        )

    def _name(self) -> str:
        return "".join(self._random.choices(corpus.SYLLABLES, k=3)).capitalize()

    def _deal(self, cards: tuple[str, ...]) -> str:
        """No card comes twice before all have come once."""
        if not self._decks.get(cards):
            self._decks[cards] = self._random.sample(cards, len(cards))
        return self._decks[cards].pop()
