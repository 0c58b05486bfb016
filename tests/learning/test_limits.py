"""Files that ask for far more than their size are refused by their headers."""

import gzip
import io
import random
import struct
import tracemalloc
import zipfile
import zlib
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from numpy.lib.format import write_array_header_1_0
from PIL import Image

from bqfl.launcher.deploy.invitations import load_invitation
from bqfl.launcher.deploy.parties import load_card
from bqfl.launcher.errors import UserError
from bqfl.qnn.data import limits
from bqfl.qnn.data.files import load_own, read_array, read_file
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError


def npy(shape, kind="|u1"):
    file = io.BytesIO()
    write_array_header_1_0(file, {"shape": shape, "fortran_order": False, "descr": kind})
    return file.getvalue()


def npz(compression=zipfile.ZIP_DEFLATED, **members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.npy", content)
    return file.getvalue()


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def idx(*shape):
    return b"\0\0\x08" + struct.pack(f">B{len(shape)}I", len(shape), *shape)


def picture(form, image=None, **options):
    (image or Image.new("RGB", (8, 8))).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def png(width, height):
    content = picture("PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + zlib.crc32(header).to_bytes(4) + content[33:]


def jpeg(width, height):
    content = picture("JPEG")
    at = content.index(b"\xff\xc0") + 5
    return content[:at] + struct.pack(">HH", height, width) + content[at + 4 :]


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20


REFUSED = {
    "huge.npz": (npz(x=npy((10**9, 10**4), "<f8")), "claims an array of 1,000,000,000 x 10,000"),
    "gigabyte.npz": (npz(x=npy((1_300_000, 28, 28))), "needs 971 MiB"),
    "bytes-to-floats.npz": (npz(x=npy((10**6, 100))), "needs 762 MiB"),
    "labels.npz": (npz(x=npy((1, 1)) + b"1", y=npy((9,), "<U99999999")), "claims an array of 9"),
    "negative.npz": (npz(x=npy((-(10**6), 10**6))), "negative"),
    "bzip2.npz": (npz(zipfile.ZIP_BZIP2, x=npy((1, 1)) + b"1"), "not compressed as NumPy"),
    "huge.npy": (npy((10**9, 10**4)), "claims an array"),
    "thin.npy": (npy((1, 1, 70_000)) + bytes(70_000), "65,535 pixels to a side"),
    "huge-idx3.gz": (gzip.compress(idx(1_300_000, 28, 28)), "needs 971 MiB"),
    "long-idx3.gz": (gzip.compress(idx(1, 2, 2)) + gzip.compress(bytes(1 << 20)) * 64, "more"),
    "square.png": (png(13_000, 13_000), "13,000 x 13,000 pixels"),
    "vast.png": (png(60_000, 60_000), "too many pixels"),
    "thin.png": (png(1, 10**7), "65,535 to a side"),
    "square.jpg": (jpeg(13_000, 13_000), "13,000 x 13,000 pixels"),
    "square.pgm": (b"P5 9000 9000 255 ", "9,000 x 9,000 pixels"),
    "icon.png": (picture("ICO", Image.new("RGB", (16, 16))), "not a readable image"),
    "cell.csv": (b"a,label\n1,x\n" + b"1" * 200_000 + b",y\n", "line 3: .*shorten the cell"),
    "two.zip": (npz(a=b"1,a", b=b"2,b"), "not a plain archive of one table"),
    "bzip2.zip": (npz(zipfile.ZIP_BZIP2, a=b"1,a"), "not a plain archive of one table"),
    # A pattern that backtracks would take the test's whole time limit over these.
    "digits.csv": (b"a,label\n1,x\n" + (b"1" * 130_000 + b"z,y\n") * 5, "free text"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_past_a_limit_is_refused_with_the_cause(tmp_path, little_memory, name):
    content, complaint = REFUSED[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(LearningError, match=f"{name}.*{complaint}"):
        read_file(tmp_path / name, None)


@pytest.mark.parametrize(
    ("shape", "value_bytes", "file_bytes"),
    [((70_000, 784), 1, 10**6), ((70_000, 28, 28), 8, 10**6), ((50_000, 32, 32, 3), 1, 140 << 20)],
    ids=["MNIST in rows", "MNIST in floats", "CIFAR"],
)
def test_whole_data_sets_are_within_the_limits(tmp_path, shape, value_bytes, file_bytes):
    limits.check_claim(tmp_path, shape, value_bytes, file_bytes)


def test_a_photograph_is_read_upright(tmp_path):
    photograph, exif = Image.new("L", (8160, 6120)), Image.Exif()
    photograph.paste(255, (0, 0, 4080, 6120))
    exif[0x0112] = 6  # the left of the sensor is the top of the scene
    photograph.save(tmp_path / "photo.jpg", exif=exif)
    (image,) = read_file(tmp_path / "photo.jpg", None).inputs
    assert image[:12].min() > 250 and image[16:].max() < 5


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_is_transparent_is_white(tmp_path, mode):
    drawing = Image.new("RGBA", (28, 28))
    drawing.paste((0, 0, 0, 255), (0, 0, 28, 14))
    drawing.convert(mode).save(tmp_path / "ink.png")
    (image,) = read_file(tmp_path / "ink.png", None).inputs
    assert image[:14].max() == 0 and image[14:].min() == 255


def test_a_table_may_be_wider_than_the_longest_cell(tmp_path):
    (tmp_path / "wide.csv").write_text(("0." + "1" * 200 + ";") * 1000 + "ash\n")
    assert read_file(tmp_path / "wide.csv", "1001").inputs.shape == (1, 1000)


def test_a_table_that_unpacks_to_far_more_than_its_size_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_MEMORY_BYTES_FREE", 64 << 20)
    wide = (b"1" * 1000 + b",") * 100 + b"a\n"
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(wide * 20) * 100)
    (tmp_path / "line.csv.gz").write_bytes(gzip.compress(bytes(1 << 20)) * 100)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(1000, np.int32), ["x" * 100_000])
    pq.write_table(pa.table({"label": repeated}), tmp_path / "text.parquet")
    with xlsxwriter.Workbook(tmp_path / "corner.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for place in ("A1", "CV100000"):
            sheet.write(place, 1)
    for name, complaint in {
        "rows.csv.gz": "unpacks to more than the 64 MiB",
        "line.csv.gz": "a line has over 8,388,608 characters",
        "text.parquet": "unpacks to more than the 64 MiB",
        "corner.xlsx": "needs over 64 MiB",
    }.items():
        with pytest.raises(LearningError, match=f"{name}.*{complaint}"):
            read_file(tmp_path / name, None)


def test_a_task_does_not_take_images_of_any_size(tmp_path):
    np.savez(tmp_path / "strips.npz", x=np.zeros((6, 1, 5000), np.uint8), y=[0, 1] * 3)
    with pytest.raises(LearningError, match="4,096 to a side"):
        load_own(tmp_path / "strips.npz", None, 0)


@pytest.mark.parametrize("samples", [[["x" * 6000] + [1] * 6000], [[1], [2, 3]], [[10**400]], [{}]])
def test_a_programs_samples_must_be_numbers(little_memory, samples):
    with pytest.raises(LearningError, match="give numbers"):
        read_array(samples)


def test_what_other_parties_send_is_bounded(tmp_path, little_memory, monkeypatch):
    path = tmp_path / "sent"
    for text, complaint in (("a." * 3000 + "a = 1", "4,096 bytes"), ("a = " + "[" * 4000, "nests")):
        path.write_text(text)
        with pytest.raises(UserError, match=complaint):
            load_card(path)
    for inputs, complaint in ((npy((10**9, 10**4)), "claims"), (npy((1, 1), "|S1") + b"x", "hold")):
        with pytest.raises(LearningError, match=complaint):
            Samples.parse(io.BytesIO(npz(inputs=inputs, labels=npy((1,)) + b"1")), path)
    monkeypatch.setattr(limits, "FILE_BYTES_MAX", 1000)
    with pytest.raises(LearningError, match="larger than"):
        load_invitation(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.npy", npy((2, 2)) + bytes(4)),
        ("a.npz", npz(x=npy((2, 2)) + bytes(4), y=npy((2,)) + bytes(2))),
        ("a-idx3.gz", gzip.compress(idx(1, 2, 2) + bytes(4), mtime=0)),
        ("a.csv", b'a,b,label\n1,"2",x\n3,4,y\n'),
        ("a.csv.gz", gzip.compress(b"a,label\n1,x\n3,y\n", mtime=0)),
        ("a.zip", npz(a=b"a,label\n1,x\n3,y\n")),
        ("a.parquet", parquet(a=[1, 3], label=["x", "y"])),
        *((f"a.{form}", picture(form)) for form in ("png", "jpeg", "gif", "bmp", "webp")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, name, content):
    chance = random.Random(0)
    (tmp_path / name).write_bytes(content)
    read_file(tmp_path / name, None)
    for _ in range(150):
        damaged = bytearray(content)
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        (tmp_path / name).write_bytes(damaged)
        with suppress(LearningError):
            read_file(tmp_path / name, None)
