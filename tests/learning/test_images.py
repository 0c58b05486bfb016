"""Images and arrays, in the layouts, colours and depths that people keep."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from bqfl.qnn.data.files import load_own
from bqfl.qnn.data.pixels import ImageFormat, find_range
from bqfl.qnn.data.sources import read_arrays, read_test_part
from bqfl.qnn.errors import LearningError

CLASSES = ("ant", "bee", "cat")
LABELS = np.arange(12) // 4
GREY = np.random.default_rng(0).integers(0, 256, (12, 28, 28), dtype=np.uint8)
COLOUR = np.stack([GREY, GREY // 2, 255 - GREY], axis=-1)


def save(root, images=GREY, place="{}", suffix="png"):
    for index, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        (folder := root / place.format(CLASSES[label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index:02}.{suffix}")
    return root


def read(path, form=None):
    return read_arrays(path, form, is_labelled=True)


def assert_close(found, expected):
    assert found.dtype == np.uint8 and found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("train", "test", "unused"),
    [
        ("train/{}", "test/{}", None),
        ("Training/{}", "TEST/{}", "Val/{}"),
        ("train/{}", "valid/{}", "test"),
        ("all/seg_train/seg_train/{}", "all/seg_test/seg_test/{}", "all/seg_pred/seg_pred"),
        ("{}/train", "{}/test", None),
    ],
)
def test_a_users_test_folder_is_the_test_set(tmp_path, train, test, unused):
    save(tmp_path, GREY, train)
    save(tmp_path, GREY // 2, test)
    if unused:
        save(tmp_path, GREY // 3, unused)
    dataset = load_own(tmp_path, None, 0)
    assert dataset.classes == CLASSES
    assert np.array_equal(dataset.train.inputs, GREY)
    assert np.array_equal(dataset.test.inputs, GREY // 2)
    assert dataset.train.labels.tolist() == dataset.test.labels.tolist() == LABELS.tolist()
    assert [note[:2] for note in read(tmp_path).left_out] == ["12"] * bool(unused)


def test_a_class_may_be_called_train(tmp_path):
    save(tmp_path)
    (tmp_path / "bee").rename(tmp_path / "blood test")
    (tmp_path / "cat").rename(tmp_path / "train")
    assert load_own(tmp_path, None, 0).classes == ("ant", "blood test", "train")


@pytest.mark.parametrize("places", [["."], ["train", "test"]])
def test_images_outside_any_class_can_only_be_predicted(tmp_path, places):
    for place in places:
        save(tmp_path, place=place)
    assert len(read_arrays(tmp_path, None, is_labelled=False).inputs) == 12 * len(places)
    with pytest.raises(LearningError, match="one folder for each class"):
        read(tmp_path)


def test_nested_and_linked_classes_among_loops_and_strays(tmp_path):
    root = save(tmp_path / "data", place="{}/batch1")
    for name in CLASSES:
        (root / name / "batch2").mkdir()
        (last := max((root / name / "batch1").iterdir())).rename(root / name / "batch2" / last.name)
    (root / "cat").rename(tmp_path / "elsewhere")
    links = {"cat": "../elsewhere", "ant/up": "..", "above": "..", "loop": "loop", "alias": "bee"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    Image.fromarray(GREY[0]).save(root / "preview.png")
    save(root / "ant" / ".ipynb_checkpoints")
    (root / "ant" / "Thumbs.db").touch()
    raw = read(root)
    assert np.array_equal(raw.inputs, GREY) and raw.labels == [CLASSES[k] for k in LABELS]
    named = {note.partition(",")[0] for note in raw.left_out}
    assert named >= {"ant/up", "above", "loop", "alias", "2 hidden files"}
    assert "1 images outside the folders of the classes" in raw.left_out


@pytest.mark.parametrize("place", ["site1/{}", "{}/2026"])
def test_a_tasks_classes_are_found_at_any_depth(tmp_path, place):
    save(tmp_path, place=place)
    save(tmp_path, place=place.replace("1", "2").replace("6", "7"))
    assert set(read(tmp_path, ImageFormat((28, 28), None, CLASSES)).labels) == set(CLASSES)


DEPTHS = {
    "8 bits in 16": (GREY.astype(np.uint16), "png", (0, 255)),
    "12 bits": (GREY.astype(np.uint16) * 16, "png", (0, 4095)),
    "16 bits": (GREY.astype(np.uint16) * 257, "tif", (0, 65535)),
    "a narrow band": (np.round(GREY * (300 / 255) + 30_000).astype(">u2"), "tif", (30_000, 30_300)),
    "signed": (np.round(GREY * (4000 / 255) - 1000).astype(np.int32), "tif", (-1000, 3000)),
    "floats": ((GREY / 255).astype(np.float32), "tif", (0, 1)),
    "tiny floats": ((GREY / 2**20).astype(np.float32) * 0.9865, "tif", (0, 0.00024)),
}


@pytest.mark.parametrize("name", DEPTHS)
def test_deep_images_show_the_whole_picture(tmp_path, name):
    images, suffix, pixel_range = DEPTHS[name]
    raw = read(save(tmp_path, images, suffix=suffix))
    assert raw.pixel_range == pixel_range
    assert_close(raw.inputs, GREY)


def test_each_file_is_scaled_by_the_tasks_range_and_never_by_its_own(tmp_path):
    form = ImageFormat((28, 28), (0, 4095))
    Image.fromarray(GREY[0].astype(np.uint16) // 8 * 16).save(tmp_path / "dim.png")
    Image.fromarray(GREY[0] // 8).save(tmp_path / "eight bits.png")
    for image in read_arrays(tmp_path, form, is_labelled=False).inputs:
        assert_close(image, GREY[0] // 8)
    Image.fromarray(GREY[0].astype(np.uint16) * 257).save(tmp_path / "other units.png")
    with pytest.raises(LearningError, match=r"units.png has pixels from 0 to 65535.*0 to 4095"):
        read_arrays(tmp_path, form, is_labelled=False)


def test_a_dead_pixel_does_not_set_the_range_but_a_rare_bright_image_does():
    images = np.tile(GREY * 16.0, (5, 1, 1))
    images[7, 0, 0], images[9, 0, 0] = 65535, -9999
    assert find_range(images) == (0, 4095)
    images[8] *= 16
    assert find_range(images) == (0, 65535)


def test_colour_of_12_bits(tmp_path):
    def chunk(content):
        return (len(content) - 4).to_bytes(4) + content + zlib.crc32(content).to_bytes(4)

    rows = b"".join(b"\0" + row.tobytes() for row in (COLOUR[0] * np.uint16(16)).astype(">u2"))
    header = b"IHDR" + struct.pack(">IIBBBBB", 28, 28, 16, 2, 0, 0, 0)
    chunks = map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND"))
    (tmp_path / "deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    assert_close(read(tmp_path / "deep.png").inputs, COLOUR[:1])


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (GREY[0] / 255, GREY),
        (GREY[0] * np.uint32(0x01010101), GREY),
        (COLOUR[0] / np.float32(255), COLOUR),
        (COLOUR[0] * np.uint16(16), COLOUR),
        (COLOUR[0].transpose(2, 0, 1) * np.uint16(16), COLOUR),
    ],
    ids=["doubles", "32 bits", "float colour", "12-bit colour", "planes"],
)
def test_tiffs_as_scientists_save_them(tmp_path, stored, expected):
    photometric = "rgb" if stored.ndim == 3 else None
    tifffile.imwrite(tmp_path / "deep.tif", stored, photometric=photometric, compression="zlib")
    assert_close(read(tmp_path / "deep.tif").inputs, expected[:1])


def test_colour_is_kept_unless_the_task_is_grey(tmp_path):
    palette = Image.fromarray(COLOUR[0]).quantize()
    palette.save(save(tmp_path, COLOUR) / "ant" / "00.png")
    Image.fromarray(GREY[1]).save(tmp_path / "ant" / "01.png")
    expected = [palette.convert("RGB"), Image.fromarray(GREY[1]).convert("RGB"), *COLOUR[2:]]
    assert np.array_equal(read(tmp_path).inputs, expected)
    grey = read(tmp_path, ImageFormat((28, 28))).inputs
    assert np.array_equal(grey[2], Image.fromarray(COLOUR[2]).convert("L"))


def test_grey_stays_grey_in_a_lossy_colour_format(tmp_path):
    assert read(save(tmp_path, suffix="webp")).inputs.shape == GREY.shape


@pytest.mark.parametrize("form", [None, ImageFormat((28, 28))])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_white_ink_on_nothing_is_not_blank(tmp_path, mode, form):
    ink = Image.new(mode, (28, 28), "white")
    ink.putalpha(Image.fromarray(GREY[0]))
    ink.save(tmp_path / "ink.png")
    assert np.array_equal(read(tmp_path / "ink.png", form).inputs, GREY[:1])


LAYOUTS = {
    "one-hot": ({"x": GREY, "y": np.eye(3)[LABELS]}, GREY),
    "one channel first": ({"x": GREY[:, None] / 255, "y": LABELS}, GREY),
    "grey in three channels": ({"x": np.stack([GREY] * 3, 1), "y": LABELS}, GREY),
    "colour first": ({"X": COLOUR.transpose(0, 3, 1, 2), "Y": LABELS}, COLOUR),
    "opaque": ({"x": np.insert(COLOUR, 3, 255, axis=-1), "y": LABELS}, COLOUR),
    "signed colour": ({"images": COLOUR / 127.5 - 1, "labels": LABELS}, COLOUR),
    "standardised": ({"x": (GREY - 127.5) / 75, "y": LABELS[:, None] * 1.0}, GREY),
    "12 bits": ({"trainX": GREY * np.uint16(16), "trainY": LABELS}, GREY),
    "unnamed": ({"arr_0": GREY, "arr_1": LABELS}, GREY),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_arrays_as_libraries_save_them(tmp_path, name):
    arrays, expected = LAYOUTS[name]
    np.savez(tmp_path / "own.npz", **arrays)
    raw = read(tmp_path / "own.npz")
    assert_close(raw.inputs, expected)
    assert raw.labels == [str(label) for label in LABELS]


def test_medmnists_test_set_is_scaled_as_its_training_set_is(tmp_path):
    images = {"train": COLOUR * 16.0, "val": COLOUR * 1.0, "test": COLOUR * 4.0}
    arrays = {f"{part}_images": each for part, each in images.items()}
    labels = {f"{part}_labels": LABELS[:, None] for part in images}
    np.savez(path := tmp_path / "own.npz", **arrays, **labels)
    dataset = load_own(path, None, 0)
    assert_close(dataset.train.inputs, COLOUR)
    assert_close(dataset.test.inputs, COLOUR // 4)
    assert read(path).left_out == ("the array val_images",)
    np.savez(path, **arrays, train_labels=LABELS)
    assert read_test_part(path, None) is None


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ({"x": GREY, "y": np.eye(3)[LABELS] + np.eye(3)[0] > 0}, "row 5.*2 classes; multi-label"),
        ({"x": GREY, "y": np.stack([LABELS, LABELS], 1)}, "multi-label"),
        ({"x": GREY, "y": LABELS.astype(object)}, r"astype\(str\)"),
        ({"x": np.stack([GREY] * 28, 1), "y": LABELS}, "no volumes"),
        ({"x": np.stack([GREY // 2 + 1] * 4, -1), "y": LABELS}, "other bands"),
        ({"scans": GREY, "y": LABELS}, "no array x, only scans, y"),
    ],
)
def test_arrays_that_cannot_be_learned_are_refused_with_the_cause(tmp_path, arrays, complaint):
    np.savez(tmp_path / "own.npz", **arrays)
    with pytest.raises(LearningError, match=complaint):
        read(tmp_path / "own.npz")
