"""Guessing an output's next tokens, so that one pass of the decoder can check several.

See Sun et al. (2021) on aggressive decoding. A guess copies from the source, or inserts what the
training targets insert in such a place. A wrong guess costs time, and never changes an output.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from step_trainer.data.examples import EncodedExample
from step_trainer.formats.model_card import DraftRule

# An action is one of the first two, or else a token's id. A move is any of the five.
_COPY = -1
"""Write the source's next token."""
_RESUME = -2
"""Write the first token of the source that has not been copied."""
_JUMP, _INSERT, _START = -3, -4, -5

# The first number of a context says what the others are.
_MOVE, _TWO_MOVES, _TOKEN, _ACTION_AND_NEXT, _TWO_TOKENS, _TWO_ACTIONS_AND_NEXT = range(6)

_SMOOTHING = 2
"""As how many cases the guess of a more general rule counts."""
_MOST_RULES = 1500
_MOST_TOKENS_TO_LEARN_FROM = 30_000

_COPYING_RULES = (
    DraftRule((_MOVE, _START), _COPY, 30, 100),
    DraftRule((_MOVE, _JUMP), _COPY, 25, 100),
    DraftRule((_MOVE, _RESUME), _COPY, 40, 100),
    DraftRule((_MOVE, _COPY), _COPY, 60, 100),
    DraftRule((_TWO_MOVES, _COPY, _COPY), _COPY, 90, 100),
)
"""For a model without rules of its own. They are timid, since its task may copy single words."""


class Cursor(NamedTuple):
    """How far an output has come through its source. Each pair has the newest first."""

    source: Sequence[int]
    copied: int = 0
    """A bit for each position of the source."""
    place: int = 0
    jump: int | None = None
    """Where else the source has the newest token. It counts once the next token agrees."""
    moves: tuple[int, int] = (_START, _START)
    actions: tuple[int, int] = (_START, _START)
    tokens: tuple[int, int] = (_START, _START)

    def contexts(self) -> tuple[tuple[int, ...], ...]:
        """What rules can depend on, the most general first."""
        following = self.source[self._following()]
        return (
            (_MOVE, self.moves[0]),
            (_TWO_MOVES, *self.moves),
            (_TOKEN, self.tokens[0]),
            (_ACTION_AND_NEXT, self.actions[0], following),
            (_TWO_TOKENS, *self.tokens),
            (_TWO_ACTIONS_AND_NEXT, *self.actions, following),
        )

    def token_of(self, action: int) -> int:
        if action == _COPY:
            return self.source[self._following()]
        return self.source[self._not_copied(0)] if action == _RESUME else action

    def after(self, token: int) -> "Cursor":
        copied, place, jump = self.copied, self.place, None
        if token == self.token_of(_COPY):
            move = action = _COPY
            copied |= 1 << self._following()
            copied |= 0 if self.jump is None else 1 << self.jump
            place = self._not_copied(self._following() + 1)
        elif token == self.token_of(_RESUME):
            move = action = _RESUME
            copied |= 1 << self._not_copied(0)
            place = self._not_copied(self._not_copied(0) + 1)
        else:
            jump = self._find(token)
            move, action = _INSERT if jump is None else _JUMP, token
        history = (move, self.moves[0]), (action, self.actions[0]), (token, self.tokens[0])
        return Cursor(self.source, copied, place, jump, *history)

    def _following(self) -> int:
        return self.place if self.jump is None else self.jump + 1

    def _not_copied(self, start: int) -> int:
        """The first such position from `start` on, or else the source's end-of-sequence."""
        free = ~self.copied >> start
        lowest_bit = (free & -free).bit_length() - 1
        return min(start + lowest_bit, len(self.source) - 1)

    def _find(self, token: int) -> int | None:
        """A position of `token`, if possible one that has not been copied and lies ahead."""
        found = (at for at, other in enumerate(self.source[:-1]) if other == token)
        return min(found, key=lambda at: (self.copied >> at & 1, at < self.place), default=None)


class Drafter:
    """Drafts by a model's rules. It proposes no id that the model has no embedding for."""

    def __init__(self, rules: Iterable[DraftRule], embeddings: int) -> None:
        usable = [rule for rule in rules if _RESUME <= rule.action < embeddings]
        self._rules = {rule.context: rule for rule in usable or _COPYING_RULES}

    def draft(self, cursor: Cursor, least_chance: float, most_tokens: int) -> list[int]:
        """The next tokens, for as long as all of them are right with at least this chance."""
        tokens: list[int] = []
        chance = 1.0
        while len(tokens) < most_tokens:
            action, its_chance = self._guess(cursor)
            token, chance = cursor.token_of(action), chance * its_chance
            # Nothing follows end-of-sequence, so the decoder need not read it.
            if chance < least_chance or token == cursor.source[-1]:
                break
            tokens.append(token)
            cursor = cursor.after(token)
        return tokens

    def _guess(self, cursor: Cursor) -> tuple[int, float]:
        """The action of the most specific rule, and its chance."""
        action, chance = _COPY, 0.0
        for rule in filter(None, map(self._rules.get, cursor.contexts())):
            prior = chance if rule.action == action else 0.0
            action = rule.action
            chance = (rule.hits + _SMOOTHING * prior) / (rule.cases + _SMOOTHING)
        return action, chance


def learn_draft_rules(examples: Sequence[EncodedExample]) -> tuple[DraftRule, ...]:
    """The commonest action in each of the commonest contexts. What happened once makes no rule."""
    tokens = sum(len(example.target_ids) for example in examples)
    seen: defaultdict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
    for example in examples[:: 1 + tokens // _MOST_TOKENS_TO_LEARN_FROM]:
        cursor = Cursor(example.source_ids)
        for token in example.target_ids:
            contexts, cursor = cursor.contexts(), cursor.after(token)
            for context in contexts:
                seen[context][cursor.actions[0]] += 1
    rules = [
        DraftRule(context, action, hits, actions.total())
        for context, actions in seen.items()
        for action, hits in actions.most_common(1)
        if hits > 1
    ]
    return tuple(sorted(rules, key=lambda rule: -rule.cases)[:_MOST_RULES])
