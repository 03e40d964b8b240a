"""No meta-learner takes a forbidden action. The families here fail if they get one."""

import functools

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from meta_toys import Doors
from toys import started, tensors

import rlzoo
from rlzoo.algorithms.base.policy_steps import GradientStep, TrustRegion
from rlzoo.algorithms.dice import DiCE
from rlzoo.algorithms.emaml import EMAML
from rlzoo.algorithms.maml import MAML
from rlzoo.algorithms.promp import ProMP
from rlzoo.compiled import CompiledTasks
from rlzoo.maths import random, trees
from rlzoo.networks import MLP
from rlzoo.samplers import MetaSampler
from rlzoo.samplers.evaluation import Trial

TINY = {"sampler": MetaSampler(tasks=3, episodes=4, envs_per_task=3), "policy_network": MLP(())}
PLAIN = MAML(outer_step=GradientStep(), **TINY)


class Gates(CompiledTasks):
    """Its task is a gate that stays shut, and another shuts at each step. A shut one pays NaN."""

    observation_space = Dict(seen=Box(0, 9, (1,)), action_mask=MultiBinary(3))
    action_space, max_episode_steps = Discrete(3), 4

    def __init__(self, jams_at=-1):
        self.jams_at = jams_at

    def sample_tasks(self, key, count):
        return tf.cast(3 * random.uniform(key, [count]), tf.int32)

    def set_task(self, state, task):
        return {**state, "shut": task}

    def reset(self, key, count):
        return dict.fromkeys(["time", "shut"], tf.zeros([count], tf.int32))

    def observe(self, state):
        time, gates = state["time"][:, None], tf.range(3)
        is_open = (gates != state["shut"][:, None]) & (gates != time % 3) & (time != self.jams_at)
        return {"seen": tf.cast(time, tf.float32), "action_mask": tf.cast(is_open, tf.int32)}

    def step(self, state, action, key):
        is_open = tf.gather(self.observe(state)["action_mask"], action, batch_dims=1) > 0
        reward = tf.where(is_open, tf.cast(action, tf.float32), np.nan)
        return {**state, "time": state["time"] + 1}, reward, action == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "env"),
    [
        (MAML(outer_step=TrustRegion(cg_steps=2), **TINY), functools.partial(Doors, "observation")),
        (EMAML(outer_step=GradientStep(), **TINY), functools.partial(Doors, "method")),
        (DiCE(outer_step=GradientStep(), **TINY), Gates),
        (ProMP(epochs=1, **TINY), Doors),
    ],
    ids=["observation", "method", "compiled", "info"],
)
def test_probes_training_and_evaluation_heed_masks_and_so_does_the_update(learner, env):
    trainer = started(learner, env, compile=False)
    before = tf.nest.map_structure(tf.constant, tensors(trainer))
    trainer.iterate()
    algorithm, params = trainer.algorithm, trainer.policy_params()
    batch = tf.nest.map_structure(tf.constant, tensors(trainer, "buffer0"))
    rounds = algorithm.process_rounds(before, batch)
    replays = algorithm.unroll(before["params"], rounds, random.make_key(0))
    for (_, log_prob), paths in zip(replays, rounds, strict=True):
        np.testing.assert_allclose(log_prob, paths["log_prob"], atol=1e-5)
    assert not np.all(batch["valid"])
    step = trees.ravel(tensors(trainer)["params"])[0] - trees.ravel(before["params"])[0]
    assert 0 < np.abs(step).max() < np.inf
    evaluator = algorithm.evaluator(trainer.world, params, Trial(range(4), 99))
    assert np.isfinite(evaluator.run(params).mean_return)


@pytest.mark.slow
def test_a_compiled_mask_that_allows_nothing_is_named():
    with pytest.raises(rlzoo.RunError, match=r"at its step 2, began with .*allows nothing"):
        started(PLAIN, functools.partial(Gates, jams_at=1), compile=False).iterate()


@pytest.mark.slow
@pytest.mark.parametrize("horizon", [None, 3], ids=["in a probe", "in training"])
def test_a_family_with_masks_in_some_tasks_is_refused_before_it_gets_an_action(horizon):
    class Mixed(Doors):
        def sample_tasks(self, count):
            return range(count)

        def set_task(self, task):
            self.source, self.locked = "info" if task else None, 0

        def step(self, action):
            assert not self.source
            return np.zeros(2), 0.0, True, False, {}

    learner = ProMP(sampler=MetaSampler(tasks=2, episodes=1, horizon=horizon))
    with pytest.raises(rlzoo.UsageError, match="use_masks = False"):
        started(learner, Mixed, compile=False).iterate()


@pytest.mark.slow
def test_videos_adapted_and_loaded_policies_and_exports_heed_masks():
    settings = {"total_steps": 1, "eval_every": 0, "compile": False}
    run = rlzoo.train(algorithm=PLAIN, env="meta_toys:Doors", **settings)
    assert rlzoo.evaluate(run, 3, video="doors.gif") == rlzoo.evaluate(run, 3)
    session = onnxruntime.InferenceSession(rlzoo.export(run, "policy.onnx", format="onnx"))

    def exported(observation, action_mask):
        rows = {"observation": np.float32([observation]), "action_mask": np.int32([action_mask])}
        outputs = session.run(None, rows)
        names = [output.name.rpartition("_")[2] for output in session.get_outputs()]
        return {name: rows[0] for name, rows in zip(names, outputs, strict=True)}

    env, task = Doors(), {"locked": 3}
    env.set_task(task)
    adapted = rlzoo.adapt(run, task, stochastic=True)
    for policy in (exported, rlzoo.load_policy(run), adapted):
        for seed in range(20):
            observation, info = env.reset(seed=seed)
            assert env.allows(policy(observation, info["action_mask"]))
    assert len(adapted.mean_return_by_adaptation_step) == 2
    with pytest.raises(rlzoo.UsageError, match="Pass action_mask"):
        adapted(observation)
