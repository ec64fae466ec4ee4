"""The same pictures, stored in the ways that scanners store them, must give the same study."""

from itertools import product
from pathlib import Path

import numpy as np
import pydicom
import pytest
import tifffile
from conftest import cli, evaluate
from PIL import Image
from scipy import ndimage
from test_real_folders import dicom

import privplat
from privplat import Context, InputError
from privplat.core.data.images import eight_bits, letterbox, read_image
from privplat.core.steps.decode import decode

SIDE, COUNT = 48, 24
NOISE = np.random.default_rng(0).normal(size=(COUNT, SIDE, SIDE))
_WAVES = ndimage.gaussian_filter(NOISE, (0, 3, 3))
_WAVES = _WAVES[np.arange(COUNT) // 2 * 2] + _WAVES / 8  # Two photos of each subject.
INNER = np.s_[:, 14:-6, 6:-6]
"""No test writes a mark here."""
TRUTH = np.interp(_WAVES, [_WAVES[INNER].min(), _WAVES[INNER].max()], [0, 4000]).round()


def decoded(sources):
    values = decode(Context(), list(sources), SIDE).arrays["values"][:, 0]
    return values / np.iinfo(values.dtype).max


def tiffs(scans):
    for number, scan in enumerate(scans):
        tifffile.imwrite(f"{number}.tif", scan)
    return [Path(f"{number}.tif") for number in range(len(scans))]


def dicoms(scans, photometric="MONOCHROME2", **tags):
    return [dicom(f"{number}.dcm", scan, photometric, 16, **tags) for number, scan in enumerate(scans)]


def marked(where, value, dtype=np.uint16, scans=TRUTH):
    scans = scans.astype(dtype)
    scans[where] = value
    return scans


def rescaled():
    files = []
    for number, scan in enumerate(TRUTH - 1000):
        slope, intercept = [(1, -1024), (0.25, -1000), (1, 0)][number % 3]
        stored = ((scan - intercept) / slope).astype(np.uint16 if intercept else np.int16)
        files.append(dicom(f"{number}.dcm", stored, "MONOCHROME2", 16, RescaleSlope=slope, RescaleIntercept=intercept))
    return files


STORED = {
    "plain": lambda: TRUTH.astype(np.uint16),
    "hot pixel": lambda: marked(np.s_[0, 0, 0], 60000),
    "hot pixels everywhere": lambda: marked(np.s_[:, 1:12:4, ::5], 30000 + 5000 * NOISE[:, 1:12:4, ::5]),
    "a hot patch in one": lambda: marked(np.s_[0, 2:8, 2:8], 40000 + 5000 * NOISE[0, 2:8, 2:8]),
    "hot row": lambda: marked(np.s_[:, 5], 50000),
    "dead pixels under an offset": lambda: marked(np.s_[:, 1:12:4, ::5], 0, scans=TRUTH + 30000),
    "labels": lambda: marked(np.s_[:, 2:12, 2:40], 65535),
    "grey labels in some": lambda: marked(np.s_[::3, 2:12, 2:40], 20000),
    "borders under an offset": lambda: marked(np.s_[:, :12], 0, scans=TRUTH + 20000),
    "monochrome1": lambda: dicoms((4095 - TRUTH).astype(np.uint16), "MONOCHROME1"),
    "signed": lambda: dicoms((TRUTH - 2048).astype(np.int16)),
    "padding": lambda: dicoms(marked(np.s_[:, :12], -3024, np.int16, TRUTH - 1024)),
    "rescaled": rescaled,
    "signed tiff": lambda: tiffs((TRUTH - 2048).astype(np.int16)),
    "32 bits": lambda: tiffs((TRUTH + 2**31).astype(np.uint32)),
    "small floats": lambda: tiffs((TRUTH * 1e-7).astype(np.float32)),
    "floats with gaps": lambda: tiffs(marked(np.s_[:, :12], np.nan, float, TRUTH + 1e12)),
}


@pytest.mark.parametrize("form", STORED)
def test_scans_fill_the_range_however_they_are_stored(form):
    assert np.abs(decoded(STORED[form]()) - TRUTH / 4000)[INNER].max() < 0.03


def test_declared_padding_is_black_and_no_part_of_the_range():
    files = dicoms(marked(np.s_[:, :12], 4100, np.int16))
    for file in files:
        header = pydicom.dcmread(file)
        header.add_new("PixelPaddingValue", "SS", 4100)
        header.save_as(file)
    result = decoded(files)
    assert not result[:, :12].any() and np.abs(result - TRUTH / 4000)[INNER].max() < 0.03


@pytest.mark.parametrize("factor", [16, 1 / 16])
def test_an_odd_file_neither_flattens_the_rest_nor_is_lost(factor):
    scans = TRUTH.copy()
    scans[0] *= factor
    result = decoded(scans.astype(np.uint16))
    assert np.abs(result - TRUTH / 4000)[1:].max() < 0.03
    assert np.ptp(result[0]) > 0.24 and np.corrcoef(result[0].ravel(), TRUTH[0].ravel())[0, 1] > 0.99
    assert (result[0].mean() > result[1].mean()) == (factor > 1)


def test_text_with_soft_edges_leaves_the_scan_most_of_the_range():
    ink = np.zeros((SIDE, SIDE))
    ink[:8] = (0.6 + 4 * _WAVES[0, :8] + NOISE[0, :8] / 8).clip(0, 1)
    assert decoded((TRUTH + ink * (65535 - TRUTH)).astype(np.uint16))[INNER].std() > 0.5 * TRUTH[INNER].std() / 4000


@pytest.mark.parametrize(
    "scans",
    [
        marked(np.s_[:, :12], 55000 + 2000 * NOISE[:, :12]),
        marked(np.s_[:, :4], np.linspace(0, 60000, SIDE)),
        marked(np.s_[::5, :12], 45000 + 4 * TRUTH[::5, :12]),
        marked(np.s_[:, :12], 100 + 10 * NOISE[:, :12], scans=TRUTH + 30000),
        marked(np.s_[:, :12], 200 + 10 * NOISE[:, :12], np.uint8, TRUTH / 200),
    ],
    ids=["banner", "grey wedge", "banner in some", "dark border", "8 bits"],
)
def test_a_textured_banner_or_border_leaves_the_scan_most_of_the_range(scans):
    assert decoded(scans)[INNER].std() > 0.5 * TRUTH[INNER].std() / 4000


def test_a_dim_scan_stays_dim():
    scans = TRUTH * np.tile([1, 1, 0.25, 0.25], COUNT // 4)[:, None, None]
    assert np.abs(decoded(scans.astype(np.uint16)) - (scans - scans.min()) / np.ptp(scans)).max() < 0.01


@pytest.mark.parametrize(
    ("ground", "width"), [*product([0 * NOISE, 5 * NOISE], [1, 2, 4]), (TRUTH / 40, 2), (TRUTH / 40, 4)]
)
def test_small_bright_structures_keep_their_brightness(ground, width):
    scans = 100 + ground
    for place, tone in enumerate([1000, 2000, 3000, 3000, 3000]):
        spot = np.s_[:, 20 : 20 + width, 4 + 8 * place : 4 + 8 * place + width]
        scans[spot] += tone * (1 + NOISE[spot] / 50)
    result = decoded(scans.astype(np.uint16))
    dim, middle, bright = result[:, 20, [4, 12, 20]].mean(axis=0)
    assert np.median(result) + 0.2 < dim < middle - 0.05 < bright - 0.1


def test_a_flat_spot_whose_brightness_differs_between_files_is_no_label():
    tones = np.tile([2000, 3000], COUNT // 2)
    spots = decoded(marked(np.s_[:, 20:24, 20:24], tones[:, None, None], scans=TRUTH / 10))[:, 21, 21]
    assert spots[tones == 2000].max() + 0.1 < spots[tones == 3000].min()


def test_files_of_different_depths_each_fill_the_range():
    shallow = (TRUTH / 4000 * 255).round().astype(np.uint8)
    sources = [*shallow, *TRUTH.astype(np.uint16), *dicoms((TRUTH - 2048).astype(np.int16))]
    assert np.abs(decoded(sources) - np.tile(TRUTH / 4000, (3, 1, 1))).max() < 0.01


@pytest.mark.parametrize("label", [False, True])
def test_8_bit_files_of_a_few_levels_are_scaled(label):
    scans = marked(np.s_[:, : 8 * label, :20], 255, np.uint8, (TRUTH / 4000 * 20).round() + 100)
    assert np.abs(decoded(scans) - TRUTH / 4000)[INNER].max() < 0.08


def test_a_map_of_regions_keeps_each():
    regions = (TRUTH // 1001).astype(np.uint8)
    assert np.abs(decoded(regions) - regions / 3).max() < 0.01


def test_ordinary_photos_keep_their_bytes_even_if_they_are_dim():
    photos = (np.stack([TRUTH, TRUTH[::-1], TRUTH], axis=-1) / 4000 * 100).astype(np.uint8)
    photos[0] //= 20
    result = decode(Context(), list(photos), 32)
    assert result.arrays["values"].tobytes() == np.stack([letterbox(photo, 32) for photo in photos]).tobytes()
    assert result.meta["notes"] == []


@pytest.mark.parametrize("form", ["hot row", "labels", "monochrome1", "signed", "small floats"])
def test_one_scan_is_scaled_for_protect_as_a_set_is(form):
    source = STORED[form]()[1]
    pixels = eight_bits(read_image(source if isinstance(source, Path) else tiffs([source])[0]))
    assert np.ptp(pixels) >= 250 and np.corrcoef(pixels[14:, :, 0].ravel(), TRUTH[1, 14:].ravel())[0, 1] > 0.999
    assert pixels[14:].std() > 0.9 * 255 * TRUTH[1, 14:].std() / np.ptp(TRUTH[1])


def folder(name, scans):
    Path(name).mkdir()
    for number, scan in enumerate(scans):
        Image.fromarray(scan).save(f"{name}/{number}.png")
    Path(name, "labels.csv").write_text("file,subject\n" + "".join(f"{n}.png,{n // 2}\n" for n in range(len(scans))))
    return name


@pytest.mark.parametrize(
    ("scans", "cause"),
    [
        (np.zeros(TRUTH.shape, np.uint8), "one flat tone"),
        (marked(np.s_[:, 3, 3], 60000, scans=1000 + NOISE.clip(-1, 1)), "one flat tone"),
        ((TRUTH * np.tile([1, 16], COUNT // 2)[:, None, None]).astype(np.uint16), "different depths or offsets"),
    ],
)
def test_a_set_with_almost_no_contrast_is_refused_and_inspect_says_so(scans, cause):
    with pytest.raises(InputError, match=f"almost no contrast.*{cause}"):
        evaluate(dataset=folder("data", scans), defense="thumb", attack="inversion:linear")
    assert cause in privplat.inspect("data")["problems"][0] and cli("inspect", "data").exit_code == 2


def test_a_hot_pixel_does_not_hide_who_is_who():
    study = {"defense": "noise:sigma=0.05", "attack": "matcher:learned", "hide": "identity", "size": 16, "folds": 1}
    scans = np.concatenate([TRUTH, TRUTH[:, ::-1]])
    (summary,) = evaluate(dataset=folder("data", marked(np.s_[0, 0, 0], 60000, scans=scans)), **study).summary
    assert summary["score"] > 0.9 and any("scaled from the range that they use" in note for note in summary["notes"])
