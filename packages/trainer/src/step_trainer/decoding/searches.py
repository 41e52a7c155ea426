"""One input's search for its output, greedy or with beams. Its caller supplies the scores."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from step_trainer.decoding.drafts import Cursor, Drafter

# Times on a CPU, as multiples of what one more token adds to a pass.
_TIME_OF_A_PASS = 8
_TIME_OF_A_CACHED_POSITION = 1 / 256
_TIME_OF_A_DRAFTED_TOKEN = 1.15
# Attention pads every draft of a batch to the longest.
_LONGEST_DRAFT = 48
_LONGEST_DRAFT_IN_A_BATCH = 4


class Hypothesis(NamedTuple):
    """An output. It ends in end-of-sequence, unless it reached the limit."""

    ids: list[int]
    log_probability: float


class GreedySearch:
    """Takes the most likely token at each position."""

    def __init__(self, source: Sequence[int], limit: int, start: int, eos_id: int) -> None:
        self._limit = limit
        self._eos_id = eos_id
        self._cursor = Cursor(source)
        self._cursor_length = 0
        self._proposal: list[int] = []
        self.ids: list[int] = []
        self.newest = start
        self.log_probability = 0.0
        self.finished = False

    def propose(self, rows: int, drafter: Drafter | None) -> list[int]:
        """What the decoder is to read next, in a batch of `rows`: the newest token, and a draft."""
        if self.finished:
            self._proposal = []
        elif drafter:
            self._proposal = [self.newest, *self._draft(rows, drafter)]
        else:
            self._proposal = [self.newest]
        return self._proposal

    def _draft(self, rows: int, drafter: Drafter) -> list[int]:
        for token in self.ids[self._cursor_length :]:
            self._cursor = self._cursor.after(token)
        self._cursor_length = len(self.ids)
        # A right token is not read later, which saves a share of a pass and reading the cache.
        cached_positions = len(self._cursor.source) + len(self.ids)
        time_of_cache = min(_TIME_OF_A_CACHED_POSITION * cached_positions, 1)
        time_saved = 1 + _TIME_OF_A_PASS / rows + time_of_cache
        least_chance = _TIME_OF_A_DRAFTED_TOKEN / time_saved
        longest = max(_LONGEST_DRAFT // rows, _LONGEST_DRAFT_IN_A_BATCH)
        room = self._limit - len(self.ids) - 1
        return drafter.draft(self._cursor, least_chance, min(longest, room))

    def advance(self, choices: Iterator[tuple[int, float]]) -> None:
        """Take the best token and its log-probability after each token of the proposal.

        They count as far as the draft was right.
        """
        own_choices = list(islice(choices, len(self._proposal)))
        for read, (token, log_probability) in zip(self._proposal, own_choices, strict=True):
            if self.finished or read != self.newest:
                break
            self.ids.append(token)
            self.newest = token
            self.log_probability += log_probability
            self.finished = token == self._eos_id or len(self.ids) == self._limit


class BeamSearch:
    """Scores and stopping are those of transformers' default beam search.

    `forced` tokens start every output unseen, and count in its length.
    """

    def __init__(self, beams: int, limit: int, eos_id: int, forced: int) -> None:
        self._beams = beams
        self._limit = limit
        self._eos_id = eos_id
        self._forced = forced
        # Only the first beam is live, or all would take the same token.
        self.running = [Hypothesis([], 0.0)] + [Hypothesis([], -math.inf)] * (beams - 1)
        self.ended: list[Hypothesis] = []
        """The best first."""

    def advance(self, scores: Sequence[float], choices: Sequence[tuple[int, int]]) -> list[int]:
        """Take the best (beam, token) choices. Returns each new beam's parent; none when done."""
        running = []
        parents = []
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
