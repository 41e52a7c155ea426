"""Fuzz one reader with atheris, which `make fuzz` installs. Keep what it finds as a test.

python -m tests.fuzz conllu|pairs|codec [libFuzzer's flags]
"""

import logging
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["treeops", "step_datagen"]):
    from step_datagen import TextEncoder
    from step_trainer.data.text_codec import TextCodec
    from tests import readers
    from tests.test_readers import CONLLU_PIECES, FORMATS, PAIR_PIECES

WORD = "{}\tword\t_\t_\t_\t_\t{}\tdep\t_\t_\n"
SEEDS = {
    "conllu": [WORD.format(1, 0), "# a\n" + WORD.format(1, 2) + WORD.format(2, 0) + "\n"],
    "pairs": [
        f"{chr(kind + 3 * layout)}{text}"
        for layout in range(len(FORMATS))
        for kind, text in enumerate(
            ['source\ttarget\n"a"\tb\n', 'a,"b, c",d\n', '[{"source":"a","target":"b"}]\n']
        )
    ],
    "codec": ["a <b> &#60; </s> e\u0301 ½"],
}


def main(reader, *flags):
    logging.disable()
    folder = Path(tempfile.mkdtemp())
    codec = TextCodec(TextEncoder("google-t5/t5-small"))

    def pairs(data):
        layout, kind = divmod(data[0] if data else 0, 3)
        path = folder / ("a.tsv", "a.csv", "a.json")[kind]
        readers.check_pair_file(path, data[1:], FORMATS[layout % len(FORMATS)])

    checks = {
        "conllu": lambda data: readers.check_conllu(data.decode(errors="ignore")),
        "pairs": pairs,
        "codec": lambda data: readers.check_round_trip(codec, data.decode(errors="ignore")),
    }
    (folder / "corpus").mkdir()
    for number, seed in enumerate([*SEEDS[reader], *CONLLU_PIECES, *PAIR_PIECES]):
        (folder / "corpus" / str(number)).write_bytes(seed.encode())
    atheris.Setup([reader, str(folder / "corpus"), "-max_len=200", *flags], checks[reader])
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
