from pathlib import Path

import numpy as np
import torch
from PIL import Image

import privplat
from privplat.plugins.defenses.mask import Mask

EYES_TO_MOUTH = np.s_[165:270, 150:235]


def test_it_covers_the_face_at_any_size_and_all_of_an_image_without_one(real_data):
    photo = Image.open(real_data / "london/neutral_front/001_03.jpg")
    for side in (32, 128):
        image = torch.tensor(np.asarray(photo.resize((side, side)))).permute(2, 0, 1) / 255
        face, blank = Mask().release(torch.stack([image, torch.full_like(image, 0.5)]))
        large = torch.nn.functional.interpolate(face[None], 384)[0, 0]
        assert not large[EYES_TO_MOUTH].any() and not blank.any() and torch.equal(face[:, :2], image[:, :2])


def test_protect_paints_over_upright_and_turned_faces_and_leaves_the_rest(real_data):
    photo, scene = Image.open(real_data / "london/neutral_front/001_03.jpg"), Image.new("RGB", (900, 500), "grey")
    scene.paste(photo, (0, 0))
    scene.paste(photo.rotate(180), (500, 0))
    scene.resize((450, 250)).save("two.png")
    done = privplat.protect("two.png", "out", defense="mask", progress=False)
    result = np.asarray(Image.open(Path(done.files[0]["output"])).resize((900, 500), Image.Resampling.NEAREST))
    assert done.files[0]["faces"] == 2 and (result[480:] == 128).all()
    assert not result[EYES_TO_MOUTH].any() and not result[:384, 500:884][::-1, ::-1][EYES_TO_MOUTH].any()


def test_protect_paints_at_least_what_was_audited(real_data):
    file = real_data / "london/neutral_front/001_03.jpg"
    image = torch.tensor(np.asarray(Image.open(file))).permute(2, 0, 1)[None] / 255
    done = privplat.protect(file, "out", defense="mask:scale=2", progress=False)
    audited, painted = (
        Mask(scale=2).release(image)[0].sum(0) == 0,
        np.asarray(Image.open(done.files[0]["output"])).sum(2) == 0,
    )
    assert painted[audited].mean() > 0.98
