"""Makes a new actor's process look like the program that creates it. Private.

The client takes a `ProgramState` each time that it creates actors (`capture`), and sends it with
the constructor's call. The job applies it before it loads the class (`apply`). That is the same
on every cluster; one with other hosts also gets a snapshot of the project's files.
"""
