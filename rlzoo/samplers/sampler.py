"""The interface of a sampler: its settings, and the collector that they open."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

from rlzoo.core.component import Component
from rlzoo.core.errors import UsageError
from rlzoo.core.metrics import SUCCESS
from rlzoo.environments.action_masks import INFO_KEYS, MaskedEnv, Masking
from rlzoo.environments.factory import Env, as_python, construction_seed, joined
from rlzoo.environments.global_state import StateShown
from rlzoo.environments.orders import Order
from rlzoo.environments.recipes import Recipe
from rlzoo.environments.seeds import SeededEnv
from rlzoo.environments.team_masks import MaskedTeam
from rlzoo.environments.team_reports import STATE_OF_METHOD
from rlzoo.environments.wrappers import RAW_REWARD
from rlzoo.feed import FLAG, Feed, FeedSpec, transition_spec
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers.episodes import Metrics as Metrics
from rlzoo.samplers.evaluation import EpisodeEvaluator, Evaluator, Trial
from rlzoo.samplers.matches import MatchEvaluator
from rlzoo.samplers.runners import Policy
from rlzoo.samplers.trained_policy import TrainedPolicy
from rlzoo.spaces import Spaces, masks
from rlzoo.spaces.teams import Team, is_padded


@dataclasses.dataclass(frozen=True)
class World:
    """What a run tells its samplers. `example` is an environment to look at, and not to step.

    A run that has only a dataset has none.
    """

    recipe: Recipe
    example: Any
    spaces: Spaces
    seed: int
    compile: bool = True
    log_info: tuple[str, ...] = ()
    masking: Masking = Masking.UNCHECKED

    def recipe_of(self, copy: int | None) -> Recipe:
        """Numbered copies differ in what their constructors draw. Any other is as `example`."""
        if copy is None:
            return self.recipe
        return dataclasses.replace(self.recipe, seed=construction_seed(self.seed, copy))

    def make_python_env(self, copy: int | None = None) -> Env:
        return self.adopt(self.recipe_of(copy).make())

    def adopt(self, made: Any) -> Env:
        """What the recipe makes, in this world's spaces."""
        env = joined(made, is_padded(self.spaces))
        return self.masked(SeededEnv(as_python(env, use_state=self.recipe.use_state)))

    def masked(self, env: Env) -> Env:
        """With what it tells beside its observations put into them: masks, and a team's state."""
        team, is_masked = self.spaces, self.masking is Masking.CHECKED
        if not isinstance(team, Team):
            return MaskedEnv(env) if is_masked else env
        env = MaskedTeam(env, team.with_state(None)) if is_masked else env
        return env if team.state is None else StateShown(env, team)

    @property
    def info_keys(self) -> tuple[str, ...]:
        """All that is read of an `info`. A key `a/b` is info["a"]["b"] too."""
        logged = *self.log_info, SUCCESS
        own = (f"{agent}/{key}" for agent in self.spaces.agents for key in (masks.KEY, *logged))
        return *logged, *INFO_KEYS, *own, RAW_REWARD, STATE_OF_METHOD

    def refuse_log_info(self) -> None:
        if self.log_info:
            raise UsageError(
                "A compiled environment has no info, so train.log_info cannot be used, nor a "
                f"metric such as '{self.log_info[0]}'."
            )


@dataclasses.dataclass(frozen=True)
class Roller:
    """A collector joined to one policy.

    Attributes:
        rollout: `(state, carry, params, key) -> (state, carry, batch, report)`.
        spec: The spec of the batch.
        carry: The policy's memory before the first rollout.
        backend: What runs the policy, unless the collector is traced.
    """

    rollout: Callable[[Tree, Tree, Tree, Any], tuple[Tree, Tree, Feed, Tree]]
    spec: FeedSpec
    carry: Tree
    backend: str = ""


class Collector(abc.ABC):
    """A sampler at work.

    A traced collector's rollout is a pure function of tensors, and is compiled with the rest of
    its stage. Any other runs in Python on NumPy arrays, and its `params` are a flat list.

    Attributes:
        fixed_steps: Those of every traced rollout, if they never differ. Many iterations can
            then be one call.
    """

    traced: ClassVar[bool]
    fixed_steps: int = 0

    def init(self) -> Tree:
        """The tensors that pass from one rollout to the next."""
        return ()

    @abc.abstractmethod
    def bind(self, policy: Policy, params_spec: Tree) -> Roller: ...

    @abc.abstractmethod
    def account(self, report: Tree, step: int) -> tuple[int, Metrics]:
        """The real steps that a rollout took and what to log of it. `step` is where it began."""

    @abc.abstractmethod
    def snapshot(self) -> Tree:
        """The arrays and numbers, beyond `init`'s tensors, that a checkpoint must hold.

        Unless the collector is traced, a rollout that raises leaves them as they were before it,
        though no other can follow. No environment is asked for them, since it may be dead.
        """

    @abc.abstractmethod
    def start(self, snapshot: Tree | None) -> None:
        """Gets ready for the first rollout, or for the one that follows a snapshot."""

    def order(self, order: Order) -> list[Any]:
        """Each environment's answer. A change holds after a resume too.

        One that comes before `start` is made before the first reset, and has no answers.
        """
        raise UsageError(
            f"A compiled environment is fixed once it is traced, so '{order.name}' is out of "
            "reach. Train on one in Python."
        )

    def close(self) -> None:  # noqa: B027
        """Releases environments, if there are any."""


@dataclasses.dataclass(frozen=True)
class Sampler(Component, abc.ABC):
    """The settings of a source of rollouts."""

    @abc.abstractmethod
    def open(self, world: World) -> Collector: ...

    def evaluator(self, world: World, policy: Policy, params: Tree, trial: Trial) -> Evaluator:
        """How a policy that learnt from this sampler is scored. By default, on whole episodes."""
        if trial.adaptation_steps is not None:
            raise UsageError(
                f"{type(policy).__name__} is no meta-learner, so it takes no adaptation steps."
            )
        player = TrainedPolicy(
            policy, world.spaces, params, stochastic=trial.stochastic, compile=world.compile
        )
        kind = MatchEvaluator if trial.opponent else EpisodeEvaluator
        return kind(player, trial.filmed or self.scoring_env(world), trial, world.log_info)

    def scoring_env(self, world: World) -> Env:
        """An environment to evaluate in, as well guarded as those of training."""
        return world.make_python_env()


def rollout_spec(spaces: Spaces, stored_spec: FeedSpec, steps: int, num_envs: int) -> FeedSpec:
    """The spec of [time, env, ...] transitions, with what the policy stores for each batch."""
    transitions = trees.batched({**transition_spec(spaces), "first": FLAG}, num_envs)
    return trees.batched({**stored_spec, **transitions}, steps)
