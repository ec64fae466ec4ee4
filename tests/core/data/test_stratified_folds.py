import numpy as np
import pandas as pd
from conftest import make_folder

from privplat.core.config.registry import Registry
from privplat.core.config.study import make_study
from privplat.core.data.cohort import load_cohort


def test_a_membership_column_does_not_change_the_folds(tmp_path):
    make_folder(tmp_path / "data")
    (table,) = (tmp_path / "data").glob("*.csv")
    rows = pd.read_csv(table)
    rows.assign(membership=np.arange(len(rows)) // 6 % 2, ill=np.arange(len(rows)) % 2).to_csv(table, index=False)

    def victims(*hide):
        study = make_study(None, {"defense": "none", "dataset": table, "split": "cv-images", "hide": hide})
        return [sorted(fold.hide.score) for fold in load_cohort(study, Registry()).folds(study)]

    assert victims("membership", "ill") == victims("ill")
