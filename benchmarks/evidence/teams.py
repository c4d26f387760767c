"""Teams with centralised critics, and a controller that trains against a rival."""

from benchmarks.evidence import Claim

SPEAKER_LISTENER = "mpe2.simple_speaker_listener.simple_speaker_listener:parallel_env"


def team(algo, steps=60_000):
    """Its score is over 200 episodes, since one episode's depends much on where it starts."""

    def score(seed):
        from xrl.train import Trainer

        config = {"seed": seed, "eval_every": None, "compile": False}
        with Trainer(algo, SPEAKER_LISTENER, config) as trainer:
            if steps:
                trainer.fit(steps)
            # An untrained team does better at random than by its likeliest actions.
            return trainer.evaluate(200, explore=not steps)["episode_reward_mean"]

    return score


def pilot(has_rival, has_dead_rotor):
    def score(seed):
        from examples import rival

        policy = rival.train_with_rival(seed) if has_rival else rival.train_alone(seed)
        return rival.worst_score(policy) if has_dead_rotor else rival.score(policy)

    return score


CLAIMS = [
    Claim(
        "teams",
        "`simple_speaker_listener`: an agent's return, after 60,000 steps",
        {"mappo": team("mappo"), "maddpg": team("maddpg"), "untrained": team("mappo", 0)},
        "Each loses less than half as much as the untrained team",
        lambda mappo, maddpg, untrained: min(mappo, maddpg) > untrained / 2,
    ),
    Claim(
        "rival",
        "Hovering on three rotors: the return of at most 40, whole and with the worst rotor dead",
        {
            "against dqn": pilot(True, False),
            "against dqn, dead": pilot(True, True),
            "ddpg": pilot(False, False),
            "ddpg, dead": pilot(False, True),
        },
        "With a dead rotor, a higher return than `ddpg`'s, and 15 points more of its whole one",
        lambda whole, dead, plain, plain_dead: (
            dead > plain_dead and dead / whole > plain_dead / plain + 0.15
        ),
    ),
]
