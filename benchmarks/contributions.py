"""What each attacker adds to the others: how far a score would fall without it, at most, over some stores.

    python benchmarks/contributions.py STORE...

An attacker that pools or restores counts for those that it builds on too. One that never adds more than 0.01 is a
candidate for `when_named` in the suite.
"""

import argparse
from collections import defaultdict

from privplat import api


def parts(attacker):
    """The attacks without which it could not run."""
    spec, settings = attacker["spec"], attacker["spec"]["settings"]
    own = {":".join(filter(None, [spec["name"], spec["variant"]])), settings.get("restored_by")}
    return own - {None} | ({f"{spec['name']}:{settings['of']}"} if "of" in settings else set())


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("stores", nargs="+")
    gains = defaultdict(list)
    for store in arguments.parse_args().stores:
        for row in api.summary(store).itertuples():
            scored = [(one["score"], parts(one)) for one in row.attackers if one["score"] is not None]
            for name in set().union(*(needs for _, needs in scored)):
                if others := [score for score, needs in scored if name not in needs]:
                    gains[name].append((row.score - max(0, *others), f"{row.target} of {row.defense}"))
    print("| attacker | met | adds at most | on |\n|---|---|---|---|")
    for name, found in sorted(gains.items(), key=lambda pair: max(pair[1])):
        gain, where = max(found)
        print(f"| `{name}` | {len(found)} | {gain:.3f} | {where if gain > 0 else ''} |")


if __name__ == "__main__":
    main()
