"""The members of an object in any order, each at most once.

With a fixed order, a model that skips ahead could never come back to an optional member. A
parametric rule of llguidance keeps one bit for each member that has been written.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.grammar.builder import NOTHING, GrammarBuilder

NUM_BITS = 64


@dataclass(frozen=True)
class Members:
    """Each is an expression. Optional ones past the last bit may be repeated."""

    required: Sequence[str]
    optional: Sequence[str]
    other: str = ""  # any number of these may follow the required ones
    keeps_order: bool = False  # among the required ones

    def rule(self, rules: GrammarBuilder, comma: str) -> str:
        required, overflow = self.required[:NUM_BITS], self.required[NUM_BITS:]
        members = [*required, *self.optional]
        if not members:
            return f"({self.other} ({comma} {self.other})*)?" if self.other else NOTHING
        name = rules.reserve()
        complete = f" %if is_ones([0:{len(required)}])" if required else ""
        firsts = [] if required else [NOTHING]
        rests = [(" ".join(f"{comma} {each}" for each in overflow) or NOTHING) + complete]
        for bit, member in enumerate(members[:NUM_BITS]):
            condition = f"bit_clear({bit})"
            if self.keeps_order and 0 < bit < len(required):
                condition = f"and({condition}, bit_set({bit - 1}))"
            else:
                firsts.append(f"{member} {name}::{1 << bit:#x}")
            rests.append(f"{comma} {member} {name}::set_bit({bit}) %if {condition}")
        for member in members[NUM_BITS:]:
            firsts.append(f"{member} {name}::0x0")
            rests.append(f"{comma} {member} {name}::_")
        if self.other:
            firsts += [] if required else [f"{self.other} {name}::0x0"]
            rests.append(f"{comma} {self.other} {name}::_{complete}")
        rules.define(f"{name}::_", " | ".join(rests))
        return rules.either(firsts)


def distinct(
    rules: GrammarBuilder, items: Sequence[str], comma: str, fewest: int, most: int
) -> str:
    """From `fewest` to `most` of the items, and at least one."""
    name = rules.reserve()
    rests = [
        f"{comma} {item} {name}::set_bit({bit}) %if and(bit_clear({bit}), bit_count_lt(_, {most}))"
        for bit, item in enumerate(items)
    ]
    rules.define(f"{name}::_", " | ".join([f"{NOTHING} %if bit_count_ge(_, {fewest})", *rests]))
    return rules.either(f"{item} {name}::{1 << bit:#x}" for bit, item in enumerate(items))
