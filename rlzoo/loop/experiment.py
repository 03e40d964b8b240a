"""What a run is: the settings that gin knows as `train`."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from rlzoo import devices, masks, registry, runtime
from rlzoo.algorithm import Algorithm
from rlzoo.compiled import CompiledEnv
from rlzoo.component import Component, setting
from rlzoo.environments.families import is_family
from rlzoo.environments.making import joined, spaces_of, warn_of_unsaved_statistics
from rlzoo.environments.masking import MaskedEnv, Masking, find_masks
from rlzoo.environments.recipes import Recipe
from rlzoo.errors import UsageError
from rlzoo.evaluation import MOST_EPISODES
from rlzoo.loop.inheriting import without_uniform_actions
from rlzoo.loop.training import Trainer
from rlzoo.samplers.sampler import World
from rlzoo.spaces import Spaces

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Experiment(Component):
    """An algorithm, an environment, and how long and how closely to watch them."""

    algorithm: Algorithm | None = setting(None, "A name from `rlzoo list`, such as 'ppo'.")
    env: str | Callable[..., Any] | None = setting(
        None, "A Gymnasium id, 'module:Id-v0', 'module:callable', or a @callable."
    )
    env_kwargs: Mapping[str, Any] = setting({}, "Arguments for the environment.")
    wrappers: tuple[Callable[..., Any], ...] = setting((), "Applied in order, innermost first.")
    seed: int = setting(0, "Fixes every random number of the run.", at_least=0)
    initial_weights: str | None = setting(
        None, "The folder of a run whose last networks and normalisers this one starts from."
    )
    total_steps: int | None = setting(
        None,
        "Environment steps to train for. None is the algorithm's usual number.",
        at_least=1,
        at_most=10**15,
    )
    eval_every: int | None = setting(
        None, "Steps between evaluations. None is a tenth of the total, and 0 is never.", at_least=0
    )
    eval_episodes: int = setting(
        10, "Episodes in each, or tasks.", at_least=1, at_most=MOST_EPISODES
    )
    eval_max_steps: int = setting(30_000, "Cuts off an evaluation episode.", at_least=1)
    log_every: int | None = setting(
        None, "Steps between rows of metrics. None is a hundredth of the total.", at_least=1
    )
    log_info: tuple[str, ...] = setting((), "Keys of each step's `info` whose mean is logged.")
    callbacks: tuple[Callable[..., Any], ...] = setting((), "Called with an `Event` at each row.")
    checkpoint_seconds: float = setting(300.0, "Time between checkpoints.", at_least=0)
    compile: bool = setting(True, "False runs everything as plain Python, for a debugger.")
    threads: int = setting(1, "TensorFlow's threads.", at_least=1, at_most=1024)
    device: str | None = setting(
        None, "Such as 'CPU' or 'GPU:1'. None is the first GPU that TensorFlow sees, or the CPU."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.total_steps is None and self.algorithm is not None:
            object.__setattr__(self, "total_steps", self.algorithm.usual_steps)

    @classmethod
    def gin_name(cls) -> str:
        return "train"

    @contextlib.contextmanager
    def hardware(self, *, or_any: bool = False) -> Iterator[None]:
        """Its threads and its device. With `or_any`, a machine that lacks that uses its own."""
        runtime.use_threads(self.threads)
        with tf.device((devices.find if or_any else devices.require)(self.device)):
            yield

    def make_trainer(self) -> Trainer:
        """A trainer that has checked and compiled everything, and is yet to be started."""
        if self.algorithm is None or self.total_steps is None:
            raise UsageError("No algorithm is given. Pass --algorithm, or bind train.algorithm.")
        with self.world() as world:
            warn_of_unsaved_statistics(world.example)
            algorithm = _fitted(self.algorithm, world.spaces)
            phases = algorithm.schedule()
            if self.initial_weights is not None:
                phases = without_uniform_actions(phases)
            try:
                trainer = Trainer(algorithm, world, self.total_steps, phases)
            except tf.errors.ResourceExhaustedError:
                raise UsageError(
                    f"The run's networks and buffers do not fit in the memory of "
                    f"{devices.current()}. Make them smaller, or set another train.device."
                ) from None
        if not trainer.collects and self.total_steps != self.algorithm.usual_steps:
            name = self.algorithm.gin_name()
            _log.warning(f"{name} takes no steps in training, so total_steps has no effect.")
        return trainer

    @contextlib.contextmanager
    def world(self) -> Iterator[World]:
        if self.env is None:
            raise UsageError("No environment is given. Pass --env, or bind train.env.")
        recipe = Recipe(self.env, self.env_kwargs, self.wrappers)
        with contextlib.closing(joined(recipe.make())) as env:
            masking = self._masking(env)
            example = MaskedEnv(env) if masking is Masking.CHECKED else env
            spaces = spaces_of(example)
            yield World(recipe, example, spaces, self.seed, self.compile, self.log_info, masking)

    def _masking(self, env: Any) -> Masking:
        algorithm, spaces = self.algorithm, spaces_of(env)
        is_able = bool(algorithm and algorithm.takes_masks)
        # A family may have no task yet, and then cannot be reset.
        has_masks = find_masks(env, may_reset=is_able or not is_family(env))
        if has_masks and algorithm and not is_able:
            name = algorithm.gin_name()
            _log.warning(f"The environment gives action masks, which {name} ignores.")
        if isinstance(env, CompiledEnv) or spaces.agents or not is_able:
            return Masking.UNCHECKED
        if has_masks:
            return Masking.CHECKED
        return Masking.ABSENT if masks.branches(spaces.action) else Masking.UNCHECKED


def _fitted(algorithm: Algorithm, spaces: Spaces) -> Algorithm:
    """`with_spaces`, whose refusal also names the algorithms that would work."""
    try:
        return algorithm.with_spaces(spaces)
    except UsageError as error:
        able = []
        for name, kind in registry.load_all().items():
            with contextlib.suppress(UsageError, TypeError, AttributeError):
                kind().with_spaces(spaces)
                able.append(name)
        is_setting = registry.name_of(type(algorithm)) in able
        hint = f" These algorithms take such spaces: {', '.join(able)}."
        hint = hint if able and not is_setting else ""
        raise UsageError(f"{error}{hint}") from None
