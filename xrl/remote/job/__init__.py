"""The job: a process that hosts one actor. Private."""
