"""Labels as tensors, and the batches of a training loop."""

import numpy as np
import pytest
import torch

from privplat import Examples, InputError, Rows

NUMBERS = np.arange(20)
DATA = Examples(
    Rows(NUMBERS[:, None].astype(np.float32)),
    NUMBERS,
    {
        "grade": np.where(NUMBERS % 5, NUMBERS % 3, -1).astype(np.int16),
        "age": np.where(NUMBERS < 3, np.nan, -2.0 * NUMBERS),
        "blank": np.full(20, -1),
    },
)


def test_an_epoch_holds_each_labelled_row_once_beside_its_own_labels():
    torch.manual_seed(0)
    batches = list(DATA.batches("grade", "age", size=13))
    rows, grade, age = (torch.cat(parts).flatten() for parts in zip(*batches, strict=True))
    assert [len(batch[0]) for batch in batches] == [7, 7]
    assert rows.tolist() != sorted(rows.tolist()) == [n for n in range(3, 20) if n % 5]
    assert (grade.dtype, age.dtype) == (torch.int64, torch.float32)
    assert torch.equal(grade, rows.long() % 3) and torch.equal(age, -2 * rows)
    assert not torch.equal(*(next(DATA.batches())[0] for _ in range(2)))


def test_releases_can_take_the_images_place():
    ((releases, age),) = DATA.batches("age", of=Rows(-2 * NUMBERS[:, None].astype(np.float32)))
    assert torch.equal(releases[:, 0], age)


def test_a_column_is_a_copy_that_marks_what_is_missing():
    DATA.column("grade").zero_()
    assert DATA.column("grade")[:3].tolist() == [-1, 1, 2] and DATA.column("age").isnan().sum() == 3


@pytest.mark.parametrize(("name", "message"), [("grad", "Did you mean 'grade'"), ("blank", "no image has")])
def test_a_loop_that_would_train_on_nothing_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        next(DATA.batches(name))
