import pytest

from kubeplace.files import read_text
from kubeplace.placement.errors import InputError


def read(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    return read_text(tmp_path / "file")


@pytest.mark.parametrize("text", ["", "½", "name,gp™u\r\nMärz,12\xa0000 €\n", '<?xml encoding="koi8-r"?>é'])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        ("", "utf-8"),
        ("", "cp1252"),
        *(("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")),
    ],
)
def test_text_reads_the_same_however_it_was_saved(tmp_path, text, mark, encoding):
    assert read(tmp_path, (mark + text).encode(encoding)) == text


def test_a_second_mark_and_the_end_of_file_of_dos_are_dropped(tmp_path):
    assert read(tmp_path, "\ufeffa\n\x1a".encode("utf-8-sig")) == "a\n"


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"PK\x03\x04\x00\x00", id="a workbook"),
        pytest.param("name,gpu".encode("utf-16-le"), id="UTF-16 without a mark"),
        pytest.param("name,gpu".encode("utf-16")[:-1], id="UTF-16 that is cut short"),
        pytest.param("März".encode("utf-8-sig") + "März".encode("cp1252"), id="two encodings"),
        pytest.param("名前、ノード。".encode("shift_jis"), id="another code page"),
    ],
)
def test_what_could_only_be_guessed_is_refused(tmp_path, data):
    with pytest.raises(InputError, match="not text"):
        read(tmp_path, data)
