"""Guessing an output's next tokens, so that one pass of the decoder can check several.

See Sun et al. (2021) on aggressive decoding. A guess copies from the source, or inserts what the
training targets insert in such a place. A wrong guess costs time, and never changes an output.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from step_trainer.data.examples import EncodedExample
from step_trainer.data.pairs import MANY_PAIRS
from step_trainer.formats.model_card import DraftRule

# An action is one of the first two, or else a token's id. A move is any of the five.
_COPY = -1
"""Write the source's next token."""
_RESUME = -2
"""Write the first token of the source that has not been copied."""
_JUMP = -3
"""Write a token that the source has elsewhere."""
_INSERT = -4
"""Write a token that the source lacks."""
_START = -5
"""Nothing has been written yet."""

# The first number of a context says what the others are.
_MOVE, _TWO_MOVES, _TOKEN, _ACTION_AND_NEXT, _TWO_TOKENS, _TWO_ACTIONS_AND_NEXT = range(6)
_Context = tuple[int, ...]

_SMOOTHING = 2
"""A rule's chance is smoothed with this many made-up cases, which follow a more general rule."""
_SHARE_OF_MANY_PAIRS = 0.05
"""Of a large set, `MANY_PAIRS` would be few."""
_COMMON_TOKENS = 500
"""T5's vocabulary is sorted by frequency, and starts with signs and everyday words."""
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
    position: int = 0
    """The position of the source that is next to be copied."""
    jump: int | None = None
    """Where else the source has the newest token. It counts once the next token agrees."""
    moves: tuple[int, int] = (_START, _START)
    actions: tuple[int, int] = (_START, _START)
    tokens: tuple[int, int] = (_START, _START)

    def contexts(self) -> tuple[_Context, ...]:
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
        copied = self.copied
        position = self.position
        jump = None
        if token == self.token_of(_COPY):
            move = action = _COPY
            copied |= 1 << self._following()
            if self.jump is not None:
                copied |= 1 << self.jump
            position = self._not_copied(self._following() + 1)
        elif token == self.token_of(_RESUME):
            move = action = _RESUME
            copied |= 1 << self._not_copied(0)
            position = self._not_copied(self._not_copied(0) + 1)
        else:
            jump = self._find(token)
            move = _INSERT if jump is None else _JUMP
            action = token
        return Cursor(
            self.source,
            copied,
            position,
            jump,
            moves=(move, self.moves[0]),
            actions=(action, self.actions[0]),
            tokens=(token, self.tokens[0]),
        )

    def _following(self) -> int:
        return self.position if self.jump is None else self.jump + 1

    def _not_copied(self, start: int) -> int:
        """The first such position from `start` on, or else the source's end-of-sequence."""
        free = ~self.copied >> start
        lowest_bit = (free & -free).bit_length() - 1
        return min(start + lowest_bit, len(self.source) - 1)

    def _find(self, token: int) -> int | None:
        """A position of `token`, if possible one that has not been copied and lies ahead."""
        found = (at for at, other in enumerate(self.source[:-1]) if other == token)
        return min(found, key=lambda at: (self.copied >> at & 1, at < self.position), default=None)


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
            token = cursor.token_of(action)
            chance *= its_chance
            # Nothing follows end-of-sequence, so the decoder need not read it.
            if chance < least_chance or token == cursor.source[-1]:
                break
            tokens.append(token)
            cursor = cursor.after(token)
        return tokens

    def _guess(self, cursor: Cursor) -> tuple[int, float]:
        """The action of the most specific rule, and its chance."""
        action = _COPY
        chance = 0.0
        for rule in filter(None, map(self._rules.get, cursor.contexts())):
            prior = chance if rule.action == action else 0.0
            action = rule.action
            chance = (rule.hits + _SMOOTHING * prior) / (rule.cases + _SMOOTHING)
        return action, chance


def learn_draft_rules(examples: Sequence[EncodedExample]) -> tuple[DraftRule, ...]:
    """The commonest action in each of the commonest contexts.

    The rules are stored with the model, so they must not give away a text of the pairs.
    """
    tokens = sum(len(example.target_ids) for example in examples)
    sample = examples[:: 1 + tokens // _MOST_TOKENS_TO_LEARN_FROM]
    by_source = {tuple(example.source_ids): example for example in sample}
    many = max(MANY_PAIRS, _SHARE_OF_MANY_PAIRS * len(by_source))
    often_inserted = _often_inserted(by_source.values(), many)
    often_inserted.update(source[-1] for source in by_source)  # End-of-sequence is no secret.

    seen: defaultdict[_Context, Counter[int]] = defaultdict(Counter)
    sources_with: Counter[tuple[_Context, int]] = Counter()
    for example in by_source.values():
        cases = list(_cases(example))
        sources_with.update(set(cases))
        for context, action in cases:
            seen[context][action] += 1

    rules = []
    for context, actions in seen.items():
        ((action, hits),) = actions.most_common(1)
        sources = sources_with[context, action]
        if sources > 1 and _may_be_stored(context, action, often_inserted, sources >= many):
            rules.append(DraftRule(context, action, hits, actions.total()))
    rules.sort(key=lambda rule: -rule.cases)
    return tuple(rules[:_MOST_RULES])


def _may_be_stored(
    context: _Context, action: int, often_inserted: set[int], many_follow_it: bool
) -> bool:
    """Whether a rule names only what many pairs insert, and at most one word such as "but"."""
    # Moves, and the two ways to copy, are negative numbers.
    named = {number for number in (*context[1:], action) if number >= 0}
    others = named - often_inserted
    if action in others or len(others) > 1 or any(token >= _COMMON_TOKENS for token in others):
        return False
    # Several tokens in one rule tell in which order they stand.
    return len(named) <= 1 or many_follow_it


def _often_inserted(examples: Iterable[EncodedExample], least_pairs: float) -> set[int]:
    pairs_inserting: Counter[int] = Counter()
    for example in examples:
        inserted = Counter(example.target_ids) - Counter(example.source_ids)
        pairs_inserting.update(inserted.keys())
    return {token for token, pairs in pairs_inserting.items() if pairs >= least_pairs}


def _cases(example: EncodedExample) -> Iterator[tuple[_Context, int]]:
    """Each context in which the target takes an action, with that action."""
    cursor = Cursor(example.source_ids)
    for token in example.target_ids:
        contexts = cursor.contexts()
        cursor = cursor.after(token)
        for context in contexts:
            yield context, cursor.actions[0]
