import pytest

from holeshot.protocol import InputError
from holeshot.training.csv_reader import read_rows


@pytest.fixture
def read_text(tmp_path):
    def read_text(text):
        (tmp_path / "a.csv").write_bytes(text.encode())
        rows = read_rows(tmp_path / "a.csv", ["image", "roll"], ["right_cm"])
        return [(row.cells["image"], *row.parse_numbers(["roll", "right_cm"])) for row in rows]

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "image,roll\né 1.jpg,0.5",
        "\ufeffRoll , Image,note\r\n\r\n5e-1,é 1.jpg,\r\n,,\r\n",
        "sep=;\nOur hall, Monday\nimage;roll;right_cm\né 1.jpg;0,5;\n",
        'image\troll\r"é 1.jpg"\t0.5\t\t\r',
    ],
)
def test_csv_dialects_give_same_rows(read_text, text):
    assert read_text(text) == [("é 1.jpg", 0.5, 0.0)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,roll\na.jpg,0,5", "more cells than there are columns"),
        ("image,roll,right cm\n", "'right cm'; did you mean right_cm"),
        ("image,roll,Roll\n", "roll twice"),
        ("a.jpg,0.5\n", "must start with a line that names image, roll"),
    ],
)
def test_ambiguous_csv_raises(read_text, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text(text)
