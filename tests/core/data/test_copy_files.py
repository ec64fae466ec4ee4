"""What is read from an anonymised copy's file, and how it is compared with the original."""

import base64
import io
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import ExifTags, Image, ImageFilter, ImageOps, PngImagePlugin

from privplat.core.data.names import Index
from privplat.core.data.stored import likeness, metadata
from privplat.core.data.stored.previews import previews

XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" dc:source="ward 7"><dc:creator><rdf:Seq>'
    "<rdf:li>Ann Lee</rdf:li></rdf:Seq></dc:creator>{}</rdf:Description></rdf:RDF></x:xmpmeta>"
)


@pytest.fixture
def photo(real_data):
    return Image.open(real_data / "london/neutral_front/001_03.jpg")


def hidden(photo, box=(120, 100, 264, 300)):
    copy = photo.copy()
    copy.paste(photo.crop(box).filter(ImageFilter.GaussianBlur(20)), box)
    return copy


def jpeg(image, **options):
    image.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "heic"])
def test_exif_gps_and_xmp_are_read_from_each_format(suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Ann Lee"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (51.0, 30.0, 26.0)}
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", packet := XMP.format(""))
    if suffix == "tiff":
        exif[700] = packet.encode()
    options = {"pnginfo": text} if suffix == "png" else {"xmp": packet.encode()}
    Image.new("RGB", (20, 16)).save(file := Path(f"a.{suffix}"), exif=exif.tobytes(), **options)
    found = metadata.read(file)
    assert found.size == (20, 16) and found.tags == {
        "EXIF Artist": "Ann Lee",
        "GPS Latitude": "51.0 30.0 26.0",
        "XMP source": "ward 7",
        "XMP creator": "Ann Lee",
    }
    Image.new("RGB", (20, 16)).save(file)
    assert metadata.read(file).tags == {} and previews(file) == []


def test_comments_private_chunks_and_trailing_data_are_read():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    Path("a.jpg").write_bytes(jpeg(noise, comment="bed 4", progressive=True) + jpeg(noise) + b"left over")
    assert metadata.read(Path("a.jpg")).tags == {"JPEG COM": "bed 4", "trailing data": "left over"}
    (text := PngImagePlugin.PngInfo()).add_text("Author", "Ann")
    text.add(b"prVt", b"secret", after_idat=True)
    noise.save("a.png", pnginfo=text)
    Path("a.png").write_bytes(Path("a.png").read_bytes() + b"rest")
    assert metadata.read(Path("a.png")).tags == {"PNG Author": "Ann", "PNG prVt": "secret", "trailing data": "rest"}


def test_dicom_tags_and_icons_are_read():
    file, icon = pydicom.Dataset(), pydicom.Dataset()
    for one in (file, icon):
        one.set_pixel_data(np.arange(64, dtype=np.uint8).reshape(8, 8), "MONOCHROME2", 8)
    del icon.file_meta
    file.PatientName, file.SOPClassUID, file.IconImageSequence = "Lee^Ann", "1.2.840.10008.5.1.4.1.1.7", [icon]
    file.private_block(0x11, "vendor", create=True).add_new(1, "LO", "MRN 77")
    file.save_as("scan", enforce_file_format=True)
    tags = metadata.read(Path("scan")).tags
    assert (tags["DICOM PatientName"], tags["DICOM (0011,1001)"]) == ("Lee^Ann", "MRN 77")
    assert [one.shape for one in previews(Path("scan"))] == [(8, 8, 3)]


@pytest.mark.parametrize("how", ["segment", "jfif", "photoshop", "trailer", "xmp", "tiff", "heic"])
def test_a_preview_of_the_original_is_found_wherever_it_is_kept(photo, how):
    copy, small, file = hidden(photo), jpeg(photo.resize((96, 96))), Path("copy")
    if how == "segment":
        file.write_bytes(jpeg(copy, exif=Image.Exif().tobytes() + small))
    elif how == "jfif":
        data, pixels = jpeg(copy), photo.resize((64, 64)).tobytes()
        file.write_bytes(data[:4] + (16 + len(pixels)).to_bytes(2) + data[6:18] + b"\x40\x40" + pixels + data[20:])
    elif how == "photoshop":
        copy.save(file, "TIFF", tiffinfo={34377: b"8BIM\x04\x0c" + small})
    elif how == "trailer":
        file.write_bytes(jpeg(copy) + small)
    elif how == "xmp":
        file.write_bytes(
            jpeg(copy, xmp=XMP.format(f"<dc:image>{base64.b64encode(small).decode()}</dc:image>").encode())
        )
    elif how == "tiff":
        copy.save(file, "TIFF", save_all=True, append_images=[photo.resize((96, 96))])
    else:  # This writer makes its own, of the picture that it is given.
        photo.save(file, "HEIF", thumbnails=[96])
    assert [likeness.shown_by(one, np.asarray(photo), np.asarray(copy)) for one in previews(file)] == ["original"]


def test_a_preview_is_known_when_it_is_turned_grey_or_padded(photo, real_data):
    original, copy = (one.crop((40, 0, 340, 384)) for one in (photo, hidden(photo)))
    stranger = Image.open(next((real_data / "deepdrid").rglob("*.jpg")))
    for name, image in {"original": original, "copy": copy, "other": stranger}.items():
        for form in (image.rotate(90, expand=True), image.convert("L"), ImageOps.pad(image, (160, 120))):
            preview = np.asarray(Image.open(io.BytesIO(jpeg(form, quality=60))).convert("RGB"))
            assert likeness.shown_by(preview, np.asarray(original), np.asarray(copy)) == name


def test_saving_again_changes_nothing_and_hiding_a_small_face_does(real_data):
    for file in sorted((real_data / "london/smiling_front").iterdir())[:12]:
        photo = Image.open(file)
        for size, quality in ((384, 50), (384, 95), (200, 75), (800, 75)):
            again = Image.open(io.BytesIO(jpeg(photo.resize((size, size)), quality=quality)))
            assert likeness.unchanged(np.asarray(photo), np.asarray(again))
        assert likeness.unchanged(np.asarray(photo)[:300], np.rot90(photo.convert("L").convert("RGB"))[:, :300])
        scene, blurred = (Image.new("RGB", (1500, 1000), "grey") for _ in range(2))
        scene.paste(photo.resize((96, 96)), (700, 400))
        blurred.paste(hidden(photo).resize((96, 96)), (700, 400))
        assert not likeness.unchanged(np.asarray(scene), np.asarray(blurred))


@pytest.mark.parametrize(
    ("names", "plain"),
    [
        (["a_anonymized.jpg", "x/a_1_anonymized.png", "b.jpg"], ["a", "x/a_1", "b.jpg"]),
        (["blurred-a.jpg", "blurred-b.jpg"], ["a", "b"]),
        (["a_low_cloaked.png", "b_low_cloaked.png"], ["a", "b"]),
        (["a.jpg.png", "b.jpg.png"], ["a", "b"]),
        (["a.jpg", "a_1.jpg", "b.jpg", "b_flip.jpg"], ["a.jpg", "a_1.jpg", "b.jpg", "b_flip.jpg"]),
        (["a_2.jpg", "b_2.jpg"], ["a_2.jpg", "b_2.jpg"]),
        (["a_left.jpg", "b_right.jpg"], ["a_left.jpg", "b_right.jpg"]),
    ],
)
def test_only_a_word_that_most_names_share_is_dropped(names, plain):
    assert Index(["a.jpg", "a_1.jpg", "b.jpg"]).unmarked(names) == plain
