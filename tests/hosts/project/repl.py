"""The far end of a `Console`."""

import ast
import json
import os
import sys
import time
import traceback

import actors

import xrl


def outcome(action):
    """What a future or a function comes to: a value or an error, and when that was seen."""
    try:
        value, error = action.get(timeout=25) if hasattr(action, "get") else action(), None
    except Exception as raised:
        value, error = None, f"{type(raised).__name__}: {raised}"
    return {"value": value, "error": error, "at": time.monotonic()}


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # actors' output goes to the log
    scope = {**vars(actors), "__name__": "__main__", "outcome": outcome, "xrl": xrl}
    for line in sys.stdin:
        try:
            tree = ast.parse(json.loads(line))
            last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, "<console>", "exec"), scope)
            answer = last and eval(compile(ast.Expression(last), "<console>", "eval"), scope), None
        except Exception:
            answer = None, traceback.format_exc()
        print(json.dumps(answer, default=repr), file=answers, flush=True)


if __name__ == "__main__":
    main()
