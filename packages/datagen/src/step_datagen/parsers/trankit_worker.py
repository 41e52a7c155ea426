"""Runs as a script inside trankit's environment, so it imports nothing of this package.

It answers each line of standard input, a JSON list of paragraphs, with one line: a JSON list of
sentences. Its first line says whether the model has loaded.
"""

import json
import os
import sys
from typing import Any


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


def _parse(pipeline: Any, paragraphs: list[str]) -> list[Any]:
    """Each sentence's words; None for a paragraph that trankit cannot take."""
    try:
        # Calling the pipeline itself would also run its named-entity model.
        sentences = pipeline._lemmatize_doc(pipeline.posdep("\n\n".join(paragraphs))["sentences"])
    except (AssertionError, LookupError, ValueError):
        if len(paragraphs) == 1:
            return [None]
        return [sentence for each in paragraphs for sentence in _parse(pipeline, [each])]
    return [
        [
            (word["text"], word.get("head"), word.get("deprel"), word.get("lemma"))
            for token in sentence["tokens"]
            for word in token.get("expanded", [token])
        ]
        for sentence in sentences
    ]


if __name__ == "__main__":
    main(*sys.argv[1:])
