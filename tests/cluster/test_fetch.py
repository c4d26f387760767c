"""`xrl fetch` brings the files that an actor wrote to the host that asks."""

import os
import random
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

import xrl
from tests.cluster.disks import small_disk
from tests.cluster.probes import Probe, run
from tests.conftest import sandboxed
from tests.support import Sandbox
from xrl.cli import main
from xrl.remote.cluster_query import ClusterQuery
from xrl.remote.protocol import file_messages
from xrl.remote.protocol.file_messages import CHUNK


@pytest.fixture(scope="module")
def _cluster():
    with sandboxed("tcp") as box, pytest.MonkeyPatch.context() as patch:
        box.address = box.start("--cpu-num", 4)
        patch.chdir(box.project)
        box.write("shipped.txt", "from the project")
        xrl.connect(box.address, ["shipped.txt"])
        yield box


@pytest.fixture
def actor(_cluster):
    handle = Probe()
    yield handle
    xrl.kill(handle)


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "my résults"


def shell(actor, script):
    """Run it in the actor's folder. The files then look as if they were written a while ago."""
    age = "find .. -type f -newermt '-1 hour' -exec touch -d '-2 hours' {} +"
    assert actor.run(os.system, f"set -e; {script}; {age}") == 0


def fetch(*args):
    return CliRunner().invoke(main, ["fetch", *map(str, args)], catch_exceptions=False)


def contents(folder):
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def test_same_files_come_from_a_living_actor_and_after_its_end(actor, tmp_path):
    shell(
        actor,
        """mkdir -p 'run 1/é' root; echo w > 'run 1/é/model.pt'; : > empty; echo r > root/own
        echo odd > "$(printf 'a\\377')"; echo true > tool; chmod +x tool; echo up > ../above
        ln -s 'run 1/é' latest""",
    )
    assert fetch("Probe", tmp_path / "living").exit_code == 0
    xrl.close(actor)
    assert "Fetched 7 files" in fetch("Probe", tmp_path / "ended").output
    expected = {
        "run 1/é/model.pt": b"w\n",
        "empty": b"",
        "root/own": b"r\n",
        os.fsdecode(b"a\xff"): b"odd\n",
        "tool": b"true\n",
        f"root_{Path.cwd().parent}/above": b"up\n",
    }
    for folder in (tmp_path / "living", tmp_path / "ended"):
        assert contents(folder) == expected
        assert os.readlink(folder / "latest") == "run 1/é"
        assert os.access(folder / "tool", os.X_OK) and not os.access(folder / "empty", os.X_OK)


def test_default_folder_is_named_after_the_actor_and_stays_here(_cluster, tmp_path, monkeypatch):
    named = xrl.options(Probe, name="../up/there")()
    shell(named, "echo 1 > one")
    xrl.close(named)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert fetch("../up/there").exit_code == 0
    assert contents(tmp_path) == {"here/_._up_there/one": b"1\n"}


def test_actor_without_files_or_unknown_makes_no_folder(actor, dest):
    actor.eval("0")
    result = fetch("Probe", dest)
    assert result.exit_code == 0 and "has no files" in result.output
    result = fetch("nobody", dest)
    assert result.exit_code == 1 and "There is no actor 'nobody'" in result.output
    assert not dest.exists()


def test_other_versions_are_replaced_only_on_request(actor, dest):
    shell(actor, "for name in same longer other new link; do echo theirs > $name; done")
    dest.mkdir()
    mine = {"same": b"theirs\n", "longer": b"theirs\nand mine\n", "other": b"THEIRS\n"}
    for name, data in mine.items():
        (dest / name).write_bytes(data)
    (outside := dest.parent / "outside").write_text("precious")
    (dest / "link").symlink_to(outside)
    result = fetch("Probe", dest)
    assert result.exit_code == 1
    assert result.output.endswith("Give --overwrite, or another DEST:\n  link\n  longer\n  other\n")
    assert contents(dest) == {**mine, "new": b"theirs\n", "link": b"precious"}
    assert fetch("Probe", dest, "--overwrite").exit_code == 0
    assert set(contents(dest).values()) == {b"theirs\n"} and outside.read_text() == "precious"
    assert "Fetched 0 files" in fetch("Probe", dest).output


def test_links_never_lead_out_of_the_destination(actor, dest):
    shell(
        actor,
        """mkdir d sub; echo x > sub/file; ln -s .. d/top; ln -s d/top/.. chain
        ln -s ../.. d/parent; ln -s "$PWD/shipped.txt" absolute""",
    )
    (outside := dest.parent / "outside").mkdir()
    dest.mkdir()
    (dest / "sub").symlink_to(outside)
    result = fetch("Probe", dest, "--overwrite")
    assert "sub/file: a file or a link is in the place of its folder" in result.output
    assert result.exit_code == 1 and not os.listdir(outside)
    assert sorted(os.listdir(dest)) == ["d", "sub"] and os.listdir(dest / "d") == ["top"]
    assert "chain: d/top/.." in result.output and "absolute: /" in result.output


def test_paths_from_a_faulty_worker_stay_inside(actor, dest, monkeypatch):
    shell(actor, "echo x > file")
    paths = [b"../out", b"a/../../out", os.fsencode(dest.parent / "out"), b"", b"a\0b"]
    real = ClusterQuery.ask_many

    def faulty(self, worker, questions, expected, *rest):
        if expected is file_messages.FileList:
            files = [file_messages.FileEntry(path, 2) for path in paths]
            links = [file_messages.FileEntry(path, link_target=b"x") for path in paths]
            return [file_messages.FileList([*files, *links], False)]
        return real(self, worker, questions, expected, *rest)

    monkeypatch.setattr(ClusterQuery, "ask_many", faulty)
    result = fetch("Probe", dest)
    assert result.output.count("its path could lead out of the folder") == 10
    assert [*dest.parent.rglob("*")] == [dest]


def test_worker_reads_nothing_outside_the_actors_folder(_cluster, actor):
    shell(actor, f"ln -s {_cluster.project} away; ln -s away/shipped.txt link; mkfifo pipe")
    with ClusterQuery(_cluster.address) as query:
        report = query.status(detail=True)
        job, [worker] = f"{report['actors'][0]['id']}.0", report["workers"]
        real = os.fsencode(_cluster.project / "shipped.txt")
        for path in (b"away/shipped.txt", b"link", b"pipe", real, b"../" * 30 + real[1:]):
            question = file_messages.ReadFile(job, path, 0, 10)
            chunk = query.ask(worker, question, file_messages.FileChunk)
            assert chunk.trouble and not chunk.data


def test_only_changed_chunks_travel_again(actor, dest, monkeypatch):
    data = random.Random(0).randbytes(40 * CHUNK + 5)
    actor.run(Path("log").write_bytes, data)
    shell(actor, "true")
    fetch("Probe", dest)
    assert (dest / "log").read_bytes() == data
    shell(actor, "echo more >> log")
    sizes, real = [], ClusterQuery.ask_many

    def counting(*args):
        for answer in real(*args):
            sizes.append(len(getattr(answer, "data", None) or b""))
            yield answer

    monkeypatch.setattr(ClusterQuery, "ask_many", counting)
    fetch("Probe", dest, "--overwrite")
    assert (dest / "log").read_bytes() == data + b"more\n" and sum(sizes) == 10


@pytest.mark.parametrize("meanwhile", [": > model", "echo THE-NEW-ONE-AGAIN > model", "rm model"])
def test_file_that_is_being_rewritten_does_not_replace_a_whole_one(
    actor, dest, monkeypatch, meanwhile
):
    shell(actor, "echo the-old-one > model")
    fetch("Probe", dest)
    shell(actor, "echo the-new-one > model")
    real = ClusterQuery.ask_many

    def racing(self, worker, questions, expected, *rest):
        if expected is file_messages.FileChunk:
            actor.run(os.system, meanwhile)
        return real(self, worker, questions, expected, *rest)

    monkeypatch.setattr(ClusterQuery, "ask_many", racing)
    result = fetch("Probe", dest, "--overwrite")
    assert contents(dest) == {"model": b"the-old-one\n"}
    assert ("still writing" in result.output) == (meanwhile != "rm model")


def test_each_incarnation_has_its_own_folder(_cluster, dest):
    actor = xrl.options(Probe, max_restarts=1)()
    shell(actor, "echo first > model")
    with pytest.raises(xrl.ActorDiedError):
        actor.run(os._exit, 1)
    shell(actor, "echo second > model")
    fetch("Probe", dest)
    xrl.close(actor)
    assert contents(dest) == {"model": b"first\n", "incarnation-1/model": b"second\n"}


@pytest.mark.slow
@pytest.mark.parametrize("home", [None, "/dev/shm"], ids=["same disk", "another disk"])
def test_nothing_is_missed_while_an_ending_actors_files_are_moved(home):
    source = """
        import threading
        from xrl.cli import main

        actor = Probe()
        actor.run(os.system, "for d in a b ../c; do mkdir $d; (cd $d; seq 100 | xargs touch); done")
        time.sleep(1)
        closing = threading.Timer(0.2, xrl.close, [actor])
        closing.start()
        counts = []
        while closing.is_alive() or len(counts) < 3:
            main(["fetch", "1", dest := f"dest{len(counts)}"], standalone_mode=False)
            counts.append(sum(len(names) for _, _, names in os.walk(dest)))
        report(counts)
        """
    box = Sandbox()
    with tempfile.TemporaryDirectory(dir=home) as folder, closing(box):
        box.home, box.env["XRL_HOME"] = Path(folder), folder
        box.env["XRL_ADDRESS"] = box.start("--cpu-num", 1)
        assert set(run(box, source)) == {300}


@pytest.mark.slow
def test_more_files_than_one_list_holds(actor, dest):
    shell(actor, "mkdir a a.b b; for d in a a.b b; do (cd $d; seq 2000 | xargs touch); done")
    assert "Fetched 6000 files" in fetch("Probe", dest).output
    assert len(contents(dest)) == 6000


@pytest.mark.slow
def test_full_disk_keeps_what_has_come(_cluster, actor):
    shell(actor, "echo old > big; echo 1 > first")
    with small_disk(_cluster) as disk:
        command = "fetch", "Probe", disk.path, "--overwrite"
        _cluster.xrl(*command, prefix=disk.prefix)
        # Each of these fits, but not both, and the second starts before the first has ended.
        shell(actor, "truncate -s 5M big; truncate -s 2100K half1 half2; echo 2 > last")
        result = _cluster.xrl(*command, prefix=disk.prefix, check=False)
        assert result.returncode == 1 and "Traceback" not in result.stderr
        for name in ("big", "half2"):
            assert f"{name}: the disk has no room for it" in result.stderr
        half = bytes(2100 << 10)
        assert contents(disk.view) == dict(big=b"old\n", first=b"1\n", half1=half, last=b"2\n")


@pytest.mark.slow
def test_large_file_needs_little_memory(_cluster, actor, dest):
    shell(actor, "truncate -s 300M big")
    worker = psutil.Process(xrl.cluster_status()["workers"][0]["pid"])
    peak = f"grep VmHWM /proc/{worker.pid}/status | tr -dc 0-9"
    before = int(subprocess.check_output(peak, shell=True))
    source = (
        "from xrl.cli import main; main(standalone_mode=False); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    output = _cluster.python("-c", source, "fetch", "Probe", dest).stdout
    assert (dest / "big").stat().st_size == 300 << 20
    assert int(output.split()[-1]) < 100 << 10
    assert int(subprocess.check_output(peak, shell=True)) - before < 50 << 10
    (dest / "big").unlink()
