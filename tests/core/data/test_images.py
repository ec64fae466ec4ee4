import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from privplat import Context, InputError, Rows
from privplat.core.data.images import letterbox, load, read_image
from privplat.core.steps.decode import decode

PICTURE = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)
DEEP = np.random.default_rng(0).integers(0, 65536, (6, 10, 3), dtype=np.uint16)


def turned(orientation=6):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("name", ["a.png", "a.TIFF", "a.bmp", "a.webp"])
def test_formats_give_the_same_picture(tmp_path, name):
    Image.fromarray(PICTURE).save(tmp_path / name, lossless=True)
    assert np.array_equal(read_image(tmp_path / name), PICTURE)


@pytest.mark.parametrize("mode", ["RGBA", "CMYK", "P", "L"])
def test_modes_give_rgb(tmp_path, mode):
    grey = PICTURE[..., :1].repeat(3, axis=2)
    Image.fromarray(grey).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif"), grey)


@pytest.mark.parametrize("name", ["a.HEIC", "a.avif"])
def test_a_phones_photo_is_read_upright(tmp_path, name):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:32] = 200, 120, 40
    Image.fromarray(np.rot90(upright)).save(tmp_path / name, exif=turned().tobytes(), quality=95)
    assert np.abs(read_image(tmp_path / name).astype(int) - upright).mean() < 4


def test_an_embedded_colour_profile_is_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # The same profile with red and green exchanged, and another name.
    swapped = profile.replace(b"rXYZ", b"tXYZ").replace(b"gXYZ", b"rXYZ").replace(b"tXYZ", b"gXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sGRB".encode("utf-16-be"))
    Image.fromarray(PICTURE[..., [1, 0, 2]]).save(tmp_path / "a.png", icc_profile=swapped)
    assert np.abs(read_image(tmp_path / "a.png").astype(int) - PICTURE).max() <= 2


def test_a_rotated_jpeg_is_read_upright(tmp_path):
    upright = np.zeros((32, 16, 3), np.uint8)
    upright[:16] = 255
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.jpg", exif=turned())
    assert np.abs(read_image(tmp_path / "a.jpg").astype(int) - upright).max() < 8


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow(tmp_path, name, orientation):
    Image.fromarray(PICTURE).save(tmp_path / name, exif=turned(orientation), lossless=True)
    with Image.open(tmp_path / name) as image:
        assert np.array_equal(read_image(tmp_path / name), ImageOps.exif_transpose(image))


def test_a_tiff_whose_zero_is_white_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DEEP[..., 0], photometric="miniswhite")
    assert np.array_equal(read_image(tmp_path / "a.tif")[..., 0], 65535 - DEEP[..., 0])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_rotated_16_bit_image_is_read_upright(tmp_path, name):
    Image.fromarray(np.rot90(DEEP[..., 0])).save(tmp_path / name, exif=turned())
    assert np.array_equal(read_image(tmp_path / name)[..., 1], DEEP[..., 0])


@pytest.mark.parametrize("pixels", [DEEP, DEEP[..., 0]], ids=["colour", "grey"])
@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.tiff_encode])
def test_16_bit_images_keep_every_bit(tmp_path, pixels, encode):
    (tmp_path / "a").write_bytes(encode(np.ascontiguousarray(pixels)))
    assert np.array_equal(read_image(tmp_path / "a"), np.broadcast_to(pixels.reshape(6, 10, -1), DEEP.shape))


@pytest.mark.parametrize("layout", [{}, {"bigtiff": True}, {"byteorder": ">"}, {"planarconfig": "separate"}])
def test_float_colour_in_0_to_1_is_read_as_it_is(tmp_path, layout):
    values = (DEEP.transpose(2, 0, 1) if "planarconfig" in layout else DEEP) / 65535
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", **layout)
    assert np.array_equal(read_image(tmp_path / "a.tif"), DEEP)


RAMP = np.arange(1024, dtype=np.uint16).reshape(16, 64)


@pytest.mark.parametrize("levels", [RAMP, np.dstack([RAMP, RAMP[::-1], RAMP])], ids=["grey", "colour"])
def test_10_bit_heic_and_avif_keep_every_level(tmp_path, levels):
    heic = pillow_heif.from_bytes("I;16" if levels.ndim == 2 else "RGB;16", (64, 16), (levels << 6).tobytes())
    heic.save(tmp_path / "a.heic", quality=-1, chroma=444, matrix_coefficients=0, exif=turned().tobytes())
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(levels, 100, bitspersample=10, speed=10, numthreads=1))
    expected = np.broadcast_to(np.atleast_3d(levels), (16, 64, 3))
    assert np.array_equal((read_image(tmp_path / "a.heic") * (1023 / 65535)).round(), np.rot90(expected, -1))
    assert np.abs(read_image(tmp_path / "a.avif") * (1023 / 65535) - expected).max() < 1.1


@pytest.mark.parametrize("name", ["a.gif", "a.tif", "a.png", "a.webp", "a.heic"])
def test_a_dataset_refuses_a_file_of_several_frames(tmp_path, name):
    first, second = (Image.fromarray(np.tile(one, (4, 4, 1))) for one in (PICTURE, 255 - PICTURE))
    first.save(tmp_path / name, save_all=True, append_images=[second])
    with pytest.raises(InputError, match=f"{name} has several frames or pages"):
        decode(Context(), [tmp_path / name], 16)


def test_a_preview_is_not_a_frame_but_a_deep_stack_has_several(tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[Image.new("L", (4, 4))])
    tifffile.imwrite(tmp_path / "a.tif", DEEP)
    tifffile.imwrite(tmp_path / "a.tif", DEEP[::2, ::2], append=True, subfiletype=1)
    assert len(decode(Context(), [tmp_path / "a.jpg", tmp_path / "a.tif"], 16).arrays["values"]) == 2
    tifffile.imwrite(tmp_path / "a.tif", DEEP[::-1], append=True)
    with pytest.raises(InputError, match="several frames"):
        decode(Context(), [tmp_path / "a.tif"], 16)


def test_a_dataset_of_mixed_depths_keeps_each_images_values():
    shallow, deep = PICTURE[:, :6], DEEP[:, :6]
    decoded = Rows(decode(Context(), [shallow, deep, shallow], 6).arrays["values"])[:].permute(0, 2, 3, 1)
    assert decoded.numpy() == pytest.approx(np.stack([shallow / 255, deep / 65535, shallow / 255]), abs=1e-6)


@given(st.integers(8, 90), st.integers(8, 90))
def test_resizing_keeps_the_whole_picture_and_its_shape(height, width):
    lit = letterbox(np.full((height, width, 3), 200, np.uint8), 32)[0] == 200
    rows, columns = lit.any(axis=1).sum(), lit.any(axis=0).sum()
    assert lit.sum() == rows * columns
    assert (rows, columns) == pytest.approx(np.array([height, width]) * 32 / max(height, width), abs=0.5)


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda _: b"<html>Quota</html>", lambda _: b""]
)
@pytest.mark.parametrize(
    "encode", [imagecodecs.jpeg_encode, lambda p: imagecodecs.png_encode(p.astype(np.uint16) * 257)]
)
def test_a_damaged_file_is_named(tmp_path, damage, encode):
    (tmp_path / "bad.jpg").write_bytes(damage(bytes(encode(np.tile(PICTURE, (9, 9, 1))))))
    with pytest.raises(InputError, match=r"bad\.jpg is not a readable image"):
        read_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    data = bytearray(imagecodecs.png_encode(PICTURE))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(InputError, match="more than 150,000,000 pixels"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("imagej", [False, True])
def test_a_stack_that_is_written_as_one_page_is_refused(imagej):
    stack = np.arange(6 * 64, dtype=np.uint16).reshape(6, 8, 8)
    tifffile.imwrite("one.tif", stack[0], imagej=imagej)
    tifffile.imwrite("six.tif", stack, imagej=imagej, truncate=True)
    assert load(Path("one.tif")).values.shape == (8, 8, 1)
    with pytest.raises(InputError, match="several frames or pages"):
        load(Path("six.tif"))
