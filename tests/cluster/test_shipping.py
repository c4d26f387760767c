"""Which code a job gets. Scripts delete their sources first, so only the snapshot can serve."""

import os

import pytest

from tests.cluster.probes import begin, release, run

pytestmark = pytest.mark.slow


def test_lazy_import_three_packages_deep_comes_from_the_snapshot(each_box):
    each_box.env["XRL_ADDRESS"] = each_box.start("--cpu-num", 2)
    for package in ("sims", "sims/arena"):
        each_box.write(f"{package}/__init__.py", "")
    each_box.write("sims/arena/physics.py", "from .units import G; VALUE = G, __file__")
    each_box.write("sims/arena/units.py", "G = 9.8")
    source = """
        xrl.connect()
        shutil.rmtree("sims")
        def nested():
            return Probe().run(load, "sims.arena.physics")
        outer = Probe()
        report([outer.run(load, "sims.arena.physics"), outer.run(nested)])
    """
    for gravity, path in run(each_box, source):
        assert gravity == 9.8
        assert path.startswith(str(each_box.tmp))


def test_src_layout_and_paths_added_after_connect_are_shipped(started):
    started.write("src/arena/__init__.py", "VALUE = 'src'")
    started.write("later/extra.py", "VALUE = 'later'")
    source = """
        xrl.connect()
        sys.path.append("later")
        actor = Probe()
        shutil.rmtree("src"), shutil.rmtree("later")
        report([actor.run(load, "arena"), actor.run(load, "extra")])
    """
    assert run(started, source, "bin/main.py", env={"PYTHONPATH": "src"}) == ["src", "later"]


def test_import_path_entry_with_two_dots_is_shipped(started):
    started.write("common.py", "VALUE = 7")
    source = """
        sys.path.append(os.path.join(os.path.dirname(__file__), ".."))
        import common
        xrl.connect()
        os.remove("common.py")
        report(Probe().run(load, "common"))
    """
    assert run(started, source, "experiments/main.py") == 7


def install_editable(box, name, place):
    """What pip leaves in site-packages: a record, and a finder in place of a path entry."""
    site = "env/site-packages"
    box.write(f"{site}/dist-1.dist-info/direct_url.json", '{"dir_info": {"editable": true}}')
    box.write(f"{site}/dist-1.dist-info/top_level.txt", name)
    finder = f"""
        import importlib.util, sys
        class Finder:
            def find_spec(name, path=None, target=None):
                if name == {name!r}:
                    return importlib.util.spec_from_file_location(name, {str(place)!r})
        sys.meta_path.append(Finder)
    """
    box.write(f"{site}/sitecustomize.py", finder)
    return {"PYTHONPATH": str(box.project / site)}


@pytest.mark.parametrize("script", ["app/main.py", "checkout/arena/main.py"])
def test_editable_install_is_shipped_though_the_client_never_imports_it(started, script):
    env = install_editable(started, "arena", started.write("checkout/arena/__init__.py", ""))
    started.write("checkout/arena/rules.py", "VALUE = 'editable'")
    source = """
        xrl.connect()
        shutil.rmtree("checkout")
        report(Probe().run(load, "arena.rules"))
    """
    assert run(started, source, script, env=env) == "editable"


@pytest.mark.parametrize("place", ["app/plugins/first.py", "elsewhere/first.py"])
def test_module_loaded_by_file_name_is_shipped(started, place):
    started.write(place, "class Rule:\n    size = 3")
    source = f"""
        import importlib.util
        spec = importlib.util.spec_from_file_location("plugin", {place!r})
        plugin = sys.modules["plugin"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(plugin)
        xrl.connect()
        os.remove({place!r})
        report(Probe().run(lambda rule: rule.size, plugin.Rule()))
    """
    assert run(started, source, "app/main.py") == 3


@pytest.mark.parametrize("folder", [".", "work"])
def test_project_inside_a_virtual_environment_is_shipped(started, folder):
    started.write("pyvenv.cfg", "")
    started.write(f"{folder}/model.py", "VALUE = 5")
    source = f"""
        xrl.connect()
        os.remove("{folder}/model.py")
        report(Probe().run(load, "model"))
    """
    assert run(started, source, f"{folder}/main.py") == 5


def test_program_without_a_script_ships_its_working_directory(started):
    started.write("model.py", "VALUE = 'notebook'")
    source = (
        "import os, xrl; xrl.connect(); os.remove('model.py')\n"
        "@xrl.remote_class\nclass A:\n def f(self): return __import__('model').VALUE\n"
        "print(A().f())"
    )
    assert started.python("-c", source).stdout == "notebook\n"


def test_second_run_sees_an_edit_and_clients_never_see_each_others_code(started):
    source = """
        first = Probe()
        hold(first.run(load, "model"))
        report(Probe().run(load, "model"))
    """
    model = started.write("model.py", "VALUE = 1")
    before = model.stat()
    old, seen = begin(started, source)
    assert seen == 1
    model.write_text("VALUE = 2")
    os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))  # only the contents differ
    new, seen = begin(started, source)
    assert seen == 2
    assert [release(old), release(new)] == [1, 2]


def test_data_environments_and_ignored_files_stay_behind(started):
    stay = ["env/pyvenv.cfg", "env/lib/a.py", "conda/conda-meta/x", "conda/b.py", ".git/c.py"]
    for name in [*stay, "notes.txt", "runs/d.py", "secret.py", "made.py", "kept/e.py"]:
        started.write(name, "")
    started.write(".gitignore", "runs/\nmade.py\n")
    started.write(".xrlignore", "secret.py\n")
    os.truncate(started.write("data/replay.bin", ""), 2 << 30)
    (started.project / "kept/up").symlink_to(started.project)
    (started.project / "kept/loop").symlink_to("loop")
    (started.project / "kept/.#e.py").symlink_to("an editor's lock")
    source = """
        import made  # in use, so it goes although it is ignored
        report(Probe().run(listing))
    """
    assert run(started, source) == ["kept/e.py", "made.py", "main.py"]


def test_snapshot_over_the_limit_is_refused_naming_its_largest_files(started):
    os.truncate(started.write("data/replay.bin", ""), 2 << 30)
    os.truncate(started.write("data/small.bin", ""), 1 << 20)
    source = """
        try:
            xrl.connect(distributed_files=["data"])
        except xrl.ResourceError as error:
            report([str(error), Probe().run(listing)])
    """
    message, files = run(started, source)
    assert "limit is 100 MB" in message
    assert "data/replay.bin (2.0 GB), data/small.bin (1 MB)" in message
    assert files == ["main.py"]


def test_script_run_from_another_folder_opens_its_distributed_files(started):
    folder = "mes essais/données [1]"
    started.write(f"{folder}/configs/arena.yaml", "taille: très grande")
    started.write("code é/model.py", "VALUE = 'beside the script'")
    source = """
        xrl.connect(distributed_files=["configs/arena.yaml"])
        shutil.rmtree("configs"), shutil.rmtree(os.path.dirname(__file__))
        actor = Probe()
        report([actor.run(read, "configs/arena.yaml"), actor.run(load, "model")])
    """
    seen = run(started, source, "code é/main.py", cwd=started.project / folder)
    assert seen == ["taille: très grande", "beside the script"]


def test_distributed_files_take_globs_and_whole_folders_and_are_read_at_connect(started):
    shipped = ["a.ini", "assets/.hidden", "assets/deep/x.bin", "b.ini", "maps/x/y.map", "odd[1].t"]
    for name in [*shipped, "c.txt", "late.txt"]:
        started.write(f"app/{name}", "")
    (started.project / "app/assets/empty").mkdir()
    started.write("app/.gitignore", "assets/\n*.ini\n")
    started.write("app/tool.sh", "#!/bin/sh\necho ran").chmod(0o755)
    started.write("above.txt", "above")
    source = """
        from pathlib import Path
        files = ["*.ini", Path("assets"), "maps/**/*.map", "odd[1].t", "./tool.sh", "../above.txt"]
        xrl.connect(distributed_files=files)
        xrl.connect(distributed_files="late.txt")
        for name in os.listdir():
            (shutil.rmtree if os.path.isdir(name) else os.remove)(name)
        os.remove("../above.txt")
        report(Probe().run(lambda: [
            listing(), os.path.isdir("assets/empty"), subprocess.getoutput("./tool.sh"),
            read("../above.txt"),
        ]))
    """
    files, *rest = run(started, source, "app/main.py", cwd=started.project / "app")
    assert files == sorted([*shipped, "late.txt", "main.py", "tool.sh"])
    assert rest == [True, "ran", "above"]


def test_package_that_the_worker_lacks_is_named_with_the_host(started):
    started.write("env/site-packages/rare_sim.py", "class World: pass")
    source = """
        import rare_sim
        actor, messages = Probe(), []
        for argument in (rare_sim.World(), "rare_sim"):
            try:
                actor.run(load, argument)
            except xrl.RemoteError as error:
                messages.append(str(error))
        report(messages)
    """
    unpickled, imported = run(started, source, env={"PYTHONPATH": "env/site-packages"})
    assert f"Install 'rare_sim' on {os.uname().nodename}" in unpickled
    assert "rare_sim" in imported and os.uname().nodename in imported


def test_other_python_version_is_named_with_the_host(started):
    source = """
        from xrl.remote import settings
        real, settings.python_version = settings.python_version(), lambda: "3.99"
        try:
            Probe()
        except xrl.ResourceError as error:
            report([real, str(error)])
    """
    real, message = run(started, source)
    assert "under Python 3.99" in message
    assert f"{os.uname().nodename} has 8 CPUs and runs Python {real}" in message


def test_creating_an_actor_while_a_job_imports_names_the_line(started):
    started.write("eager.py", "import xrl\n@xrl.remote_class\nclass A: pass\nVALUE = A()\n")
    source = """
        actor = Probe()
        try:
            actor.run(load, "eager")
        except xrl.RemoteError as error:
            report([str(error), actor.run(int, "1")])
    """
    message, alive = run(started, source)
    assert "eager.py, line 4, creates" in message and alive == 1


def test_private_cluster_reads_and_writes_the_working_directory(box):
    box.write("in.txt", "undeclared")
    source = """
        report(Probe().run(lambda: shutil.copy("in.txt", "out.txt")))
    """
    assert (box.project / run(box, source)).read_text() == "undeclared"
