"""A new actor sees the program as it is now, on a private cluster and a started one alike."""

import os

import pytest

import xrl
from tests.cluster.probes import Probe, run, write

pytestmark = pytest.mark.slow


def test_reloaded_and_newly_written_modules_reach_new_actors_and_theirs(either):
    either.write("reward.py", "VALUE = 1")
    source = """
        import importlib, pathlib, reward
        def nested(name):
            return Probe().run(load, name)
        old = Probe()
        seen = [old.run(load, "reward")]
        pathlib.Path("reward.py").write_text("VALUE = 100")
        importlib.reload(reward)
        pathlib.Path("extras").mkdir()
        pathlib.Path("extras/bonus.py").write_text("VALUE = 7")
        new = Probe()
        report([*seen, old.run(load, "reward"), new.run(load, "reward"), new.run(nested, "reward"),
                new.run(load, "extras.bonus")])
    """
    assert run(either, source) == [1, 1, 100, 100, 7]


def test_shipped_module_is_the_one_that_the_program_imported(started):
    for name in ("edited_first", "edited_later"):
        started.write(f"{name}.py", "VALUE = 'old'")
    source = """
        import pathlib
        xrl.connect()
        pathlib.Path("edited_first.py").write_text("VALUE = 'newer'")
        import edited_first, edited_later
        pathlib.Path("edited_later.py").write_text("VALUE = 'newer'")
        os.utime("edited_later.py", (time.time() + 5,) * 2)
        actor = Probe()
        report([[m.VALUE, actor.run(load, m.__name__)] for m in (edited_first, edited_later)])
    """
    assert run(started, source) == [["newer", "newer"], ["old", "old"]]


def test_actors_start_in_their_creators_present_folder(either):
    either.write("level/map.txt", "maze")
    either.write("level/deeper/map.txt", "cave")
    source = """
        def nested():
            os.chdir("deeper")
            return Probe().run(read, "map.txt")
        xrl.connect(distributed_files=["level"])
        first = Probe()
        os.chdir("level")
        second = Probe()
        os.makedirs("outputs/today"), os.chdir("outputs/today")
        report([first.run(read, "level/map.txt"), second.run(read, "map.txt"), second.run(nested),
                Probe().run(read, "../../map.txt")])
    """
    assert run(either, source) == ["maze", "maze", "cave", "maze"]


LOADERS = {
    "by path": "by_path('task', 'app/tasks/maze.py')",
    "by path, with a dotted name": "by_path('no_such.package.task', 'elsewhere/maze.py')",
    "from a folder that left the path": "from_folder('elsewhere', 'maze', sys.path.pop)",
    "now hidden": "from_folder('elsewhere', 'maze', lambda _: sys.path.insert(0, 'decoy'))",
    "by exec": "by_exec('task', read('elsewhere/maze.py'))",
}


@pytest.mark.parametrize("loader", LOADERS.values(), ids=LOADERS)
def test_module_that_its_name_would_not_find_still_reaches_actors(either, loader):
    for place in ("app/tasks", "elsewhere"):
        either.write(f"{place}/maze.py", "class Maze:\n    size = 3")
    either.write("decoy/maze.py", "class Maze:\n    size = 0")
    source = f"""
        import importlib.util, types
        def by_path(name, path):
            spec = importlib.util.spec_from_file_location(name, path)
            sys.modules[name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
        def from_folder(folder, name, afterwards):
            sys.path.insert(0, folder)
            module = importlib.import_module(name)
            afterwards(0)
            return module
        def by_exec(name, code):
            sys.modules[name] = module = types.ModuleType(name)
            exec(code, vars(module))
            return module
        def size(maze):
            return maze.size
        Probe()
        maze, actor = {loader}.Maze(), Probe()
        report([actor.run(size, maze), actor.run(lambda maze: Probe().run(size, maze), maze)])
    """
    assert run(either, source, "app/main.py") == [3, 3]


def test_gymnasium_ids_reach_actors_and_load_their_simulator_only_when_used(either):
    either.write(
        "sims.py",
        """
        import gymnasium as gym
        from gymnasium.envs.classic_control import CartPoleEnv
        class Pole(CartPoleEnv): pass
        gym.register("Pole-v0", Pole, max_episode_steps=5)
        gym.register("Other-v0", Pole, max_episode_steps=6)
        """,
    )
    source = """
        import gymnasium as gym, ale_py, sims
        class Mine(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(2)
        def limit(name):
            return gym.make(name).spec.max_episode_steps
        def register_here():
            gym.register("Mine-v0", Mine, max_episode_steps=11)
            return limit("Mine-v0")
        Probe()
        gym.register("Mine-v0", "__main__:Mine", max_episode_steps=7)
        gym.register("Pole-v0", sims.Pole, max_episode_steps=8)
        gym.spec("CartPole-v1").max_episode_steps = 9
        actor = Probe()
        report([
            actor.run(lambda: sorted({"sims", "ale_py"} & sys.modules.keys())),
            [actor.run(limit, name) for name in ("Mine-v0", "Other-v0", "Pole-v0", "CartPole-v1")],
            actor.run(lambda: Probe().run(limit, "Pole-v0")),
            actor.run(lambda: int(gym.make("ALE/Pong-v5").action_space.n)),
            actor.run(register_here),
        ])
    """
    result = either.python(write(either, source))
    assert result.stdout.splitlines()[-1] == "[[], [7, 6, 8, 9], 8, 6, 11]"
    assert not [line for line in result.stderr.splitlines() if "(Probe" in line and "Overr" in line]


def test_private_clusters_actors_get_the_present_environment(box):
    source = """
        def variables():
            return [os.environ.get(n) for n in ("LATE", "GONE", "OWN", "OMP_NUM_THREADS")]
        Probe()
        os.environ.update(LATE="egl", OWN="program's", OMP_NUM_THREADS="8")
        del os.environ["GONE"]
        own = xrl.options(Probe, env_vars={"OWN": "actor's"})()
        nested = own.run(lambda: Probe().run(variables))
        report([Probe().run(variables), own.run(variables), nested])
    """
    plain = ["egl", None, "program's", "1"]
    assert run(box, source, env={"GONE": "1"}) == [plain, ["egl", None, "actor's", "1"], plain]


def test_started_clusters_actors_do_not_get_the_clients_environment(started):
    assert run(started, "report(Probe().run(os.getenv, 'SECRET'))", env={"SECRET": "1"}) is None


def test_actors_show_the_log_records_that_the_program_would(either):
    source = """
        import logging
        def speak(tag):
            for name in ("game", "game.physics", "noisy"):
                for level in ("debug", "info", "warning"):
                    getattr(logging.getLogger(name), level)(f"<{tag} {name} {level}>")
        def configure_here():
            logging.basicConfig(filename="own.log")
            logging.getLogger("game").info("mine")
            return read("own.log")
        Probe().run(speak, "before")
        logging.basicConfig(level=logging.INFO)
        logging.getLogger("game.physics").setLevel(logging.DEBUG)
        logging.getLogger("noisy").setLevel(logging.ERROR)
        actor = Probe()
        speak("program"), actor.run(speak, "actor"), actor.run(lambda: Probe().run(speak, "nested"))
        assert "mine" in actor.run(configure_here)
    """
    lines = either.python(write(either, source)).stderr.splitlines()

    def shown(tag):
        return [line.partition(f"<{tag} ")[2] for line in lines if f"<{tag} " in line]

    assert shown("before") == ["game warning>", "game.physics warning>", "noisy warning>"]
    assert len(shown("program")) == 5
    assert shown("actor") == shown("nested") == shown("program")


def test_setup_and_env_vars_reach_every_actor_of_the_program(either):
    either.write(
        "sim.py",
        """
        import os, xrl
        from absl import flags
        from omegaconf import OmegaConf

        #: As the module is imported, which is before its class can be loaded.
        SEEN = flags.FLAGS.is_parsed(), os.environ.get("BACKEND")

        @xrl.remote_class(max_restarts=1)
        class Sim:
            def look(self):
                with open("/proc/self/environ") as file:
                    from_the_start = "BACKEND=" in file.read()
                double = OmegaConf.create({"x": "${double:4}"}).x
                return [*SEEN, from_the_start, flags.FLAGS.gravity, double]
            def nested(self):
                return Sim().look()
            def crash(self):
                os._exit(1)
        """,
    )
    source = """
        import contextlib, multiprocessing, sim
        def setup():
            from absl import flags
            from omegaconf import OmegaConf
            flags.DEFINE_float("gravity", 9.8, "")
            flags.FLAGS(sys.argv)
            OmegaConf.register_new_resolver("double", lambda x: 2 * x)
        def child():
            return sim.Sim().look()
        if __name__ == "__main__":
            sys.argv += ["--gravity=1.6"]
            xrl.connect(setup=setup, env_vars={"BACKEND": "egl"})
            actor = sim.Sim()
            seen = [actor.look(), actor.nested()]
            with contextlib.suppress(xrl.ActorDiedError):
                actor.crash()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seen += [actor.look(), pool.apply(child)]
            report([seen, xrl.options(sim.Sim, env_vars={"BACKEND": "own"})().look()[1]])
    """
    assert run(either, source) == [[[True, "egl", True, 1.6, 8]] * 4, "own"]


def test_setup_that_fails_fails_the_constructor_with_its_own_error(box):
    def setup():
        raise KeyError("no licence")

    xrl.connect(setup=setup)
    with pytest.raises(KeyError, match=r"(?s)no licence.*in setup"):
        Probe()
    xrl.connect(setup=lambda: None)
    assert Probe().eval("1") == 1


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"setup": "prepare"}, TypeError, "setup must be a function"),
        ({"env_vars": {"A": 1}}, ValueError, "of strings"),
        ({"modules": [3]}, TypeError, "packages or their names"),
        ({"modules": ["no_such_package"]}, ValueError, "not a package that is installed"),
        ({"modules": ["numpy"]}, ValueError, "compiled parts.*Install it on every host"),
    ],
)
def test_bad_arguments_of_connect_are_refused_and_leave_nothing(box, arguments, error, words):
    with pytest.raises(error, match=words):
        xrl.connect(**arguments)
    assert "XRL_PARENT" not in os.environ


def test_scripts_classes_and_functions_can_be_pickled_by_name_in_an_actor(either):
    source = """
        import enum, functools, pickle
        def logged(function):
            @functools.wraps(function)
            def wrapper():
                return function()
            return wrapper
        @logged
        def main():
            return "the script's"
        class Mode(enum.Enum):
            FAST = 1
        class Net:
            class Layer:
                pass
        @xrl.remote_class
        class Learner:
            def save(self, extra):
                data = pickle.dumps([Net(), Net.Layer(), Mode.FAST, main, extra, self])
                assert type(pickle.loads(data)[0]) is Net
                return data
        learner = Learner()
        class Late:
            pass
        net, layer, mode, function, late, copy = pickle.loads(learner.save(Late()))
        report([type(net) is Net, type(layer) is Net.Layer, mode is Mode.FAST, function is main,
                type(late) is Late, isinstance(copy, Learner)])
    """
    assert run(either, source) == [True] * 6


def test_traceback_shows_the_lines_that_ran_whatever_is_on_the_disk(either):
    source = """
        import traceback
        def fail():
            return 1 / 0  # the real line
        def print_it():
            try:
                fail()
            except ZeroDivisionError:
                return traceback.format_exc()
        xrl.connect()
        with open(__file__, "w") as file:
            file.write("an old checkout\\n" * 100)
        actor = Probe()
        try:
            actor.run(fail)
        except ZeroDivisionError as error:
            report([error.remote_traceback, actor.run(print_it)])
    """
    for text in run(either, source):
        assert "# the real line" in text and "old checkout" not in text


def test_numba_and_opencv_follow_n_cpu_unless_the_user_has_chosen(box):
    source = """
        def threads():
            import cv2, numba, torch
            return numba.get_num_threads(), cv2.getNumThreads(), torch.get_num_threads()
        choices = [{}, {"n_cpu": 2}, {"env_vars": {"OMP_NUM_THREADS": "2"}},
                   {"env_vars": {"NUMBA_NUM_THREADS": "2"}}]
        futures = [xrl.options(Probe, **choice)().run.future(threads) for choice in choices]
        xrl.connect(env_vars={"OMP_NUM_THREADS": "1"})
        report(xrl.get([*futures, xrl.options(Probe, n_cpu=2)().run.future(threads)]))
    """
    two = min(2, len(os.sched_getaffinity(0)))  # torch's MKL takes no more than there are cores
    assert run(box, source) == [[1, 1, 1], [2, 2, two], [2, 2, two], [2, 1, 1], [1, 1, 1]]
