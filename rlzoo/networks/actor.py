"""The actor: a torso with a head, which is all that acting takes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rlzoo.feed import Feed
from rlzoo.maths import trees
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.trees import Tree
from rlzoo.networks.features import Features
from rlzoo.networks.torso import Torso


@dataclasses.dataclass(frozen=True)
class Actor:
    """It reads a state's `params`, with the head's under `policy`, and its `observations`.

    Attributes:
        torso: From observations to vectors.
        head: From those to actions.
        allowed: From observations to their action mask, or None.
        exploration: The head's epsilon or standard deviation, if it takes one.
        remembers_all: Whether greedy acting moves the critic's memory on too, as exploring does.
    """

    torso: Torso
    head: Any
    allowed: Callable[[Tree], Tree] = lambda observation: None
    exploration: Annealed | None = None
    remembers_all: bool = False

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        params = trees.subset(state["params"], ("encoders", "memory", "policy"))
        params["normalizer"] = self.torso.features.normalizer(state["observations"])
        if self.exploration is not None:
            params["exploration"] = anneal(self.exploration, progress)
        return params

    def noise_spec(self) -> Tree:
        return self.head.noise

    def initial_carry(self) -> Tree:
        return self.torso.initial_carry()

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        torso, features = self.torso, self.torso.features(observation, params["normalizer"])
        is_all = self.remembers_all or noise is not None
        heads = list(torso.cells) if torso.cells and is_all else ["policy"]
        x, next_carry = torso.step(params, features, carry, heads)
        action, extras = self.head.act(
            params["policy"],
            x["policy"],
            self.allowed(observation),
            noise,
            params.get("exploration"),
        )
        if torso.has_carry:
            extras["carry"] = carry
        return action, torso.after(next_carry, features, action), extras

    def probabilities(self, params: Tree, observation: Tree, carry: Tree) -> Tree:
        features = self.torso.features(observation, params["normalizer"])
        x, _ = self.torso.step(params, features, carry, ["policy"])
        allowed, exploration = self.allowed(observation), params.get("exploration")
        return self.head.probabilities(params["policy"], x["policy"], allowed, exploration)

    def see(self, state: Tree, observation: Tree, carry: Tree, head: str) -> Tree:
        """What a head gets for a batch of raw observations."""
        features = self.perceive(state, {"observation": observation})["features"]
        return self.torso.step(state["params"], features, carry, [head])[0][head]

    def perceive(self, state: Tree, steps: Feed) -> Feed:
        """`perceived`, by today's moments."""
        features = self.torso.features
        return perceived(steps, features, features.normalizer(state["observations"]), self.allowed)


def perceived(
    steps: Feed, features: Features, normalizer: Tree, allowed: Callable[[Tree], Tree]
) -> Feed:
    """Steps with `features` and any mask, `allowed`, in place of their observations.

    The next observations give `next_features` and `next_allowed`.
    """
    seen = dict(steps)
    for prefix in ("", "next_"):
        if (observation := seen.pop(f"{prefix}observation", None)) is not None:
            seen[f"{prefix}features"] = features(observation, normalizer)
            if (mask := allowed(observation)) is not None:
                seen[f"{prefix}allowed"] = mask
    if "window" in steps:
        seen["window"] = perceived(steps["window"], features, normalizer, allowed)
    return seen
