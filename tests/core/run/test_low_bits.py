import numpy as np
from conftest import evaluate, row


def test_low_bits_that_tell_block_by_themselves_and_are_no_flag(tmp_path):
    """The general test for a minority is laxer with many attackers, and never sees the failed rows."""
    secret = np.arange(300) % 2
    values = (np.random.default_rng(0).uniform(1, 2, 300).view(np.int64) & ~1 | secret).view(np.float64)
    np.savez("e.npz", files=[f"{n}.png" for n in range(300)], embeddings=values[:, None])
    (tmp_path / "t.csv").write_text("file,secret\n" + "".join(f"{n}.png,{s}\n" for n, s in enumerate(secret)))
    study = {"dataset": "t.csv", "defense": "embeddings:e.npz", "attack": "attribute:linear", "folds": 1}
    (summary,) = evaluate(**study, hide="secret", metric="accuracy").summary
    found = row(summary["findings"], code="low-bits-tell")
    assert found["blocks"] and found["message"] not in summary["flags"]
