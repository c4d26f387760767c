"""`xrl.connect`, `xrl.disconnect` and the token."""

import os
import stat

import pytest

import xrl
from tests.cluster.probes import Probe, run, write
from xrl.remote import auth


def test_connecting_again_returns_the_connection_and_another_address_is_an_error(box):
    address = box.start("--cpu-num", 1)
    port = address.split(":")[1]
    with xrl.connect(address) as connection:
        for same in (None, address, f" LOCALHOST:{port}\n", f"tcp://{address}"):
            assert xrl.connect(same) is connection
        with pytest.raises(ValueError, match=r"already connected .* xrl\.disconnect\(\) first"):
            xrl.connect(f"127.0.0.2:{port}")
        actor = Probe()
    with pytest.raises(xrl.ActorDiedError, match="disconnect"):
        actor.eval("1")
    xrl.disconnect()
    assert xrl.connect(address) is not connection
    assert Probe().eval("1") == 1


def test_private_cluster_is_returned_for_its_own_address_and_cannot_be_resized(box):
    connection = xrl.connect(cpu_num=3)
    assert xrl.connect(connection.address) is connection
    with pytest.raises(ValueError, match="resize"):
        xrl.connect(cpu_num=4)
    assert xrl.cluster_status()["total_cpus"] == 3


def test_first_actor_connects_and_says_where_but_decorating_does_not(box):
    source = """
        import psutil
        before = psutil.Process().children()
        print(len(before), "torch" in sys.modules, Probe().run(int, "1"))
    """
    result = box.python(write(box, source))
    assert result.stdout == "0 False 1\n"
    assert result.stderr == "xrl: Connected to a private cluster on this machine.\n"


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"master_address": "localhost"}, ValueError, "HOST:PORT"),
        ({"master_address": ""}, ValueError, "HOST:PORT"),
        ({"master_address": 8010}, ValueError, "HOST:PORT"),
        ({"master_address": "localhost:99999"}, ValueError, "HOST:PORT"),
        ({"master_address": "http://localhost:8010"}, ValueError, "HOST:PORT"),
        ({"cpu_num": 0}, ValueError, "cpu_num"),
        ({"cpu_num": "2"}, TypeError, "cpu_num"),
        ({"token": " "}, ValueError, "token"),
        ({"placement_timeout": -1}, ValueError, "placement_timeout"),
        ({"placement_timeout": float("nan")}, ValueError, "placement_timeout"),
        ({"reconnect_grace": -1}, ValueError, "reconnect_grace"),
        ({"reconnect_grace": float("inf")}, ValueError, "reconnect_grace"),
        ({"reconnect_grace": None}, TypeError, "reconnect_grace"),
        ({"distributed_files": ["no-such/*.yaml"]}, ValueError, "nothing matches 'no-such"),
        ({"distributed_files": [3]}, TypeError, "distributed_files"),
        ({"distributed_files": 3}, TypeError, "distributed_files"),
    ],
)
def test_bad_argument_is_named_and_leaves_nothing_running(box, arguments, error, words):
    with pytest.raises(error, match=words):
        xrl.connect(**arguments)
    assert not box.leftovers()


@pytest.mark.parametrize("variable", ["XRL_ADDRESS", "XRL_TRANSPORT"])
def test_bad_variable_is_named(box, variable):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ValueError, match=variable):
        patch.setenv(variable, "nonsense")
        xrl.connect()


def test_token_of_the_wrong_type_is_not_shown(box):
    with pytest.raises(TypeError, match="token") as caught:
        xrl.connect(token=b"secret")
    assert "secret" not in str(caught.value)


def test_address_where_nothing_listens_is_named(box, closed_address):
    advice = r"No xrl master answers at localhost:.*`ssh -L`"
    with pytest.raises(xrl.ClusterConnectionError, match=advice):
        xrl.connect(closed_address, token="any")
    result = box.xrl(
        "connect",
        "--address",
        closed_address,
        "--bind",
        "127.0.0.1",
        env={"XRL_TOKEN": "any"},
        check=False,
    )
    assert result.returncode == 1 and f"answers at {closed_address}" in result.stderr
    assert not box.leftovers()


def test_wrong_or_missing_token_is_named_and_the_right_one_then_works(box):
    address = box.start("--cpu-num", 1)
    path = box.home / "token"
    token = path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(xrl.ClusterConnectionError, match="the token is wrong"):
        xrl.connect(address, token="wrong")
    for command in (["status"], ["connect", "--address", address, "--bind", "127.0.0.1"]):
        result = box.xrl(*command, env={"XRL_TOKEN": "wrong"}, check=False)
        assert result.returncode == 1 and "the token is wrong" in result.stderr
    path.unlink()
    with pytest.raises(xrl.ClusterConnectionError, match=f"no token.*{path} does not exist"):
        xrl.connect(address)
    xrl.connect(address, token=f"\ufeff{token}")  # as `open().read()` gives a file from Windows
    assert Probe().eval("1") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["abc", "abc\r\n", "\n abc \n\n"])
def test_token_file_reads_the_same_however_it_was_saved(box, encoding, text):
    box.home.mkdir()
    (box.home / "token").write_bytes(text.encode(encoding))
    assert auth.read_token() == auth.ensure_token() == "abc"


def test_token_variable_filled_from_a_windows_file_wins_over_the_file(box):
    auth.ensure_token()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XRL_TOKEN", "\ufeffabc\r")
        assert auth.read_token() == "abc"


def test_spaces_and_accents_in_home_and_temporary_folders_work(box):
    home, tmp = box.root / "mon dossier é", box.tmp / "à b"
    tmp.mkdir()
    box.env.update(XRL_HOME=str(home), TMPDIR=str(tmp))
    box.env["XRL_ADDRESS"] = box.start("--cpu-num", 1)
    try:
        assert run(box, "report(Probe().run(os.getcwd))").startswith(str(tmp))
    finally:
        box.xrl("stop")
    assert (home / "token").exists() and not os.listdir(tmp)
