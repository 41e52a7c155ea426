"""Stand in for the person at the spreadsheet: `python examples/maintenance/correct.py FILE.tsv`.

It gives each suggested sentence its target from answers.tsv. All texts in this folder are invented,
and their targets are model-labelled.
"""

import sys
from pathlib import Path

from step_datagen import read_pairs, write_pairs

right = dict(read_pairs(Path(__file__).with_name("answers.tsv")))
sheet = sys.argv[1]
suggested = read_pairs(sheet)
write_pairs(sheet, [{"source": source, "target": right[source]} for source, _ in suggested])
wrong = sum(target != right[source] for source, target in suggested)
print(f"Corrected {wrong} of {len(suggested)} targets.")
