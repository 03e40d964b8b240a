"""OpenSpiel's games, as environments whose `agents` are those to move. Workers import this."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from rlzoo.core.errors import UsageError, nearest
from rlzoo.core.imports import import_module
from rlzoo.environments.wrappers import layers


def load(name: str, **parameters: Any) -> "OpenSpiel":
    """An OpenSpiel game as training has it, to play a loaded policy in."""
    pyspiel = import_module("pyspiel")
    if "render_mode" in parameters:
        raise UsageError("OpenSpiel's games draw no pictures, so they cannot be filmed.")
    if (short := name.partition("(")[0]) not in (known := pyspiel.registered_names()):
        raise UsageError(f"OpenSpiel has no game named '{short}'.{nearest(short, known)}")
    try:
        given = pyspiel.game_parameters_from_string(name) | parameters
        game = pyspiel.load_game(given.pop("name"), given)
    except pyspiel.SpielError as error:
        raise UsageError(f"OpenSpiel cannot load {name}: {error}") from None
    # Under perfect information the position is enough, and its history many times the size.
    kind = game.get_type()
    is_hidden = kind.information.name != "PERFECT_INFORMATION"
    use_history = is_hidden and kind.provides_information_state_tensor
    return OpenSpiel(game, use_history or not kind.provides_observation_tensor)


def without_shimmy(env: Any) -> Any:
    """Shimmy's game, with the observations that it gives. Any other environment stays as it is.

    Its own steps count chance's moves against the limit, which cuts Kuhn poker off after one move,
    and pay the rewards of a game's end and of a simultaneous move more than once.
    """
    *_, core = layers(env)
    if type(core).__name__ != "OpenSpielCompatibilityV0":
        return env
    if core is not env:
        raise UsageError(
            "Shimmy's OpenSpiel wrapper cuts games short and repeats rewards, and cannot be "
            f"mended within other wrappers. Use --env openspiel:{core.game_name}."
        )
    return OpenSpiel(core._env, not core.game_type.provides_observation_tensor)


class OpenSpiel:
    """Players are `player_0` and on, and their legal actions are a mask in their infos."""

    def __init__(self, game: Any, use_history: bool) -> None:
        kind = game.get_type()
        if use_history and not kind.provides_information_state_tensor:
            raise UsageError(f"OpenSpiel's {game} shows its players text alone, and no tensor.")
        if kind.dynamics.name == "MEAN_FIELD":
            raise UsageError(f"OpenSpiel's {game} is a mean-field game, which no algorithm takes.")
        self.game, self.is_turn_based = game, kind.dynamics.name == "SEQUENTIAL"
        self.is_constant_sum = kind.utility.name in ("ZERO_SUM", "CONSTANT_SUM")
        self._draws_by_itself = kind.chance_mode.name == "SAMPLED_STOCHASTIC"
        if self._draws_by_itself and "rng_seed" not in kind.parameter_specification:
            raise UsageError(f"OpenSpiel's {game} takes no seed, so no run on it would repeat.")
        self.possible_agents = [f"player_{place}" for place in range(game.num_players())]
        self.agents: list[str] = []
        self._tensor = "information_state_tensor" if use_history else "observation_tensor"
        self._observed = Box(-np.inf, np.inf, getattr(game, f"{self._tensor}_shape")())
        self._actions = Discrete(game.num_distinct_actions())
        self.np_random = np.random.default_rng()

    def __str__(self) -> str:
        return str(self.game)

    def observation_space(self, agent: str) -> Box:
        return self._observed

    def action_space(self, agent: str) -> Discrete[Any]:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        if self._draws_by_itself:
            seeded = self.game.get_parameters() | {"rng_seed": int(self.np_random.integers(2**31))}
            self.game = import_module("pyspiel").load_game(self.game.get_type().short_name, seeded)
        self.game_state = self.game.new_initial_state()
        self._paid = np.zeros(len(self.possible_agents))
        return self._next_turn()

    def step(self, actions: Mapping[str, Any]) -> tuple[Any, ...]:
        state, everyone = self.game_state, self.possible_agents
        if state.is_simultaneous_node():
            # OpenSpiel's -1 is for a player that has no move.
            state.apply_actions([int(actions.get(agent, -1)) for agent in everyone])
        else:
            state.apply_action(int(actions[self.agents[0]]))
        observations, infos = self._next_turn()
        before, self._paid = self._paid, np.array(state.returns())
        rewards = dict(zip(everyone, (self._paid - before).tolist(), strict=True))
        flags = (dict.fromkeys(everyone, flag) for flag in (state.is_terminal(), False))
        return observations, rewards, *flags, infos

    def shown(self, state: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The observations and the infos of those who are to move in a state of the game."""
        observations, infos = {}, {}
        for place, agent in enumerate(self.possible_agents):
            if legal := state.legal_actions(place):
                tensor = getattr(state, self._tensor)(place)
                observations[agent] = np.array(tensor, np.float32).reshape(self._observed.shape)
                infos[agent] = {"action_mask": (mask := np.zeros(self._actions.n, np.int8))}
                mask[legal] = 1
        return observations, infos

    def _next_turn(self) -> tuple[dict[str, Any], dict[str, Any]]:
        while self.game_state.is_chance_node():
            outcomes, chances = zip(*self.game_state.chance_outcomes(), strict=True)
            drawn = np.searchsorted(np.cumsum(chances[:-1]), self.np_random.random(), "right")
            self.game_state.apply_action(outcomes[drawn])
        observations, infos = self.shown(self.game_state)
        self.agents = list(observations)
        return observations, infos
