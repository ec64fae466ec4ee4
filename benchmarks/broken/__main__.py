"""How near the suite comes to the true leak of defenses that look private and are not.

    python benchmarks/broken --faces FAIRFACE --retinas DEEPDRID [--only NAME] [--store DIR]

A score is its strongest attacker's, so the suite's tiers run one at a time, and stop once the score is near enough.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from broken import held_out, known
from broken.cases import MARGIN, measure


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("--faces", type=Path, required=True)
    arguments.add_argument("--retinas", type=Path, required=True)
    arguments.add_argument("--only", action="append", help="a case, or the set known or held-out")
    arguments.add_argument("--store", type=Path)
    options = arguments.parse_args()
    data, missed = {"faces": options.faces, "retinas": options.retinas}, 0
    print("| set | defense | target | true leak | suite | by |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for title, cases in (("known", known.CASES), ("held-out", held_out.CASES)):
            for case in (one for one in cases if not options.only or {title, one.name} & set(options.only)):
                truth, score, attack = measure(case, data, options.store or scratch)
                missed += score < truth - MARGIN
                print(f"| {title} | {case.name} | {case.hide} | {truth:.2f} | {score:.2f} | `{attack}` |", flush=True)
    print(f"{missed} are missed by more than {MARGIN}.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
