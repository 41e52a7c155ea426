"""Learning a `LearntTokenizer` from a treebank's tokens and their spacing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from random import Random

from step_datagen.parsers.embedded.learnt_tokenizer import (
    LearntTokenizer,
    atoms,
    boundary_features,
    context_features,
    score,
)
from step_datagen.parsers.treebank import Sentence, Token

_Example = tuple[Sequence[str], bool]

_EPOCHS, _MOST_REPEATS = 8, 20


def learn_tokenizer(sentences: Sequence[Sentence]) -> LearntTokenizer:
    tokenized = [_as_we_cut(sentence.tokens) for sentence in sentences]
    runs = Counter(run for tokens in tokenized for run in _runs(tokens))
    boundaries: list[_Example] = []
    for run, count in runs.items():
        parts, ends = atoms("".join(run)), set(accumulate(map(len, run)))
        is_end = (end in ends for end in accumulate(map(len, parts)))
        boundaries += [*zip(boundary_features(parts), is_end, strict=False)] * min(
            count, _MOST_REPEATS
        )

    expansions: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for token in (token for tokens in tokenized for token in tokens if len(token.words) > 1):
        expansions[token.form.lower()][tuple(word.lower() for word in token.words)] += 1
    contexts: list[_Example] = []
    for tokens in tokenized:
        forms = [token.form for token in tokens]
        contexts += (
            (context_features(forms, place), len(token.words) > 1)
            for place, token in enumerate(tokens)
            if token.form.lower() in expansions
        )
    multiwords = {form: list(seen.most_common()[0][0]) for form, seen in sorted(expansions.items())}
    # What the treebank never shows is taken for a boundary, as next to an unknown symbol.
    return LearntTokenizer(
        _perceptron(boundaries, {"0 ": 1.0}), multiwords, _perceptron(contexts, {})
    )


def _as_we_cut(tokens: Sequence[Token]) -> list[Token]:
    """Tokens that meet within an atom, as `do` and `n't`, count as one multiword token."""
    merged: list[Token] = []
    for token in tokens:
        last = merged[-1] if merged and not merged[-1].space_after else None
        if last and len(atoms(last.form[-1] + token.form[0])) == 1:
            token = Token(
                merged.pop().form + token.form, last.words + token.words, token.space_after
            )
        merged.append(token)
    return [part for token in merged for part in _plainly_split(token)]


def _plainly_split(token: Token) -> list[Token]:
    """A multiword token that falls into its words between atoms needs no entry in the table."""
    between_atoms = set(accumulate(map(len, atoms(token.form))))
    if (
        "".join(token.words) != token.form
        or not {*accumulate(map(len, token.words))} <= between_atoms
    ):
        return [token]
    *inner, last = token.words
    return [*(Token(word, [word], False) for word in inner), Token(last, [last], token.space_after)]


def _runs(tokens: Sequence[Token]) -> Iterator[tuple[str, ...]]:
    """The tokens between one space and the next."""
    run: list[str] = []
    for token in tokens:
        *ended, last = token.form.split()
        for part in ended:
            yield *run, part
            run = []
        run.append(last)
        if token.space_after:
            yield tuple(run)
            run = []
    if run:
        yield tuple(run)


def _perceptron(examples: list[_Example], start: dict[str, float]) -> dict[str, float]:
    """Averaged weights, trained with a margin."""
    weights, lags, step = defaultdict(float, start), defaultdict[str, float](float), 1
    for epoch in range(_EPOCHS):
        for features, is_positive in Random(epoch).sample(examples, len(examples)):
            sign, step = 1 if is_positive else -1, step + 1
            if sign * score(weights, features) < len(features):
                for feature in features:
                    weights[feature] += sign
                    lags[feature] += sign * step
    averaged = {name: round(weight - lags[name] / step, 2) for name, weight in weights.items()}
    return {name: weight for name, weight in sorted(averaged.items()) if weight}
