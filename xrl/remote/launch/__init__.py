"""Borrows workers from a scheduler. The public names are in `xrl.launch`.

`cluster.py` is the client's side. `supervisor.py` is a process of its own, in which `pool.py` keeps
the right number of workers by way of a back end; `backend.py` says what one must do.
"""
