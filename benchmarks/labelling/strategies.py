"""Ways to choose which sentences of a pool to label. Each gives their places in the pool."""

import math
import re
from collections import Counter
from functools import cached_property

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

from step_trainer import suggest

COUNT = 50


class Round:
    """A first model, its training pairs, and the sentences that could be labelled next."""

    def __init__(self, model, train, pool, draw, other_seed):
        self.model = model
        self.train = train
        self.pool = pool
        self.draw = draw
        self.other_seed = other_seed
        """Gives the model that another seed makes of the same pairs."""

    @cached_property
    def predictions(self):
        return predictions_of(self.model, self.pool)

    @cached_property
    def least_sure_first(self):
        return np.argsort([best.probability for best in self.predictions], kind="stable")

    @cached_property
    @torch.no_grad()
    def vectors(self):
        """The direction of each sentence's mean state in the encoder."""
        network, prefix = self.model.network.eval(), self.model.prefix
        means = []
        for text in self.pool:
            tokens = network.shared(torch.tensor(self.model.codec.encode(text)))
            states = network.encoder(inputs_embeds=torch.cat([prefix, tokens])[None])
            means.append(states.last_hidden_state[0, len(prefix) :].mean(0))
        return torch.nn.functional.normalize(torch.stack(means)).numpy()


def predictions_of(model, texts):
    answers = model.answer(texts, max_tokens=model.card.longest_target + 40)
    return [answer.n_best[0] for answer in answers]


def doubt(state):
    return state.least_sure_first[:COUNT]


def variety(state, among=None):
    """The sentence nearest to the centre of each cluster."""
    among = np.arange(len(state.pool)) if among is None else among
    vectors = state.vectors[among]
    centres, _ = kmeans2(vectors, COUNT, minit="++", seed=state.draw)
    chosen = []
    for distances in cdist(centres, vectors):
        distances[chosen] = np.inf
        chosen.append(distances.argmin())
    return among[chosen]


def variety_in_doubt(state):
    return variety(state, state.least_sure_first[: len(state.pool) // 3])


def new_words(state):
    """Again and again, the sentence with most of the pool's common words that training lacks."""
    words = [set(re.findall(r"\w+", text.lower())) for text in state.pool]
    counts = Counter(word for some in words for word in some)
    known = set(re.findall(r"\w+", " ".join(source for source, _ in state.train).lower()))
    chosen = []
    for _ in range(COUNT):
        gains = np.array([math.fsum(math.log(counts[w]) for w in some - known) for some in words])
        gains[chosen] = -1
        chosen.append(gains.argmax())
        known |= words[chosen[-1]]
    return chosen


def disagreement(state):
    """Where two seeds answer differently, and then the least sure of the rest."""
    pairs = zip(state.predictions, predictions_of(state.other_seed(), state.pool), strict=True)
    differing = [n for n, (one, other) in enumerate(pairs) if one.output != other.output]
    return list(dict.fromkeys([*differing, *state.least_sure_first]))[:COUNT]


def suggested(state):
    """The product's choice. The pool has labels for whole sources only, so none is split."""
    settings = {"by_sentence": False, "max_tokens": state.model.card.longest_target + 40}
    answers = suggest(
        state.model, state.pool, COUNT, labelled=state.train, seed=state.draw, **settings
    )
    return [int(answer.place.removeprefix("input ")) - 1 for answer in answers]


STRATEGIES = {
    "50 random": lambda state: range(COUNT),
    "100 random": lambda state: range(2 * COUNT),
    "suggest": suggested,
    "doubt": doubt,
    "variety": variety,
    "variety in doubt": variety_in_doubt,
    "new words": new_words,
    "disagreement": disagreement,
}
