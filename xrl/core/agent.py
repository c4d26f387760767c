"""The base of the object that a training loop calls, to act and to learn."""

from typing import Any

from torch import nn

from xrl.core import files
from xrl.core import state as states
from xrl.core.algorithm import Algorithm, is_training_state


class Agent:
    """Owns an `Algorithm`, as `alg`, and is what a training loop calls.

    Subclass it to turn observations into actions, and experience into `alg.learn` calls.
    """

    training = True

    def __init__(self, algorithm: Algorithm) -> None:
        if not isinstance(algorithm, Algorithm):
            raise TypeError(f"Agent takes an instance of xrl.Algorithm, not {algorithm!r}.")
        self.alg: Any = algorithm

    def get_weights(self) -> Any:
        """The model's weights, as numpy arrays by name."""
        return self.alg.get_weights()

    def set_weights(self, weights: Any) -> None:
        """Set the model's weights."""
        self.alg.set_weights(weights)

    def learn(self, *args: Any, **kwargs: Any) -> Any:
        """Update the model from experience."""
        raise NotImplementedError(f"{type(self).__name__} does not define learn().")

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Act without exploring."""
        raise NotImplementedError(f"{type(self).__name__} does not define predict().")

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        """Act with exploration."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample().")

    def train(self) -> None:
        """Put the algorithm's networks in training mode."""
        self._set_training(True)

    def eval(self) -> None:
        """Put them in evaluation mode, which turns off dropout and noisy layers."""
        self._set_training(False)

    def save(self, save_path: files.StrPath, model: Any = None) -> None:
        """Write a model's state dict, atomically. `model=agent.alg` saves all of training."""
        files.write(save_path, self._model_or_default(model).state_dict())

    def restore(
        self, save_path: files.StrPath, model: Any = None, map_location: Any = None
    ) -> None:
        """Load what `save` wrote. A damaged or unfitting file raises and changes nothing.

        `model` is as for `save`, and `map_location` as for `torch.load`.
        """
        target = self._model_or_default(model)
        state = files.read(save_path, map_location)
        try:
            if isinstance(target, nn.Module) and is_training_state(state):
                raise ValueError("it holds a whole algorithm. Use restore(path, agent.alg).")
            if problem := states.mismatch(target, state):
                raise ValueError(f"it does not fit this {type(target).__name__}: {problem}.")
            with states.all_or_nothing(target):
                target.load_state_dict(state)
        except (ValueError, RuntimeError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"Cannot restore {save_path}: {error}") from error

    def _model_or_default(self, model: Any) -> Any:
        target = getattr(self.alg, "model", None) if model is None else model
        if target is None:
            raise ValueError(f"{type(self.alg).__name__} has no .model, so pass model=.")
        return target

    def _set_training(self, training: bool) -> None:
        #: Whether the agent is in training mode. `train` and `eval` set it.
        self.training = training
        for part in vars(self.alg).values():
            if isinstance(part, nn.Module):
                part.train(training)
