"""Children made by `multiprocessing` create actors on their parent's cluster."""

import pytest

from tests.cluster.probes import run

CHILD = """
    import multiprocessing

    def worker_of(actor):
        return actor.run(os.getppid)

    def in_child(method, function, *args):
        with multiprocessing.get_context(method).Pool(1) as pool:
            return pool.apply_async(function, args).get(30)
"""


def test_forked_and_spawned_children_share_the_private_cluster_and_its_names(each_box):
    source = """
    def child(handle):
        return [worker_of(actor) for actor in (Probe(), xrl.get_actor("mine"), handle)]

    if __name__ == "__main__":
        mine = xrl.options(Probe, name="mine")()
        seen = [in_child(method, child, mine) for method in ("fork", "spawn")]
        report([seen, worker_of(mine)])
    """
    seen, worker = run(each_box, CHILD + source)
    assert seen == [[worker] * 3] * 2


def test_connect_at_the_top_of_a_script_joins_the_parent_in_a_spawned_child(box):
    source = """
    xrl.connect()

    def child():
        return worker_of(Probe())

    if __name__ == "__main__":
        report([in_child("spawn", child), child()])
    """
    theirs, ours = run(box, CHILD + source)
    assert theirs == ours


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_ships_the_declared_files_after_a_deletion_and_a_change_of_folder(started, method):
    for name in ("first.txt", "second.txt", "deleted.txt", "sub/x"):
        started.write(name, name)
    source = f"""
    def child():
        return Probe().run(lambda: [read("../first.txt"), read("../second.txt")])

    if __name__ == "__main__":
        xrl.connect(os.environ.pop("XRL_ADDRESS"), ["fir*.txt", "deleted.txt"])
        xrl.connect(distributed_files=["second.txt"])
        os.remove("deleted.txt")
        os.chdir("sub")
        report(in_child({method!r}, child))
    """
    assert run(started, CHILD + source) == ["first.txt", "second.txt"]


def test_child_of_an_actor_creates_actors_on_the_same_cluster(started):
    module = """
        import multiprocessing, os, xrl

        @xrl.remote_class
        class Inner:
            def worker(self):
                return os.getppid()

        def child():
            return Inner().worker()

        def parent(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.apply_async(child).get(30)
    """
    started.write("family.py", module)
    source = """
        import family
        actor = Probe()
        report([actor.run(os.getppid), *(actor.run(family.parent, m) for m in ("fork", "spawn"))])
    """
    worker, *children = run(started, source)
    assert children == [worker, worker]


def test_children_of_a_fork_server_that_is_older_than_the_connection_join_it(box):
    source = """
    def child():
        return worker_of(Probe())

    if __name__ == "__main__":
        in_child("forkserver", int)
        seen = [[child(), in_child("forkserver", child)]]
        xrl.disconnect()
        report([*seen, [child(), in_child("forkserver", child)]])
    """
    (first, first_child), (second, second_child) = run(box, CHILD + source)
    assert first == first_child != second == second_child
