"""What a run is: the settings that gin knows as `train`."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NoReturn

import tensorflow as tf

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.buffers import FromDemonstrations
from rlzoo.buffers.datasets.reader import locate, stated_spaces
from rlzoo.compiled import CompiledEnv
from rlzoo.core import devices, registry, runtime
from rlzoo.core.component import Component, SettingError, setting
from rlzoo.core.errors import UsageError
from rlzoo.core.generators import seeded_globals
from rlzoo.core.metrics import Metric
from rlzoo.environments import families
from rlzoo.environments.action_masks import MaskedEnv, Masking, find_masks
from rlzoo.environments.factory import construction_seed, joined, spaces_of
from rlzoo.environments.global_state import with_state
from rlzoo.environments.habits import with_sorted_keys
from rlzoo.environments.in_turn import takes_turns
from rlzoo.environments.keyed import is_keyed_by_agent
from rlzoo.environments.loans import Loan
from rlzoo.environments.recipes import Recipe
from rlzoo.environments.team_masks import MaskedTeam, team_with_masks
from rlzoo.environments.trials import require_observed_spec, shows_agents
from rlzoo.samplers.evaluation import MOST_EPISODES
from rlzoo.samplers.sampler import World
from rlzoo.spaces import Spaces, masks
from rlzoo.spaces.teams import MOST_GROUPS, Padding, require_sides
from rlzoo.training.curriculum import Curriculum
from rlzoo.training.initial_weights import without_uniform_actions
from rlzoo.training.protocols import TaskSampler
from rlzoo.training.trainer import Trainer

_NO_ENVIRONMENT = "no environment is given. Pass --env, or bind train.env."

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Experiment(Component):
    """An algorithm, an environment, and how long and how closely to watch them."""

    algorithm: Algorithm | None = setting(None, "A name from `rlzoo list`, such as 'ppo'.")
    env: str | Callable[..., Any] | None = setting(
        None, "A Gymnasium id, 'module:Id-v0', 'module:callable', 'file.py:Name', or a @callable."
    )
    env_kwargs: Mapping[str, Any] = setting({}, "Arguments for the environment.")
    wrappers: tuple[Callable[..., Any], ...] = setting(
        (), "Wrappers of the environment, innermost first."
    )
    dataset: str | None = setting(
        None, "A Minari dataset's folder or id: for offline RL, or to fill the replay buffer first."
    )
    seed: int = setting(0, "Fixes every random number of the run.", at_least=0)
    initial_weights: str | None = setting(
        None,
        "The folder of a run whose networks and normalisers this one starts from, to fine-tune.",
    )
    initial_checkpoint: Literal["last", "best"] = setting(
        "last", "The checkpoint of `initial_weights` to start from."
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
        10, "Episodes in each evaluation, or tasks.", at_least=1, at_most=MOST_EPISODES
    )
    eval_max_steps: int = setting(
        30_000, "Steps after which an evaluation episode is cut off.", at_least=1
    )
    eval_opponent: Literal["auto", "random", "self"] = setting(
        "auto", "Whom a team is scored against. 'auto' is a random player in a competitive game."
    )
    log_every: int | None = setting(
        None, "Steps between rows of metrics. None is a hundredth of the total.", at_least=1
    )
    log_info: tuple[str, ...] = setting((), "Keys of `info` to log, in training and evaluation.")
    metric: str = setting(
        "return", "Chooses the best checkpoint: 'return', 'length', or a key of `info`."
    )
    minimize: bool = setting(False, "Whether a lower value of the metric is better.")
    stop_at: float | None = setting(
        None, "Early stopping: the run is finished once an evaluation's metric reaches this."
    )
    curriculum: Curriculum | None = setting(
        None, "@Curriculum() takes the environments through levels."
    )
    track: Literal["mlflow", "wandb", "none"] | None = setting(
        None, "An experiment tracker to send to. 'none' ends that on a resume."
    )
    callbacks: tuple[Callable[..., Any], ...] = setting(
        (), "Functions that are called with an event at each row of metrics."
    )
    checkpoint_seconds: float = setting(300.0, "Seconds between checkpoints.", at_least=0)
    compile: bool = setting(True, "False runs everything as plain Python, for a debugger.")
    threads: int = setting(
        1, "TensorFlow's threads within one operation.", at_least=1, at_most=1024
    )
    device: str | None = setting(
        None, "Such as 'CPU' or 'GPU:1'. None is the first GPU that TensorFlow sees, or the CPU."
    )
    tf32: bool = setting(False, "Let a GPU multiply in TensorFloat-32, with 10 bits of mantissa.")
    use_masks: bool = setting(
        True, "False leaves the environment's action masks unused, and takes forbidden actions."
    )
    sort_action_keys: bool = setting(
        False, "Take one agent's Dict action, and so its flat mask, in the order of sorted keys."
    )
    pad_observations: Padding = setting(
        "auto",
        f"Pad agents' observations to one length. 'auto' does so above {MOST_GROUPS} kinds.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.total_steps is None and self.algorithm is not None:
            object.__setattr__(self, "total_steps", self.algorithm.usual_steps)
        if self.dataset is not None:
            # As a full path it is found again by a resume from any folder.
            object.__setattr__(self, "dataset", str(locate(self.dataset)))
        if self.track == "none":
            object.__setattr__(self, "track", None)
        if self.stop_at is not None and self.eval_every == 0:
            message = "train.stop_at goes by evaluations, and train.eval_every = 0 has none."
            raise SettingError(message, "stop_at")
        if self.initial_checkpoint != "last" and self.initial_weights is None:
            message = "train.initial_checkpoint has no effect without train.initial_weights."
            raise SettingError(message, "initial_checkpoint")

    @property
    def score(self) -> Metric:
        return Metric(self.metric, self.minimize)

    @property
    def info_keys(self) -> tuple[str, ...]:
        """Those of `log_info`, and those that its metrics need."""
        needed = self.curriculum.score.info_keys if self.curriculum else ()
        return tuple(dict.fromkeys([*self.log_info, *self.score.info_keys, *needed]))

    @classmethod
    def gin_name(cls) -> str:
        return "train"

    @contextlib.contextmanager
    def hardware(self, *, or_any: bool = False) -> Iterator[None]:
        """Its threads and its device. With `or_any`, a machine that lacks that uses its own."""
        runtime.use_threads(self.threads)
        device = (devices.find if or_any else devices.require)(self.device)
        with tf.device(device), devices.precision(tf32=self.tf32):
            yield

    def make_trainer(self) -> Trainer:
        """A trainer that has checked and compiled everything, and is yet to be started."""
        if self.algorithm is None or self.total_steps is None:
            raise UsageError("No algorithm is given. Pass --algorithm, or bind train.algorithm.")
        if isinstance(self.env, Loan) and self.eval_every != 0:
            self.env.require_no_other("Evaluation needs another, unless eval_every is 0")
        algorithm, dataset = self._with_dataset(self.algorithm)
        with self.training_world() as world:
            algorithm = _fitted(algorithm, world.example, world.spaces)
            if self.eval_opponent == "random":
                require_sides(world.spaces, "train.eval_opponent")
            phases = algorithm.schedule()
            if self.initial_weights is not None:
                phases = without_uniform_actions(phases)
            try:
                trainer = Trainer(algorithm, world, self.total_steps, phases, dataset)
            except tf.errors.ResourceExhaustedError:
                raise UsageError(
                    f"The run's networks and buffers do not fit in the memory of "
                    f"{devices.current()}. Make them smaller, or set another train.device."
                ) from None
        if not trainer.counts_steps and self.total_steps != self.algorithm.usual_steps:
            name = self.algorithm.gin_name()
            _log.warning(f"{name} takes no steps in training, so total_steps has no effect.")
        return trainer

    @property
    def evaluates(self) -> bool:
        """Whether there are evaluations during training."""
        return self.eval_every != 0 and self.env is not None

    def training_world(self) -> contextlib.AbstractContextManager[World]:
        """Without an environment, the spaces are the dataset's."""
        if self.env is not None or self.dataset is None:
            return self.world()
        assert self.algorithm
        spaces = stated_spaces(self.dataset, use_masks=self.use_masks)
        if self.sort_action_keys:
            spaces = dataclasses.replace(spaces, action=with_sorted_keys(spaces.action))
        fitted = _fitted(self._with_dataset(self.algorithm)[0], None, spaces)
        needs = {
            f"{fitted.gin_name()} takes steps": any(x.collects for x in fitted.schedule()),
            "train.eval_every and train.stop_at need evaluations": (
                self.eval_every or self.stop_at is not None
            ),
        }
        for need in filter(needs.get, needs):
            raise UsageError(f"{need}, and {_NO_ENVIRONMENT}")
        world = World(Recipe(_no_environment, {}, ()), None, spaces, self.seed, self.compile)
        return contextlib.nullcontext(world)

    def _with_dataset(self, algorithm: Algorithm) -> tuple[Algorithm, str | None]:
        """One that is made for demonstrations takes it as those. For any other it is loaded."""
        if not (self.dataset and isinstance(algorithm, FromDemonstrations)):
            return algorithm, self.dataset
        if algorithm.demonstrations not in (None, self.dataset):
            raise UsageError(
                f"Give train.dataset or {algorithm.gin_name()}.demonstrations, not both."
            )
        shown: Any = algorithm
        return dataclasses.replace(shown, demonstrations=self.dataset), None

    @contextlib.contextmanager
    def world(self) -> Iterator[World]:
        if self.env is None:
            _no_environment()
        recipe = Recipe(
            self.env,
            self.env_kwargs,
            self.wrappers,
            construction_seed(self.seed),
            multi_agent=bool(self.algorithm and self.algorithm.multi_agent),
            use_masks=self.use_masks,
            use_state=bool(self.algorithm and self.algorithm.needs_state),
            sort_action_keys=self.sort_action_keys,
        )
        with contextlib.ExitStack() as stack:
            env = stack.enter_context(self._made(recipe))
            if isinstance(env, CompiledEnv):
                require_observed_spec(env)
            with seeded_globals(0):
                self._give_task(env)
                if shows_agents(env):
                    stack.close()
                    recipe = dataclasses.replace(recipe, multi_agent=True)
                    env = stack.enter_context(self._made(recipe))
                masking = self._masking(env)
                example = _with_masks(env) if masking is Masking.CHECKED else env
            example = with_state(example) if recipe.use_state else example
            spaces = spaces_of(example) if self.use_masks else masks.unused(spaces_of(example))
            if self.sort_action_keys:
                if spaces.agents:
                    raise UsageError("train.sort_action_keys is for one agent, and this is a team.")
                spaces = dataclasses.replace(spaces, action=with_sorted_keys(spaces.action))
            yield World(recipe, example, spaces, self.seed, self.compile, self.info_keys, masking)

    def _made(self, recipe: Recipe) -> contextlib.closing[Any]:
        return contextlib.closing(joined(recipe.make(), self.pad_observations))

    def _give_task(self, env: Any) -> None:
        """A family may have none yet, and then cannot be reset for a trial."""
        sampler = self.algorithm and self.algorithm.sampler
        is_python = not isinstance(env, CompiledEnv)
        if isinstance(sampler, TaskSampler) and is_python and families.is_family(env):
            families.set_task(env, families.sample_tasks(env, sampler.tasks, 0)[0], 0)

    def _masking(self, env: Any) -> Masking:
        algorithm, spaces = self.algorithm, spaces_of(env)
        if not self.use_masks or not masks.branches(spaces.action):
            return Masking.UNCHECKED
        if not find_masks(env):
            return Masking.ABSENT
        if algorithm and (
            not algorithm.takes_masks or algorithm.multi_agent != bool(spaces.agents)
        ):
            _fitted(algorithm, env, spaces)
            raise UsageError(
                f"The environment gives action masks, which {algorithm.gin_name()} cannot heed, so "
                "it would take forbidden actions. Choose an algorithm that can, such as ppo, dqn "
                "or ippo, or leave the masks unused with train.use_masks = False."
            )
        return Masking.UNCHECKED if isinstance(env, CompiledEnv) else Masking.CHECKED


def _no_environment() -> NoReturn:
    raise UsageError(_NO_ENVIRONMENT.replace("no", "No", 1))


def _with_masks(env: Any) -> Any:
    return MaskedTeam(env, team_with_masks(env)) if spaces_of(env).agents else MaskedEnv(env)


def _fitted(algorithm: Algorithm, env: Any, spaces: Spaces) -> Algorithm:
    """`with_spaces`, whose refusal also names the algorithms that would work."""

    def fit(algorithm: Algorithm) -> Algorithm:
        if algorithm.multi_agent and not algorithm.takes_turns and takes_turns(env):
            raise UsageError(
                f"{algorithm.gin_name()} learns from steps in which all agents act, and these take "
                "turns (AEC). If the environment has a parallel_env, give that."
            )
        return algorithm.with_spaces(spaces)

    try:
        return fit(algorithm)
    except UsageError as error:
        able = []
        for name, kind in registry.load_all().items():
            with contextlib.suppress(UsageError, TypeError, AttributeError):
                fit(kind())
                able.append(name)
        is_setting = registry.name_of(type(algorithm)) in able
        hint = f" These algorithms take such spaces: {', '.join(able)}."
        hint = hint if able and not is_setting else ""
        if env is not None and is_keyed_by_agent(env) and not spaces.agents:
            hint += " If its keys are agents, choose a multi-agent algorithm, such as ippo."
        raise UsageError(f"{error}{hint}") from None
