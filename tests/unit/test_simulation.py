"""The master under seeded faults. `simulation/invariants.py` says what is checked."""

from tests.unit.simulation import detached
from tests.unit.simulation.scenario import gentle, harsh, moving, run_seeds


def test_no_actor_is_lost_stuck_or_doubled_whatever_fails():
    run_seeds(harsh, range(300))


def test_short_breaks_and_master_restarts_cost_no_actor_or_name():
    run_seeds(gentle, range(150))


def test_move_waits_for_every_borrower_and_no_longer():
    run_seeds(moving, range(100))


def test_detached_actor_ends_up_with_one_owner_or_dead_whatever_fails():
    run_seeds(detached.harsh, range(25))


def test_no_single_fault_costs_a_detached_actor_its_life():
    run_seeds(detached.gentle, range(10))
