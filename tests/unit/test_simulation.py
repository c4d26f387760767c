"""The master under seeded faults. `simulation/invariants.py` says what is checked."""

from tests.unit.simulation.scenario import gentle, harsh, moving, sweep


def test_no_actor_is_lost_stuck_or_doubled_whatever_fails():
    sweep(harsh, range(300))


def test_short_breaks_and_master_restarts_cost_no_actor_or_name():
    sweep(gentle, range(150))


def test_move_waits_for_every_borrower_and_no_longer():
    sweep(moving, range(100))
