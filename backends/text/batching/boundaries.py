"""The places in a prompt that are worth a checkpoint, since a later prompt may branch there."""

from collections.abc import Sequence

from backends.protocol import worker_pb2 as pb
from backends.text.media.stand_ins import is_stand_in
from backends.text.vocabulary import Vocabulary

# The generation prompt, which the next turn may not repeat, lies within this many last tokens.
TAIL_TOKENS = 48
PLAIN_TAIL_TOKENS = 8  # the same, for a template with no markers
# A long message is often sent again with another question at its end.
QUESTION_TOKENS = 256
LEAST_GAP = 32  # fewer tokens are read again faster than a state is saved
# The next keystrokes may change this many tokens before the cursor. Most of them then find the
# same checkpoint, which lies at a multiple of the step.
CURSOR_TOKENS, CURSOR_STEP = 6, 16


class Boundaries:
    def __init__(self, vocabulary: Vocabulary) -> None:
        facts = vocabulary.facts
        self._pieces = vocabulary.pieces
        self._infill = facts.infill if facts.HasField("infill") else None
        self._ends = frozenset(facts.end_tokens)
        self._markers = self._ends | {token.id for token in facts.special_tokens if token.control}

    def __call__(self, prompt: Sequence[int], start: int) -> list[int]:
        """Lengths beyond `start`, ascending. They lie closer together towards the end."""
        if self._infill and self._infill.prefix in prompt and self._infill.suffix in prompt:
            return [length for length in _infill_boundaries(prompt, self._infill) if length > start]
        last = self._reply_start(prompt)
        marked = {at + 1 for at in range(start, last) if prompt[at] in self._markers}
        chosen: list[int] = []
        previous = start
        for length in sorted(marked):
            # The first is kept whatever follows: a system message opens many conversations.
            gap = (last - length) // 2 if previous else 0
            if length - previous >= max(gap, LEAST_GAP) and last - length >= LEAST_GAP:
                chosen.append(previous := length)
        if last - previous >= 2 * QUESTION_TOKENS:
            chosen.append(near := last - QUESTION_TOKENS)
            # The question may also be a short message of its own, after the long one.
            ends = [at + 1 for at in range(near, last) if prompt[at] in self._ends]
            chosen += ends[:-1][:1]
        return [*chosen, last] if last > start else []

    def _reply_start(self, prompt: Sequence[int]) -> int:
        """How much the next turn repeats, also if it drops the reasoning that this prompt opens."""
        most = len(prompt) - 1
        tail = range(max(0, most - TAIL_TOKENS), len(prompt))
        markers = [at for at in tail if prompt[at] in self._markers and at]
        if not markers:
            return len(prompt) - PLAIN_TAIL_TOKENS if len(prompt) > LEAST_GAP else 0
        ends = [at for at in markers if prompt[at] in self._ends]
        if not ends:
            return markers[-1]
        # After the last message come a marker and a role, as in <|im_start|>assistant.
        length = next((at for at in markers if at > ends[-1]), ends[-1]) + 1
        while length < most and self._is_word(prompt[length]):
            length += 1
        return min(length, most)

    def _is_word(self, token: int) -> bool:
        return not is_stand_in(token) and self._pieces[token].isalpha()


def _infill_boundaries(prompt: Sequence[int], markers: pb.InfillTokens) -> list[int]:
    """Before the edited file, to which an editor adds others, and just before the cursor."""
    file_start = prompt.index(markers.prefix)
    if markers.HasField("file_separator"):
        separators = [at for at in range(file_start) if prompt[at] == markers.file_separator]
        file_start = max(separators, default=file_start)
    cursor = len(prompt) if markers.suffix_first else prompt.index(markers.suffix)
    near = (cursor - CURSOR_TOKENS) // CURSOR_STEP * CURSOR_STEP
    far = (near // QUESTION_TOKENS - 1) * QUESTION_TOKENS  # for an edit some lines further up
    return sorted({length for length in (file_start, far, near) if length >= CURSOR_STEP})
