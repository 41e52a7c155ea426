import gzip

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from step_datagen import StepError
from step_datagen.storage import text_files
from step_datagen.storage.folder import write_file
from step_datagen.storage.text_files import read_line_groups, read_lines

TEXT = b"one\ntwo\n"


def with_a_long_window(data):
    parameters = zstandard.ZstdCompressionParameters(window_log=31, enable_ldm=False)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return compressor.compress(data) + compressor.flush()


SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\x04\x00\x00\x00size"  # As pzstd writes them.
PACKED = {
    "long.zst": with_a_long_window(TEXT),
    "parallel.zst": b"".join(SKIPPABLE_FRAME + zstandard.compress(p) for p in (TEXT[:5], TEXT[5:])),
    "members.gz": gzip.compress(TEXT[:5]) + gzip.compress(TEXT[5:]),
    "padded.gz": gzip.compress(TEXT) + bytes(512),
}


@pytest.mark.parametrize("name", PACKED)
def test_sound_compressed_files_are_read(tmp_path, name):
    (tmp_path / name).write_bytes(PACKED[name])
    assert read_lines(tmp_path / name) == ["one", "two"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.gz", TEXT, "not compressed as its name says"),
        ("a.zst", TEXT, "not compressed as its name says"),
        ("a.txt", gzip.compress(TEXT), "but gzip. End its name in .gz"),
        ("a.gz", gzip.compress(TEXT)[:-9], "cut short or corrupt"),
    ],
)
def test_only_damage_is_called_damage(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(StepError, match=message):
        read_lines(tmp_path / name)


@pytest.mark.parametrize(
    "content", [b"a b\nc\n", b"a\rb\nc", b"a\rb\r\nc\r\n", b"a b\rc\r", b"a b\r\r\nc\r\r\n"]
)
def test_a_cr_is_a_space_unless_it_ends_the_lines(tmp_path, content):
    (path := tmp_path / "a.txt").write_bytes(content)
    assert read_lines(path) == ["a b", "c"]
    assert [line for group in read_line_groups(str(path)) for line in group] == ["a b", "c"]


@given(st.lists(st.text("aé🙂 ")), st.sampled_from(["\n", "\r\n"]), st.integers(1, 9))
def test_groups_hold_the_lines_wherever_a_read_ends(tmp_path_factory, lines, end, size):
    path = tmp_path_factory.getbasetemp() / "groups.txt"
    path.write_bytes("".join(line + end for line in lines).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "_BUFFER_BYTES", size)
        assert [line for group in read_line_groups(str(path)) for line in group] == lines


def test_a_write_removes_what_a_killed_one_left_and_nothing_else(tmp_path):
    for name in "a[1].json.0badcafe.partial", "a1.json.0badcafe.partial", "a[1].json.my.partial":
        (tmp_path / name).touch()
    write_file(tmp_path / "a[1].json", b"{}")
    left = {file.name for file in tmp_path.iterdir()}
    assert left == {"a[1].json", "a1.json.0badcafe.partial", "a[1].json.my.partial"}
