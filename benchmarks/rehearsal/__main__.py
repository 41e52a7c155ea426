"""Go from text to `pretrain` at the paper's scale, on a local cluster that loses nodes."""

import argparse
import json
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks.rehearsal.report import failed_checks
from benchmarks.rehearsal.stages import Rehearsal, Settings
from tests.datagen.cluster import two_nodes


@contextmanager
def three_nodes():
    with two_nodes(dashboard=False) as cluster:
        cluster.add_node()
        yield cluster


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.rehearsal", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="the shared data, with c4/")
    add("--out", type=Path, required=True, metavar="DIR", help="it keeps finished stages")
    add("--sentences", type=int, default=Settings.sentences, metavar="N", help="%(default)s")
    add("--unit-kb", type=int, default=Settings.unit_kb, metavar="N", help="%(default)s")
    add("--model", metavar="NAME|PATH", help="for pretrain; default: a tiny random T5")
    add("--side-by-side", action="store_true", help="run the one worker beside the cluster")
    flags = parser.parse_args()
    if flags.sentences < 1000 * flags.unit_kb:
        parser.error("too few units to disturb. Give at least 1,000 sentences for each --unit-kb.")
    settings = Settings(flags.sentences, flags.unit_kb, flags.model)
    report = Rehearsal(flags.out, flags.data, settings).run(three_nodes, flags.side_by_side)
    print(json.dumps(report, indent=1))
    failed = sorted(failed_checks(report))
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
