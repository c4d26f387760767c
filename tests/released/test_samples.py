"""The samples in `tests/*/saved` stand for users' files, so none may ever be regenerated.

If a test of one fails, mend the code that reads it. To add a sample, add the line that this test
asks for to samples.sha256.
"""

import hashlib
import os
import shutil
from pathlib import Path

from tests.support import ROOT


def checksum(path):
    """Of a file's bytes, a link's target, or a folder's names and contents."""
    if path.is_symlink():
        data = f"link to {os.readlink(path)}".encode()
    elif path.is_dir():
        data = "".join(f"{checksum(p)}  {p.name}\n" for p in sorted(path.iterdir())).encode()
    else:
        data = path.read_bytes()
    return hashlib.sha256(data).hexdigest()


def test_no_sample_has_changed_or_gone_and_each_is_listed():
    listed = Path(__file__).with_name("samples.sha256").read_text().splitlines()
    found = [f"{checksum(p)}  {p.relative_to(ROOT)}" for p in ROOT.glob("tests/*/saved/*")]
    assert sorted(set(listed) - set(found)) == [], "changed or gone"
    assert sorted(set(found) - set(listed)) == [], "not listed"


def test_checksum_notices_any_change_to_a_run(tmp_path):
    run = shutil.copytree(ROOT / "tests/training/saved/v1-ppo", tmp_path / "run", symlinks=True)
    best, manifest = run / "checkpoints/best", run / "checkpoints/step_16/checkpoint.json"
    changes = [
        lambda: manifest.write_text("{}"),
        lambda: manifest.rename(manifest.with_name("other.json")),
        lambda: (best.unlink(), best.symlink_to("latest")),
        (run / "meta.json").unlink,
    ]
    for change in changes:
        before = checksum(run)
        change()
        assert checksum(run) != before
