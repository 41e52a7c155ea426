"""One input's search for its output, greedy or with beams. The trainer supplies the scores."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from step_datagen.decoding.drafts import Cursor, Drafter

# A drafted token costs as much as any other, right or wrong. A right one saves its share of a
# pass's fixed time, which on a CPU is about that of 8 tokens, and one reading of its input's cache.
_TOKENS_IN_A_PASS, _TOKENS_IN_A_CACHE = 8, 0.25
# Attention pads every draft of a batch to the longest.
_LONGEST_DRAFT, _LONGEST_DRAFT_IN_A_BATCH = 48, 4


class Hypothesis(NamedTuple):
    """An output. It ends in end-of-sequence, unless it reached the limit."""

    ids: list[int]
    log_probability: float


class GreedySearch:
    """Takes the most likely token at each position. Without a `drafter` it drafts nothing."""

    def __init__(
        self, source: Sequence[int], limit: int, start: int, eos_id: int, drafter: Drafter | None
    ) -> None:
        self._limit, self._eos_id, self._drafter = limit, eos_id, drafter
        self._cursor, self._cursor_length = Cursor(source), 0
        self._draft: list[int] = []
        self.ids: list[int] = []
        self.newest, self.log_probability, self.finished = start, 0.0, False

    def propose(self, rows: int) -> list[int]:
        """What the decoder is to read next, in a batch of `rows`: the newest token, and a draft."""
        if self._drafter and not self.finished:
            for token in self.ids[self._cursor_length :]:
                self._cursor = self._cursor.after(token)
            self._cursor_length = len(self.ids)
            least_chance = 1 / (1 + _TOKENS_IN_A_CACHE + _TOKENS_IN_A_PASS / rows)
            longest = max(_LONGEST_DRAFT // rows, _LONGEST_DRAFT_IN_A_BATCH)
            room = self._limit - len(self.ids) - 1
            self._draft = self._drafter.draft(self._cursor, least_chance, min(longest, room))
        return [self.newest, *self._draft]

    def advance(self, best: Sequence[int], log_probabilities: Sequence[float], first: int) -> int:
        """Take the choices from `first` on, as far as they follow the draft.

        There is one after each token that was read. Returns where the next input's begin.
        """
        draft, self._draft = self._draft, []
        for at, drafted in enumerate([*draft, None], first):
            if self.finished:
                break
            self.newest = best[at]
            self.ids.append(self.newest)
            self.log_probability += log_probabilities[at]
            self.finished = self.newest == self._eos_id or len(self.ids) == self._limit
            if self.newest != drafted:
                break
        return first + len(draft) + 1


class BeamSearch:
    """Scores and stopping are those of transformers' default beam search.

    `forced` tokens start every output unseen, and count in its length.
    """

    def __init__(self, beams: int, limit: int, eos_id: int, forced: int) -> None:
        self._beams, self._limit, self._eos_id, self._forced = beams, limit, eos_id, forced
        self.running = [Hypothesis([], 0.0)] + [Hypothesis([], -math.inf)] * (beams - 1)
        self.ended: list[Hypothesis] = []
        """The best first."""

    def advance(self, scores: Sequence[float], choices: Sequence[tuple[int, int]]) -> list[int]:
        """Take the best (beam, token) choices. Returns each new beam's parent; none when done."""
        running, parents = [], []
        for rank, (score, (parent, token)) in enumerate(zip(scores, choices, strict=True)):
            hypothesis = Hypothesis([*self.running[parent].ids, token], score)
            if token != self._eos_id and len(hypothesis.ids) < self._limit:
                running.append(hypothesis)
                parents.append(parent)
            elif rank < self._beams:
                self.ended.append(hypothesis)
        self.ended.sort(key=self._score, reverse=True)
        if not running or self._cannot_improve(running[0]):
            return []
        self.running = running[: self._beams]
        return parents[: self._beams]

    def _cannot_improve(self, best: Hypothesis) -> bool:
        enough = len(self.ended) >= self._beams
        return enough and self._score(best) <= self._score(self.ended[self._beams - 1])

    def _score(self, hypothesis: Hypothesis) -> float:
        return hypothesis.log_probability / (self._forced + len(hypothesis.ids))
