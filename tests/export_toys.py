"""Runs with random weights, and how their exports differ from `load_policy`."""

import copy
import dataclasses
import functools
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from toys import KEY, Probe

import rlzoo
from rlzoo.configuration.resolved import Resolved
from rlzoo.configuration.signatures import sign
from rlzoo.configuration.statements import Statements
from rlzoo.core import registry
from rlzoo.environments.observations import ObservationReader
from rlzoo.maths import trees
from rlzoo.maths.gradients import is_frozen
from rlzoo.networks import GRU, LSTM, MLP, KerasEncoder, ResNet
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.runs.folder import RunFolder
from rlzoo.samplers.trained_policy import pack_spaces, unpack_spaces
from rlzoo.spaces import Spaces, masks
from rlzoo.spaces.teams import Team
from rlzoo.tools.api.experiments import configured

FORMATS = ("savedmodel", "litert", "onnx")
STEPS, ROWS = 4, 7

SEEN = Box(np.float32([-4, -3, -5]), np.float32([5, 4, 3]))
FAR = Box(np.float32([1000, 5, 7]), np.float32([1001, 9, 7]))
PUSH, GEARS = Box(np.float32([0, -1, 2]), np.float32([10, 3, 2])), Discrete(4, start=-1)
IMAGE = Box(0, 255, (20, 24, 3), np.uint8)


def keras_model():
    layers = keras.layers
    return keras.Sequential(
        [
            layers.Resizing(10, 10),
            layers.Conv2D(4, 3, strides=2, padding="same", activation="gelu"),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(8),
            layers.LayerNormalization(),
        ]
    )


@dataclasses.dataclass(frozen=True)
class Tally(Probe):
    """Reads the length of its batch, and has a memory with whole numbers that is never zero."""

    def initial_carry(self):
        return {"count": tf.constant(3), "sum": tf.constant([[0.5, -1.0, 2.0]])}

    def act(self, params, observation, carry, noise):
        total = carry["sum"] + tf.reshape(observation, [observation.shape[0], 1, 3])
        action = params + total[:, 0] / tf.cast(carry["count"], tf.float32)[:, None]
        return action, {"count": carry["count"] + 1, "sum": total}, {}


def built_in(name, **settings):
    return registry.load(name)(**settings)


def team(**actions):
    return Team.of({agent: Spaces(SEEN, action) for agent, action in actions.items()})


def features():
    """Algorithms with their spaces, which between them use all that acting can."""
    awkward = {"RGB": IMAGE, "a b": Discrete(3, start=5), "a_b": FAR, "action": MultiBinary(2)}
    awkward |= {"class": Box(-1, 1, ()), "2/é": Tuple([MultiDiscrete([2, 3]), SEEN])}
    hybrid = Dict(gear=MultiDiscrete([2, 3], start=[0, 25]), wheel=Box(-2, 2), horn=MultiBinary(2))
    keyed = Dict(observation=SEEN, action_mask=Box(0, 1, (4,), np.int8))
    lopsided = Box(np.array([[0.1, -3], [5, -np.inf]]), np.array([[0.3, 1.1], [6, 9]]), dtype=float)
    pair = Spaces(Dict(far=FAR, mode=Discrete(3)), MultiDiscrete([2, 3]))
    names = {"../x": Spaces(SEEN, PUSH), "Bo": pair, "bo": pair, 7: pair}
    ppo = functools.partial(built_in, "ppo")
    return {
        "keys": (ppo(), Spaces(Dict(awkward), lopsided)),
        "lstm": (
            ppo(memory=LSTM(8), previous_action=True),
            masks.with_info_mask(Spaces(Dict(memory=SEEN, far=FAR), hybrid)),
        ),
        "gru": (ppo(memory=GRU(8)), Spaces(Tuple([SEEN, GEARS]), Tuple([PUSH, GEARS]))),
        "keyed-mask": (built_in("dqn", dueling=True), Spaces(keyed, GEARS)),
        "info-mask": (built_in("sac"), masks.with_info_mask(Spaces(Discrete(9), GEARS))),
        "keras": (built_in("sac", image_encoder=KerasEncoder(keras_model)), Spaces(IMAGE, PUSH)),
        "resnet": (
            ppo(image_encoder=ResNet(8, (4,)), policy_network=MLP((8,), "silu")),
            Spaces(Box(0, 1, (2, 9, 8)), Box(-3, 5, (2,), np.int8)),
        ),
        "plugin": (Tally(), Spaces(SEEN, PUSH)),
        "agent-names": (built_in("mappo"), Team.of(names)),
        "shared-policy": (
            built_in("matd3", shared_policy=True, memory=GRU(8), previous_action=True),
            Team.of(dict.fromkeys("ab", masks.with_info_mask(Spaces(SEEN, GEARS)))),
        ),
        "team-images": (
            built_in("mappo", memory=LSTM(4), image_encoder=ResNet(8, (4,)), global_state=True),
            Team.of(dict.fromkeys("ab", Spaces(Box(0, 1, (2, 9, 8)), PUSH)), SEEN),
        ),
    }


def plain(name, action):
    """A built-in algorithm with its defaults, on vectors."""
    algorithm = built_in(name)
    return algorithm, team(a=action, b=action) if algorithm.multi_agent else Spaces(SEEN, action)


def samples(space, count, seed):
    space = copy.deepcopy(space)
    space.seed(seed)
    return [space.sample() for _ in range(count)]


def random_run(path, algorithm, spaces):
    """A run's folder, in which normalisers have seen the space and weights are far from fresh."""
    folder, generator = RunFolder(path), np.random.default_rng(0)
    with configured(Statements(), {"algorithm": algorithm}) as built, folder.locked():
        folder.create("", Resolved(*built).text(), {})
        sign(folder)
    algorithm = algorithm.with_spaces(spaces)
    state = algorithm.init(KEY)
    if "observations" in state:
        leaves = ObservationReader(spaces).stack(samples(spaces.observation, 20, 99))
        seen = tf.nest.pack_sequence_as(spaces.observation_spec, list(map(tf.constant, leaves)))
        features = algorithm.actor.torso.features if algorithm.actor else algorithm.features
        state["observations"] = features.update(state["observations"], seen)

    def shaken(path, x):
        x = np.array(x)
        if "normalizer" in path:
            return x
        is_kernel = x.ndim > 1 and not path.endswith("bias")
        fan_in = np.prod(x.shape[:-1] if x.ndim == 4 else x.shape[-2]) if is_kernel else 25
        noise = generator.normal(0, 0.5, x.shape) / np.sqrt(fan_in)
        return np.asarray(x + (abs(noise) if is_frozen(path) else noise), x.dtype)

    params = algorithm.policy_params(state, tf.constant(0.0))
    leaves = [shaken(*leaf) for leaf in trees.with_paths(params).items()]
    policy = {"step": 0, "spaces": pack_spaces(spaces)}
    policy["params"] = tf.nest.pack_sequence_as(params, leaves)
    Checkpoints(folder.checkpoints).save(0, policy, {})
    folder.write_summary({"step": 0, "metrics": {}})
    return path


@dataclasses.dataclass
class Trial:
    """One agent's policy in every format, and the leaves of what `load_policy` did, by episode."""

    folder: Path
    space: object
    expected: list

    def outputs(self, format, rows=ROWS):
        with np.load(self.folder / f"{format}{rows}.npz") as file:
            return dict(file)

    def actions(self, format, rows=ROWS):
        """The outputs that are leaves of the action, each [time, batch, ...]."""
        named = [x for name, x in self.outputs(format, rows).items() if name.startswith("action")]
        return named[-len(self.expected) :]

    @property
    def variety(self):
        """How many values the least varied leaf of the action took. With one, little is shown."""
        return min(len(np.unique(x.reshape(STEPS * ROWS, -1), axis=0)) for x in self.expected)

    def difference(self, format):
        return max(
            np.abs(np.subtract(ours, theirs[:, :rows], dtype=float)).max()
            for rows in (1, ROWS)
            for ours, theirs in zip(self.actions(format, rows), self.expected, strict=True)
        )


def prepare(run_dir, folder):
    """Exports a run, and plays random episodes with `load_policy`. Gives a trial for each agent."""
    spaces = unpack_spaces(Checkpoints(Path(run_dir, "checkpoints")).load_policy("last")["spaces"])
    agents = spaces.by_agent if spaces.agents else {None: spaces}
    policy = rlzoo.load_policy(run_dir)
    shown = {agent: _observations(own, seed) for seed, (agent, own) in enumerate(agents.items())}
    taken = []
    for index in range(STEPS * ROWS):
        if index % STEPS == 0:
            policy.reset()
        seen = {agent: shown[agent][index] for agent in agents}
        given = {a: seen[a][masks.KEY] for a, own in agents.items() if masks.is_from_info(own)}
        seen |= {agent: seen[agent]["observation"] for agent in given}
        if spaces.agents:
            taken.append(policy(seen, given))
        else:
            taken.append({None: policy(seen[None], given.get(None))})
            # The player gives the same to an export that takes one.
            policy.give_reward((index % STEPS + 1) / 4)
    written = {f: rlzoo.export(run_dir, folder / f, format=f) for f in FORMATS}
    trials = []
    for index, (agent, own) in enumerate(agents.items()):
        (links := folder / str(index)).mkdir()
        for format, paths in written.items():
            (links / format).symlink_to((paths[agent] if spaces.agents else paths).absolute())
        np.savez(links / "inputs.npz", *_by_episode(map(_with_mask_last, shown[agent])))
        trials.append(Trial(links, own.action, _by_episode(step[agent] for step in taken)))
    return trials


def play(trials):
    """Runs them all in one new process, and gives what that printed."""
    line = [sys.executable, Path(__file__).with_name("export_player.py")]
    done = subprocess.run([*line, *(t.folder for t in trials)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def _observations(spaces, seed):
    observations = samples(spaces.observation, STEPS * ROWS, seed)
    if masks.is_masked(spaces):
        generator = np.random.default_rng(seed)
        for observation in observations:
            counts = masks.MaskReader(spaces.action).counts
            allowed = [generator.permutation(count) < (count + 1) // 2 for count in counts]
            flat = np.concatenate(allowed, dtype=np.int8)
            observation[masks.KEY] = masks.unflattener(spaces)(flat)
    return observations


def _with_mask_last(observation):
    if not (isinstance(observation, dict) and masks.KEY in observation):
        return observation
    return {k: x for k, x in observation.items() if k != masks.KEY}, observation[masks.KEY]


def _by_episode(values):
    """The leaves of consecutive episodes' steps, each as [time, episode, ...]."""
    leaves = map(np.array, zip(*map(tf.nest.flatten, values), strict=True))
    return [x.reshape(ROWS, STEPS, *x.shape[1:]).swapaxes(0, 1) for x in leaves]
