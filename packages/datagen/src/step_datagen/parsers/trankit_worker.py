"""Runs as a script inside trankit's environment, so it imports nothing of this package.

It answers each line of standard input, a JSON list of paragraphs, with one line: a JSON list of
each one's sentences. Its first line says whether the model has loaded.
"""

import json
import os
import sys
from bisect import bisect_right
from itertools import accumulate
from typing import Any

_COLUMNS = ("text", "head", "deprel", "lemma", "upos", "xpos", "feats")


def main(language: str, cache: str, encoder: str, device: str) -> None:
    # trankit prints its progress, which must not get among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        pipeline = _load(language, cache, encoder, device == "gpu")
    except Exception as error:
        print(json.dumps(f"{type(error).__name__}: {error}"), file=answers, flush=True)
        return
    print("null", file=answers, flush=True)
    for line in sys.stdin:
        print(json.dumps(_parse(pipeline, json.loads(line))), file=answers, flush=True)


def _load(language: str, cache: str, encoder: str, gpu: bool) -> Any:
    # By name, because neither library is a dependency of this package.
    torch, trankit = __import__("torch"), __import__("trankit")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    if gpu and not torch.cuda.is_available():
        raise ValueError("PyTorch finds no GPU")
    if not language.startswith("customized") and language not in trankit.supported_langs:
        raise ValueError(f"the languages are {', '.join(trankit.supported_langs)}")
    return trankit.Pipeline(language, cache_dir=cache, gpu=gpu, embedding=encoder)


def _parse(pipeline: Any, paragraphs: list[str]) -> list[list[Any]]:
    """Each paragraph's sentences; a single None for one that trankit cannot take."""
    try:
        # Calling the pipeline itself would also run its named-entity model.
        sentences = pipeline._lemmatize_doc(pipeline.posdep("\n\n".join(paragraphs))["sentences"])
    except (AssertionError, LookupError, ValueError):
        if len(paragraphs) == 1:
            return [[None]]
        return [sentences for each in paragraphs for sentences in _parse(pipeline, [each])]
    ends = list(accumulate(len(paragraph) + 2 for paragraph in paragraphs[:-1]))
    found: list[list[Any]] = [[] for _ in paragraphs]
    for sentence in sentences:
        found[bisect_right(ends, sentence["dspan"][0])].append(_words_and_multiwords(sentence))
    return found


def _words_and_multiwords(sentence: Any) -> tuple[list[Any], list[Any]]:
    words, multiwords = list[Any](), []
    for token in sentence["tokens"]:
        parts = token.get("expanded", [token])
        if len(parts) > 1:
            multiwords.append((len(words) + 1, len(words) + len(parts), token["text"]))
        words += ([word.get(column) for column in _COLUMNS] for word in parts)
    return words, multiwords


if __name__ == "__main__":
    main(*sys.argv[1:])
