"""Stable-Baselines3's and CleanRL's names for settings. docs/migrating.md has the same table."""

#: Their names, this trainer's name, and how its meaning differs.
ROWS = [
    ("learning_rate", "lr", ""),
    ("anneal_lr", "lr", "give a schedule, such as [[0, 3e-4], [1e6, 0]]"),
    ("n_envs", "num_envs", ""),
    ("n_steps num_steps train_freq train_frequency", "rollout_length", "steps of each env"),
    ("num_minibatches", "batch_size", "the samples in one minibatch"),
    ("n_epochs update_epochs", "epochs", ""),
    ("clip_range clip_coef", "clip", ""),
    ("ent_coef", "entropy_coeff", ""),
    ("ent_coef", "alpha", "in sac"),
    ("autotune", "learn_alpha", ""),
    ("vf_coef", "vf_coeff", "it weighs half the squared error, as in CleanRL"),
    ("buffer_size", "memory_size", ""),
    ("gradient_steps", "updates_per_step", "gradient steps for each env step"),
    ("target_update_interval target_network_frequency", "target_update_every", ""),
    (
        "exploration_fraction exploration_initial_eps exploration_final_eps start_e end_e",
        "epsilon",
        "give a schedule, such as [[0, 1], [1e4, 0.05]]",
    ),
    ("exploration_noise", "action_noise", ""),
    ("target_policy_noise policy_noise", "target_noise", ""),
    ("noise_clip", "target_noise_clip", ""),
    ("policy_frequency", "policy_delay", ""),
    ("policy_kwargs net_arch", "model_config.hidden", "the widths of the layers"),
    ("activation_fn", "model_config.activation", ""),
    ("normalize norm_obs", "normalize_obs", ""),
    ("norm_reward", "normalize_reward", ""),
    ("env_wrapper", "wrappers", ""),
    ("env_kwargs", "env_config", ""),
    ("eval_freq", "eval_every", ""),
    ("n_eval_episodes", "eval_episodes", ""),
    ("cuda", "device", ""),
]
OTHER_NAMES: dict[str, list[tuple[str, str]]] = {}
for _theirs, _ours, _note in ROWS:
    for _name in _theirs.split():
        OTHER_NAMES.setdefault(_name, []).append((_ours, _note))
