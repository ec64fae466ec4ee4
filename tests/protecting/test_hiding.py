"""`protect` hides the face, or writes nothing. dlib is the judge."""

import importlib.util
import os
import sys
from pathlib import Path

import dlib
import numpy as np
import pydicom
import pytest
import tifffile
from conftest import PLANTED
from PIL import Image, TiffImagePlugin
from scipy.ndimage import gaussian_filter

import privplat
from privplat.core.data.images import read_image
from privplat.protecting.search import search

WEIGHTS = Path(importlib.util.find_spec("face_recognition_models").origin).parent / "models"
SAME_PERSON = 0.6  # dlib's own threshold of distance.
FRAMES = [Image.fromarray(one) for one in np.random.default_rng(0).integers(0, 256, (3, 64, 64, 3), dtype=np.uint8)]


@pytest.fixture(scope="module")
def portraits(real_data):
    return [Image.open(file) for file in sorted((real_data / "london/smiling_front").glob("*.jpg"))[60:62]]


@pytest.fixture(scope="module")
def distance(portraits):
    """From the first portrait, for a judge who is told where its eyes and nose are."""
    clear = np.asarray(portraits[0])
    landmarks = dlib.shape_predictor(str(WEIGHTS / "shape_predictor_5_face_landmarks.dat"))
    network = dlib.face_recognition_model_v1(str(WEIGHTS / "dlib_face_recognition_resnet_model_v1.dat"))
    marks = landmarks(clear, dlib.get_frontal_face_detector()(clear)[0])
    known = np.array(network.compute_face_descriptor(clear, marks))

    def distance(file):
        pixels = np.asarray(Image.open(file).resize(portraits[0].size))
        return np.linalg.norm(known - network.compute_face_descriptor(pixels, marks))

    return distance


@pytest.fixture
def coarse(monkeypatch):
    """Large faces need none of the fine passes, which are slow."""
    monkeypatch.setattr("privplat.protecting.search.PASSES", [(128, 90)])
    monkeypatch.setattr("privplat.toolkit.faces.LARGEST_SEARCH", 256)


def protect(photo, **options):
    (file,) = privplat.protect(photo, "out", progress=False, **options).files
    return file


@pytest.mark.parametrize(
    ("side", "defense", "faces"),
    [
        (2000, "blur", True),
        (2000, "pixelate", True),
        (440, "blur:sigma=0.5", True),
        (440, "pixelate:block=2+jpeg", True),
        (440, "dp-pix:block=2,epsilon=1000", True),
        (1000, "blur", False),
        (1000, "pixelate", None),
    ],
)
def test_a_filter_hides_a_face_of_any_size(portraits, distance, coarse, side, defense, faces):
    portraits[0].resize((side, side)).save("a.bmp")
    assert distance("a.bmp") < 0.1
    assert distance(protect("a.bmp", defense=defense, faces=faces, format="jpeg")["output"]) > SAME_PERSON


def test_neither_saving_a_filter_nor_naming_a_dataset_weakens_it(portraits, distance, coarse):
    portraits[0].save("a.png")
    first = protect("a.png", defense="blur", faces=True, dataset="phantom:subjects=6", save="mine.safetensors")
    again, plain = protect("a.png", defense="mine.safetensors"), protect("a.png", defense="blur", faces=True)
    assert len({Path(one["output"]).read_bytes() for one in (first, again, plain)}) == 1
    assert distance(again["output"]) > SAME_PERSON


def test_a_length_that_is_long_enough_stays_in_the_photos_pixels():
    FRAMES[0].save("a.png")
    result = read_image(Path(protect("a.png", defense="pixelate:block=16")["output"]))
    means = np.asarray(FRAMES[0]).reshape(4, 16, 4, 16, 3).mean((1, 3))
    assert np.abs(result - means.repeat(16, 0).repeat(16, 1)).max() <= 0.51


@pytest.mark.parametrize(
    "options",
    [
        {"defense": "noise", "faces": True},
        {"defense": "jpeg"},
        {"defense": "blur", "size": 256, "faces": True},
        {"defense": "pixelate", "size": 512},
    ],
)
def test_what_would_leave_the_face_as_it_is_writes_nothing(portraits, coarse, options):
    portraits[0].resize((800, 800)).save("a.bmp")
    assert protect("a.bmp", **options)["status"] == "not-hidden" and not Path("out").exists()


@pytest.mark.parametrize("options", [{"defense": "blur", "size": 64}, {"defense": "none"}, {"defense": "negative"}])
def test_a_measured_size_no_defense_and_a_plugin_that_changes_the_face_are_written(portraits, coarse, options):
    portraits[0].save("a.png")
    assert protect("a.png", faces=True, plugins_dir=PLANTED, **options)["status"] == "applied"


def detail(pixels):
    grey = pixels.mean(2)
    return np.abs(grey - gaussian_filter(grey, 2)).mean()


@pytest.mark.parametrize(
    ("angle", "right", "down"),
    [(90, 0, 0), (180, 0, 0), (270, 0, 0), (45, 0, 0), (-130, 0, 0), (0, 62, 0), (0, 0, 54), (0, 0, -66), (90, 56, 0)],
)
def test_a_turned_or_cut_face_beside_another_is_hidden(portraits, angle, right, down):
    first, second = (one.resize((128, 128)) for one in portraits)
    photo = np.hstack(
        [first, second.rotate(angle, Image.Resampling.BICUBIC, translate=(right, down), fillcolor="white")]
    )
    photo = photo[:, ::-1] if angle else photo
    Image.fromarray(photo).save("a.png")
    saved = read_image(Path(protect("a.png", defense="blur", faces=True)["output"]))
    photo, saved = (one[:, ::-1] if angle else one for one in (photo, saved))
    for x, y in ((64, 68), (192 + right, 68 + down)):
        middle = np.s_[max(0, y - 20) : y + 20, x - 20 : x + 20]
        assert detail(saved[middle]) < 0.2 * detail(photo[middle])


def test_small_turned_and_cut_faces_are_found_in_a_wide_photo(portraits):
    wall, small = Image.new("RGB", (1100, 100), "white"), portraits[1].resize((100, 100))
    wall.paste(small.rotate(180), (300, 0))
    wall.paste(small, (1048, 0))
    centres = sorted(face.box.centre[0] for face in search(np.asarray(wall)) if face.sure and not face.upright)
    assert centres == pytest.approx([350, 1098], abs=12)


@pytest.mark.parametrize("person", ["097", "107"])
def test_a_neck_is_covered_but_not_counted(real_data, person):
    faces = search(read_image(real_data / f"london/smiling_front/{person}_08.jpg"))
    assert [(face.sure, face.upright) for face in faces] == [(True, True), (False, False)]


@pytest.mark.parametrize(("angle", "height"), [(0, 158), (180, 200)])
def test_a_cut_or_turned_face_under_a_chin_still_counts(portraits, angle, height):
    first, second = (one.resize((128, 128)) for one in portraits)
    photo = np.vstack([np.asarray(first)[:108], np.asarray(second.rotate(angle))[20:]])[:height]
    assert sorted(face.upright for face in search(photo) if face.sure) == [False, True]


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif", "heic", "avif", "mpo", "dcm"])
def test_a_file_with_several_frames_is_refused(suffix):
    if suffix == "dcm":
        scan = pydicom.Dataset()
        scan.SOPClassUID, scan.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, pydicom.uid.generate_uid()
        scan.set_pixel_data(np.stack(FRAMES), "RGB", 8)
        scan.save_as("a.dcm", enforce_file_format=True)
    else:
        FRAMES[0].save(f"a.{suffix}", save_all=True, append_images=FRAMES[1:])
    file = protect(f"a.{suffix}", defense="none")
    assert file["status"] == "error" and "several frames" in file["message"] and not Path("out").exists()


def test_a_heif_sequence_is_refused_although_only_its_cover_is_decoded():
    FRAMES[0].save("a.heic")
    # No sequence can be written here, and the decoder opens none without a track. It ignores the brand in this place.
    Path("a.heic").write_bytes(Path("a.heic").read_bytes().replace(b"heic\0\0\0\0", b"heicmsf1", 1))
    assert "several frames" in protect("a.heic", defense="none")["message"]


def test_a_stack_that_is_written_as_one_page_is_refused():
    tifffile.imwrite("a.tif", np.stack(FRAMES)[..., 0], imagej=True, truncate=True)
    assert "several frames" in protect("a.tif", defense="none")["message"]


def test_previews_gain_maps_and_thumbnails_are_no_frames():
    photo, small = FRAMES[0], FRAMES[0].resize((32, 32))
    photo.save("preview.jpg", "MPO", save_all=True, append_images=[small])
    photo.save("gain-map.jpg", "MPO", save_all=True, append_images=[photo.convert("L")])
    data = Path("preview.jpg").read_bytes()
    Path("edited.jpg").write_bytes(data[: data.rindex(b"\xff\xd8\xff")])
    photo.save("thumbnail.heic", thumbnails=[32])
    photo.save("still.avif")
    with TiffImagePlugin.AppendingTiffWriter("thumbnail.tif", new=True) as file:
        for page, kind in ((photo, 0), (small, 1)):
            page.save(file, "TIFF", tiffinfo={254: kind})
            file.newFrame()
    files = privplat.protect(".", "out", defense="none", progress=False).files
    assert [read_image(Path(one["output"])).shape for one in files] == [(64, 64, 3)] * 6


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf_8_loses_no_photo():
    names = [os.fsdecode(name) for name in (b"caf\xe9.png", b"th\xe9.heic", b"z.png")]
    for name in names:
        FRAMES[0].save(f"plain{Path(name).suffix}")
        Path(f"plain{Path(name).suffix}").rename(name)
    assert privplat.protect(".", "out", defense="blur").exit_status == 0
    assert sorted(file.stem for file in Path("out").iterdir()) == [Path(name).stem for name in names]
