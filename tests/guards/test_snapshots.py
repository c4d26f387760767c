"""A snapshot stays inside the folder that it is unpacked in."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xrl.remote.protocol.snapshot import Snapshot, unpack

#: Deeper than any path here climbs, so that even an escape would stay in the temporary folder.
DEEP = Path(*"abcdefg")


def unpack_in(root, cwd=b"/", folders=(), files=()):
    (root / DEEP).mkdir(parents=True)
    data = msgspec.msgpack.encode(Snapshot(folders, files))
    return unpack([data], str(root / DEEP), os.fsdecode(cwd))


def escapes(root):
    """Whatever lies, or leads, outside the folder."""
    ancestors = {root / parent for parent in DEEP.parents}
    found = (Path(os.path.realpath(path)) for path in root.rglob("*") if path not in ancestors)
    return [path for path in found if not path.is_relative_to(root.resolve() / DEEP)]


@pytest.mark.parametrize("path", [b"/../../x", b"../../x", b"/a/../../../x", b"/..", b"x", b""])
@pytest.mark.parametrize("field", ["cwd", "folders", "files"])
def test_path_that_could_leave_the_folder_is_refused(tmp_path, field, path):
    values = {"cwd": path, "files": [(path, False, b"data")]}
    with pytest.raises(ValueError, match="could leave its folder"):
        unpack_in(tmp_path, **{field: values.get(field, [path])})
    assert not escapes(tmp_path)


@pytest.mark.parametrize("slashes", [b"", b"/", b"//"])
def test_absolute_path_lands_in_the_folder(tmp_path, slashes):
    outside = tmp_path / "precious"
    outside.write_text("before")
    unpack_in(tmp_path, files=[(slashes + bytes(outside), False, b"after")])
    assert outside.read_text() == "before"
    assert [path.read_text() for path in (tmp_path / DEEP).rglob("precious")] == ["after"]


_steps = st.sampled_from([b"..", b".", b"", b"x", b"cwd", b"modules", b"root", b"\xff", b"..\0"])
_paths = st.lists(_steps, max_size=5).map(lambda steps: b"/" + b"/".join([b".", *steps]))


@settings(max_examples=100)
@given(
    cwd=_paths,
    folders=st.lists(_paths, max_size=2),
    files=st.lists(st.tuples(_paths, st.booleans(), st.just(b"data")), max_size=2),
)
def test_no_snapshot_writes_or_links_outside_its_folder(**fields):
    with tempfile.TemporaryDirectory() as root:
        with suppress(ValueError, OSError):
            unpack_in(Path(root), **fields)
        assert not escapes(Path(root))
