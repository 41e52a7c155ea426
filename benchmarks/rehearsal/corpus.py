"""A corpus of any number of different sentences, from the 1,550 shared documents of C4.

Each is a sentence of C4 in which three words are replaced, each by a word that follows the same
word elsewhere in C4. So lengths and most syntax are real. The vocabulary is the sample's.
"""

import gzip
import json
import random
import re
from hashlib import blake2b
from itertools import islice, pairwise

# The length limits cost some instances, so there are this many sentences for each one asked for.
SPARE = 1.02
REPEATED_SHARE = 0.02

_FILES = 8
_SENTENCES_IN_A_DOCUMENT = 20
_WORDS = range(6, 29)  # Gives the paper's mean of 19, once punctuation is split off.
_REPLACED_WORDS = 3
_LEAST_CHOICE = 10
_SENTENCE = re.compile(r"[A-Z][^.?!]*[.?!]")


def write_corpus(c4, out, sentences):
    """Files as C4 has them, with a sentence on each line of a document. Returns their counts."""
    different = round(sentences * SPARE)
    repeats = round(different * REPEATED_SHARE)
    lines = _with_repeats(_different_sentences(_templates(c4)), different, repeats)
    size = 0
    for number in range(_FILES):
        of_file = islice(lines, -(-(different + repeats) // _FILES))
        with gzip.GzipFile(out / f"{number}.json.gz", "wb", compresslevel=1, mtime=0) as file:
            while document := list(islice(of_file, _SENTENCES_IN_A_DOCUMENT)):
                size += file.write(json.dumps({"text": "\n".join(document)}).encode() + b"\n")
    return {"different_sentences": different, "planted_repeats": repeats, "bytes": size}


def _templates(c4):
    """Sentences as lists of words, each with its replaceable places and their choices."""
    sentences = []
    for path in sorted(c4.glob("*.json.gz")):
        for line in gzip.decompress(path.read_bytes()).splitlines():
            for piece in re.split(r"(?<=[.?!])\s+|\n", json.loads(line)["text"]):
                if _SENTENCE.fullmatch(piece):
                    sentences.append(piece.split())
    followers = {}
    for words in sentences:
        for before, word in pairwise(words):
            if _is_replaceable(word):
                followers.setdefault(before, []).append(word)
    templates = []
    for words in sentences:
        places = [
            (place, followers[before])
            for place, (before, word) in enumerate(pairwise(words), 1)
            if _is_replaceable(word) and len(followers[before]) >= _LEAST_CHOICE
        ]
        if len(words) in _WORDS and len(places) >= _REPLACED_WORDS:
            templates.append((words, places))
    if not templates:
        raise SystemExit(f"{c4} holds no text of C4. Give --data the shared data folder.")
    return templates


def _is_replaceable(word):
    return word.isalpha() and word.islower() and len(word) > 3


def _different_sentences(templates):
    chance, seen = random.Random(0), set()
    while True:
        words, places = chance.choice(templates)
        words = words.copy()
        for place, choices in chance.sample(places, _REPLACED_WORDS):
            words[place] = chance.choice(choices)
        sentence = " ".join(words)
        if (digest := blake2b(sentence.encode(), digest_size=8).digest()) not in seen:
            seen.add(digest)
            yield sentence


def _with_repeats(sentences, different, repeats):
    """A repeat copies a sentence from anywhere before it, so most lie far from their first."""
    chance, earlier = random.Random(1), []
    places = set(chance.sample(range(different), repeats))
    for number, sentence in enumerate(islice(sentences, different)):
        yield sentence
        if number % 10 == 0:
            earlier.append(sentence)
        if number in places:
            yield chance.choice(earlier)
