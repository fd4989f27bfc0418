"""Deletes a pattern's matches from a stream, as Go's `ReplaceAllString(text, "")` would."""

from collections import deque

from orchestrator.go_regex.automaton import Automaton


class CutFilter:
    """Holds text from the start of the earliest match in progress. Reads each character once."""

    def __init__(self, automaton: Automaton) -> None:
        self._automaton = automaton
        self._state = 0
        self._held: deque[str] = deque()
        # Positions count characters from the start of the text.
        self._num_settled = 0
        self._thread_starts: list[int] = []
        self._cuts: deque[tuple[int, int]] = deque()

    def feed(self, text: str) -> str:
        step, state, starts = self._automaton.step, self._state, self._thread_starts
        position = self._num_settled + len(self._held)
        for char in text:
            state, matched, parents = step(state, char)
            if matched is not None:
                self._cut(starts[matched], position)
            if starts or parents:
                starts.append(position)
                starts = [starts[parent] for parent in parents]
            position += 1
        self._state, self._thread_starts = state, starts
        self._held.extend(text)
        return self._settle(starts[0] if starts else position)

    def finish(self) -> str:
        end = self._num_settled + len(self._held)
        matched = self._automaton.matched_at_end[self._state]
        if matched is not None:
            self._cut(self._thread_starts[matched], end)
        self._state, self._thread_starts = 0, []
        return self._settle(end)

    def _cut(self, start: int, end: int) -> None:
        """Records a match, in place of the less preferred ones found since it started."""
        while self._cuts and self._cuts[-1][0] >= start:
            self._cuts.pop()
        self._cuts.append((start, end))

    def _settle(self, position: int) -> str:
        """Releases what is not cut before `position`, where no match is in progress."""
        kept = []
        while self._cuts and self._cuts[0][0] < position:
            start, end = self._cuts.popleft()
            kept.append(self._take(start))
            self._take(end)
        kept.append(self._take(position))
        return "".join(kept)

    def _take(self, position: int) -> str:
        count, self._num_settled = position - self._num_settled, position
        return "".join([self._held.popleft() for _ in range(count)])
