"""Hosts unlike this one: another operating system, or a container's huge descriptor limit."""

import shutil
import subprocess

import pytest

from tests.support import need

#: For each platform: its name, the modules that it lacks, and the names that its modules lack.
LINUX_ONLY = (
    "select.epoll select.EPOLLIN select.EPOLLOUT os.eventfd os.memfd_create os.pidfd_open "
    "os.sched_getaffinity os.pipe2 signal.SIGRTMIN signal.SIGRTMAX socket.SO_PEERCRED "
    "socket.TCP_KEEPIDLE socket.TCP_USER_TIMEOUT socket.MSG_CMSG_CLOEXEC"
)
UNIX_ONLY = (
    "os.register_at_fork os.fork os.posix_spawn os.sysconf os.getuid os.uname os.setsid os.killpg "
    "select.poll signal.SIGKILL signal.SIGCHLD signal.SIGHUP signal.SIGALRM signal.SIGUSR1 "
    "signal.SIGUSR2 signal.SIGQUIT signal.pthread_sigmask socket.AF_UNIX socket.SCM_RIGHTS "
    "socket.CMSG_SPACE mmap.MAP_PRIVATE mmap.MAP_SHARED"
)
PLATFORMS = {
    "darwin": ("macOS", "", LINUX_ONLY),
    "win32": ("Windows", "fcntl resource pwd grp termios", f"{LINUX_ONLY} {UNIX_ONLY}"),
}


def pretend(platform, libraries):
    """A script's first lines. The `libraries` load first: there they would have other builds."""
    _, modules, names = PLATFORMS[platform]
    return f"""
        import importlib, sys
        import {libraries}
        for name in {names.split()}:
            module, _, attribute = name.partition(".")
            vars(importlib.import_module(module)).pop(attribute, None)
        sys.modules.update(dict.fromkeys({modules.split()}))
        sys.platform = {platform!r}
    """


def sentence(platform):
    name = PLATFORMS[platform][0]
    return (
        f"xrl needs Linux, and this is {name}: run it on a Linux host, in a container, or in WSL2."
    )


@pytest.mark.parametrize("platform", PLATFORMS)
def test_elsewhere_xrl_imports_and_each_first_use_says_that_it_needs_linux(box, platform):
    uses = [
        "xrl.remote_class(type('Actor', (), {}))",
        "xrl.connect()",
        "xrl.put(1)",
        "xrl.cluster_status()",
        "xrl.make_vec('CartPole-v1', 2)",
        "xrl.launch.slurm(1, 1)",
        "xrl.train.Trainer('ppo', 'CartPole-v1')",
        "from xrl.train import Trainer; Trainer('ppo', 'CartPole-v1')",
    ]
    source = f"""
        for use in {uses}:
            for name in [name for name in sys.modules if name.partition(".")[0] == "xrl"]:
                del sys.modules[name]
            import xrl
            for _ in range(2):  # as in a notebook, where a cell is run again
                try:
                    exec(use)
                except NotImplementedError as error:
                    print(error)
                else:
                    print(use, "raised nothing")
    """
    result = box.script(pretend(platform, "gymnasium, psutil, torch, zmq") + source)
    assert result.stdout.splitlines() == [sentence(platform)] * 2 * len(uses)


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("command", ["start --port 8010", "train ppo CartPole-v1 --steps 1"])
def test_elsewhere_the_command_says_only_that_it_needs_linux(box, platform, command):
    source = f"""
        import runpy
        sys.argv[1:] = {command.split()}
        runpy.run_module("xrl", run_name="__main__")
    """
    result = box.script(pretend(platform, "click, psutil, zmq") + source, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (1, "", sentence(platform) + "\n")


# Preloaded into each process, it reports a limit of 2**30 and a kernel without close_range, so
# that every build of Python has to loop. A process that tries too many numbers is ended.
HUGE_LIMIT = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LIMIT (1 << 30)
static int misses;

static long counted(long result) {
    if (result == -1 && errno == EBADF && ++misses > 1000) {
        creat(getenv("TRIED_TOO_MANY"), 0600);
        _exit(99);
    }
    return result;
}
int close(int fd) { return counted(syscall(SYS_close, fd)); }
int close_range(unsigned first, unsigned last, int flags) { errno = ENOSYS; return -1; }
void closefrom(int fd) { while (fd < LIMIT) close(fd++); }
int fcntl(int fd, int command, ...) {
    __builtin_va_list rest;
    __builtin_va_start(rest, command);
    long argument = __builtin_va_arg(rest, long);
    __builtin_va_end(rest);
    return counted(syscall(SYS_fcntl, fd, command, argument));
}
int fcntl64(int fd, int command, ...) __attribute__((alias("fcntl")));

int getrlimit64(__rlimit_resource_t resource, struct rlimit64 *limits) {
    int result = prlimit64(0, resource, NULL, limits);
    if (resource == RLIMIT_NOFILE) limits->rlim_cur = limits->rlim_max = LIMIT;
    return result;
}
int getrlimit(__rlimit_resource_t resource, struct rlimit *limits) {
    return getrlimit64(resource, (struct rlimit64 *)limits);
}
int getdtablesize(void) { return LIMIT; }
long sysconf(int name) {
    return name == _SC_OPEN_MAX ? LIMIT : ((long (*)(int))dlsym(RTLD_NEXT, "sysconf"))(name);
}
"""


@pytest.fixture
def tried_too_many(box):
    """Gives the sandbox that limit. The file appears if a process goes through the numbers."""
    need(shutil.which("cc"), "a C compiler")
    library, alarm = box.root / "huge_limit.so", box.root / "tried-too-many"
    source = box.write("huge_limit.c", HUGE_LIMIT)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    box.env.update(LD_PRELOAD=str(library), TRIED_TOO_MANY=str(alarm))
    # The alarm works.
    box.python("-c", "import os; os.closerange(3, 2**30)", check=False)
    alarm.unlink()
    return alarm


@pytest.mark.parametrize("cluster_kind", ["private", "started"])
def test_huge_descriptor_limit_costs_no_work_and_no_memory(box, tried_too_many, cluster_kind):
    if cluster_kind == "started":
        box.env["XRL_ADDRESS"] = box.start("--cpu-num", 2)
    source = """
        import os, resource, sys
        import xrl

        @xrl.remote_class
        class Actor:
            def limits(self):
                return resource.getrlimit(resource.RLIMIT_NOFILE)[0], os.sysconf("SC_OPEN_MAX")

        # With a variable of its own, an actor may need a new interpreter.
        actors = Actor(), xrl.options(Actor, env_vars={"PYTHONHASHSEED": "1"})()
        print(all(actor.limits() == (2**30, 2**30) for actor in actors), flush=True)
        sys.stdin.read()
    """
    script = box.popen(box.write("main.py", source))
    answer = script.stdout.readline()
    sizes = box.ask_processes(lambda process: process.memory_info().rss)
    _, errors = script.communicate()
    assert not tried_too_many.exists()
    assert (answer, script.returncode) == ("True\n", 0), errors
    assert max(sizes) < 2**30 // 8  # less than one bit for each number
