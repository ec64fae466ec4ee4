"""How long a dashboard view takes on a store of 100,000 results, beside reading the whole store.

    python benchmarks/views.py

The store is one small real study, copied under about 700 defenses' names in one setting, which is the worst case.
A time is the median CPU time of five runs of the page's script, with nothing cached and no drawing by a browser.
"""

import os
import statistics
import tempfile
import time

import numpy as np
from sqlalchemy import func, insert, select
from streamlit.testing.v1 import AppTest

import privplat
from privplat.dashboard.server import SCRIPT
from privplat.storage.schema import Attempt, Evaluation, Result
from privplat.storage.store import Store
from privplat.text import chain_label

RESULTS = 100_000
STUDY = {
    "defense": "pca:dims=8",
    "attack": [
        f"{name},subjects={'/'.join(map(str, range(8, 26)))}" for name in ("inversion:linear", "attribute:linear")
    ],
    "hide": "pixels",
    "keep": "eye",
    "size": 16,
    "folds": 1,
}
VIEWS = [
    {"page": "conclusion"},
    {"page": "frontier"},
    {"page": "frontier", "attackers": "papers"},
    {"page": "frontier", "x_measure": "ssim", "y_measure": "macro-f1"},
    {"page": "matrix"},
    {"page": "defense", "target": "hide:pixels"},
    {"page": "defense", "target": "keep:eye"},
    {"page": "compare"},
    {"page": "runs"},
]


def multiply(path):
    rng = np.random.default_rng(0)
    with Store(path) as store, store.session(write=True) as session:
        evaluations, attempts, results = (
            [dict(row) for row in session.execute(select(table.__table__)).mappings()]
            for table in (Evaluation, Attempt, Result)
        )
        for copy in range(1, -(-RESULTS // len(results))):
            shift = copy * len(attempts)
            for row in evaluations:
                score = rng.random()
                changes = {"key": f"{row['key']}-{copy}", "score": score, "low": 0.9 * score, "high": score**0.9}
                chain = [row["chain"][0] | {"name": f"family{copy % 25}", "settings": {"dims": copy}}]
                names = {"defense": chain_label(chain), "chain": chain, "parameters": [{"dims": copy}]}
                session.execute(insert(Evaluation), [row | changes | names])
            keyed = [
                row | {"id": row["id"] + shift, "evaluation_key": f"{row['evaluation_key']}-{copy}"} for row in attempts
            ]
            session.execute(insert(Attempt.__table__), keyed)
            session.execute(
                insert(Result.__table__), [r | {"id": None, "attempt_id": r["attempt_id"] + shift} for r in results]
            )
        return session.scalar(select(func.count(Result.id))), copy + 1


def timed(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def main():
    with tempfile.TemporaryDirectory() as path:
        os.environ["PRIVPLAT_STORE"] = path
        privplat.run(progress=False, **STUDY)
        print("{} results of {} defenses".format(*multiply(path)))
        whole = timed(privplat.results)
        print(f"{'privplat.results()':70} {whole:5.2f} s")
        for view in VIEWS:
            app = AppTest.from_file(SCRIPT, default_timeout=60)
            app.query_params.update(view)
            seconds = statistics.median(timed(app.run) for _ in range(5))
            assert not app.exception
            print(f"{view!s:70} {seconds:5.2f} s, 1/{whole / seconds:.0f} of that", flush=True)


if __name__ == "__main__":
    main()
