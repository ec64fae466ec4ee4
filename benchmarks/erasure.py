"""Attacks a vector defense from outside the suite, with as much training data as the attacker cares to make up.

    python benchmarks/erasure.py LABELS.csv VECTORS.npz --hide Male

The table has the columns file and subject. The attacker mixes its own raw vectors of each class into new
people, sends those through the defense, and trains on them. Victims are the reserved subjects.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score
from sklearn.neural_network import MLPClassifier

import privplat
from privplat.core.data.splits import reserved

MADE_UP = 60_000


def samples(vectors: np.ndarray, subjects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each has two real people's means mixed, and a photo's deviation of a third."""
    means = pd.DataFrame(vectors).groupby(subjects).transform("mean").to_numpy()
    first, second, third = rng.integers(len(vectors), size=(3, MADE_UP))
    angle, centre = rng.uniform(0, np.pi / 2, (MADE_UP, 1)), vectors.mean(0)
    person = np.cos(angle) * (means[first] - centre) + np.sin(angle) * (means[second] - centre)
    return (centre + person + vectors[third] - means[third]).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels")
    parser.add_argument("vectors")
    parser.add_argument("--hide", required=True)
    parser.add_argument("--defense", default="erase:nonlinear")
    given, rng = parser.parse_args(), np.random.default_rng(0)
    with np.load(given.vectors) as file:
        table, vectors = pd.read_csv(given.labels, dtype=str).set_index("file").loc[file["files"]], file["embeddings"]
    subjects, (classes, truth) = table.subject.to_numpy(), np.unique(table[given.hide], return_inverse=True)
    victim = reserved(subjects.tolist())
    others = rng.permutation(np.unique(subjects[~victim]))
    defender = np.isin(subjects, others[::2])
    attacker = ~victim & ~defender
    with tempfile.TemporaryDirectory() as folder:
        table[defender].to_csv(own := Path(folder, "defender.csv"))
        chain, saved = f"embeddings:file={given.vectors}+{given.defense}", Path(folder, "remedy.safetensors")
        privplat.export(
            saved, dataset=own, defense=chain, hide=given.hide, keep="identity", store=folder, progress=False
        )
        defense = privplat.load(saved)

    members = [attacker & (truth == one) for one in range(len(classes))]
    real = [vectors[rng.choice(np.flatnonzero(one), MADE_UP)] for one in members]
    made = [samples(vectors[one], subjects[one], rng) for one in members]
    released, labels = defense(vectors[victim]), np.arange(len(classes)).repeat(MADE_UP)
    person = pd.Series(truth[victim]).groupby(subjects[victim]).first()
    for name, parts in {"fresh draws": [real], "made-up people": [made], "both": [real, made]}.items():
        model = MLPClassifier((128, 64), batch_size=512, max_iter=12, random_state=0)
        model.fit(np.vstack([defense(one) for part in parts for one in part]), np.tile(labels, len(parts)))
        evidence = pd.DataFrame(model.predict_log_proba(released))
        pooled = evidence.groupby(subjects[victim]).sum()
        one, each = (
            balanced_accuracy_score(right, guess.idxmax(axis=1), adjusted=True)
            for right, guess in [(truth[victim], evidence), (person, pooled)]
        )
        print(f"{name}: {one:.2f} from one photo, and {each:.2f} from all of a person's")


if __name__ == "__main__":
    main()
