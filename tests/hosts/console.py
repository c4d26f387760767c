"""A client program on a lab's host, which runs whatever source it is sent."""

import json
import select
import sys
import textwrap
from pathlib import Path

_PROJECT = Path(__file__).with_name("project")


class Console:
    def __init__(self, host, address, **options):
        self.host = host
        for path in _PROJECT.glob("[a-z]*.py"):
            host.write(f"project/{path.name}", path.read_text())
        with (host.disk / "console.log").open("w") as log:
            self._process = host.popen(sys.executable, "repl.py", stderr=log)
        self.pid = self(f"xrl.connect({address!r}, **{options!r}); os.getpid()")

    def __call__(self, source, timeout=40):
        """Run `source`, and return the value of its last line."""
        self.send(source)
        return self.receive(timeout)

    def send(self, source):
        print(json.dumps(textwrap.dedent(source)), file=self._process.stdin, flush=True)

    def receive(self, timeout=40):
        answered = select.select([self._process.stdout], [], [], timeout)[0]
        line = answered and self._process.stdout.readline()
        assert line, f"the client gave no answer:\n{self.output()}"
        value, error = json.loads(line)
        assert error is None, f"{error}\n{self.output()}"
        return value

    def output(self):
        return self.host.read("console.log")

    def close(self):
        if not self._process.stdin.closed:
            self._process.communicate(timeout=20)
