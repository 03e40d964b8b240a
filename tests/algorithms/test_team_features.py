"""Teams with memory, images, hybrid actions and signals, and a Learner's masks and limits."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal
from team_toys import UNIT, AnyTeam, Errands, Gates
from toys import KEY, started, tensors

import rlzoo
from rlzoo import Learner, Spaces
from rlzoo.algorithms.ippo import IPPO
from rlzoo.algorithms.maddpg import MADDPG
from rlzoo.algorithms.mappo import MAPPO
from rlzoo.maths import trees
from rlzoo.networks import GRU, LSTM, MLP, ResNet, RMSprop
from rlzoo.samplers import Rollouts
from rlzoo.signals import RND, Curiosity, Extrinsic, Signal
from rlzoo.signals.team_mix import TeamMix
from rlzoo.spaces.teams import Team
from rlzoo.tasks.relay import Relay

LINEAR = {"policy_network": MLP(()), "value_network": MLP(())}
HYBRID = Dict(gear=MultiDiscrete([2, 3]), push=Box(0, 4, (1,)))
PICTURE = Box(0, 255, (8, 8, 1), np.uint8)


@pytest.mark.slow
def test_a_team_relays_a_bit_that_both_must_remember():
    memory, sampler = GRU(8, sequence_length=4), Rollouts(32, 4)
    algorithm = MAPPO(memory=memory, sampler=sampler, learning_rate=0.01, epochs=4, **LINEAR)
    trainer = started(algorithm, functools.partial(Relay, delay=1))
    returns = [trainer.iterate().metrics["episode/return"] for _ in range(80)]
    assert np.mean(returns[-5:]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"memory": GRU(4, sequence_length=2, burn_in=1)},
        {"memory": LSTM(4, sequence_length=4), "shared_policy": True, "shared_critic": True},
    ],
    ids=["apart", "shared"],
)
def test_training_replays_the_memory_of_turns_and_of_carried_moves(options):
    """Episodes of five steps meet rollouts of four in every phase."""
    fixed = {"learning_rate": 0, "normalize_values": False, "previous_action": True, "epochs": 1}
    mappo = MAPPO(sampler=Rollouts(2, 4), **fixed, **options, **LINEAR)
    trainer, carried = started(mappo, Errands), 0
    mappo = trainer.algorithm

    @tf.function(autograph=False)
    def errors(state, feed):
        batch = mappo.torso.sequences(mappo.estimate(state, {**feed, "progress": 0.0})[1])
        policy, values, rows = mappo.evaluate(state["params"], batch)
        both = policy.log_prob(rows["action"]) - rows["log_prob"], (values - rows["value"])[..., 0]
        return [tf.boolean_mask(x, rows["valid"]) for x in both]

    for _ in range(5):
        trainer.iterate()
        feed = tensors(trainer, "buffer0")
        carried += np.sum(feed["moves"]["opens"] & (feed["observation"]["alive"] == 0))
        assert_allclose(errors(tensors(trainer), feed), 0, atol=5e-7)
    assert carried >= 8


class Watched(AnyTeam):
    state_space = PICTURE

    def state(self):
        return np.full(PICTURE.shape, 50 * len(self.agents), np.uint8)


@pytest.mark.slow
def test_every_weight_of_a_mixed_team_learns_with_all_features():
    spaces = {"a": (PICTURE, HYBRID), "b": (PICTURE, HYBRID), "c": (UNIT, Discrete(2))}
    network = MLP((4,), batch_norm=True, dropout=0.1)
    algorithm = MAPPO(
        sampler=Rollouts(2, 3),
        epochs=1,
        image_encoder=ResNet(4, (2,)),
        global_state=True,
        optimizer=RMSprop(),
        normalize_rewards=True,
        policy_network=network,
        value_network=network,
    )
    trainer = started(algorithm, lambda: Watched(spaces))
    before = trees.with_paths(tensors(trainer)["params"])
    assert trainer.iterate().metrics["train/kl"] == pytest.approx([0], abs=1e-7)
    after = trees.with_paths(tensors(trainer)["params"])
    assert {path.split("/")[1] for path in after if path.startswith("encoders")} == {"0", "2"}
    assert all(np.isfinite(x).all() for x in after.values())
    assert [path for path in after if np.array_equal(after[path], before[path])] == []


class Echo(Signal):
    """Pays what the agent saw, and keeps what it last learnt from."""

    def init(self, spaces, key):
        return tf.zeros([2, 2])

    def reward(self, spaces, state, rollout):
        return rollout["observation"][..., 0]

    def learn(self, spaces, state, rollout, key):
        return rollout["observation"][..., 0], {}


def test_signals_pay_whole_moves_and_learn_only_from_steps_that_were_acted_in():
    team = Team.of(dict.fromkeys("ab", Spaces(UNIT, Discrete(2))))
    mix, no = TeamMix.of([Echo()], team, 0.9), tf.zeros([2, 1, 2], tf.bool)
    stack = tf.reshape([1.0, 2, 3, 4], [2, 1, 2, 1])
    seen = {"alive": tf.constant([[[1, 0]], [[0, 1]]]), "groups": (stack,)}
    feed = {"observation": seen, "next_observation": seen, "terminated": no, "truncated": no}
    feed |= {"action": (tf.zeros([2, 1, 2], tf.int32),), "reward": tf.zeros([2, 1, 2])}
    feed["progress"], state = 0.0, mix.init(KEY)
    learnt, _ = tf.function(mix.learn, jit_compile=True, autograph=False)(state, feed, KEY)
    assert_array_equal(learnt[0]["echo"], [[1, 4], [1, 4]])
    # b's first move was carried over, and its second is still open.
    moves = {"opens": tf.constant([[[True, True]], [[False, False]]])}
    assert_array_equal(mix.rewards(state, {**feed, "moves": moves})[:, 0, :, 0], [[1, 2], [0, 0]])
    # At a termination each earns its own mean for ever, which its absence does not lower.
    (pay,) = TeamMix.of([Echo(use_terminal_states=False)], team, 0.9).transforms(0.9)
    paid = pay({"signals": state}, {**feed, "terminated": seen["alive"] > 0})["reward"]
    assert_allclose(paid[:, 0], [[10, 0], [0, 40]], rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        (IPPO, {"memory": GRU()}),
        (MADDPG, {"memory": GRU()}),
        (MADDPG, {"previous_action": True}),
        (IPPO, {"normalize_rewards": True}),
        (MAPPO, {"global_state": True}),
        (IPPO, {"signals": (Extrinsic(), Curiosity())}),
        (MADDPG, {"signals": (RND(),)}),
    ],
)
def test_a_learner_refuses_what_only_a_run_can_do(kind, setting):
    with pytest.raises(rlzoo.UsageError, match=f"cannot use {kind.__name__}.{min(setting)}, since"):
        Learner(kind(**setting), {"a": Spaces(UNIT, UNIT)})


@pytest.mark.slow
def test_a_learner_heeds_the_masks_of_an_environments_infos():
    learner = Learner(MADDPG(policy_network=MLP(()), critic_network=MLP(())), Gates)
    seen = {agent: np.zeros((3, 1 + (agent == "c"))) for agent in Gates.possible_agents}
    masks = dict.fromkeys("abc", np.eye(3, dtype=bool))
    actions = learner.predict(seen, stochastic=True, action_mask=masks)
    assert all(actions[agent].tolist() == [1, 2, 3] for agent in "abc")
    assert learner.values(seen, actions)["a"].shape == (3,)
    with pytest.raises(rlzoo.UsageError, match="gives a action masks"):
        learner.predict(seen)

    def losses(**change):
        batch = {a: {"observation": x, "next_observation": x} for a, x in seen.items()}
        for agent, own in batch.items():
            own |= {"action": actions[agent], "reward": np.ones(3), "terminated": [0, 0, 0]}
            if agent in masks:
                own |= dict.fromkeys(["action_mask", "next_action_mask"], masks[agent])
        return learner.losses({**batch, "b": batch["b"] | change})

    assert losses()["a"] != losses(next_action_mask=masks["b"][::-1])["a"]
    for change, message in [
        ({"action": [1, 3, 3]}, "For b: row 1 holds an action that its mask forbids"),
        ({"next_action_mask": np.diag([1, 1, 0])}, "Row 2 of 'next_obs.* allows nothing for b"),
        ({"next_action_mask": None}, "its 'next_action_mask' is needed"),
    ]:
        with pytest.raises(rlzoo.UsageError, match=message):
            losses(**change)


def test_maddpgs_learner_clips_rewards():
    seen = np.zeros((4, 1))
    own = {"observation": seen, "next_observation": seen, "action": seen, "terminated": np.ones(4)}
    learner = Learner(MADDPG(clip_rewards=2, normalize=False), {"a": Spaces(UNIT, UNIT)})
    losses = [learner.losses({"a": own | {"reward": np.full(4, x)}})["a"] for x in (1.0, 2.0, 9.0)]
    assert losses[0]["critic_loss"] < losses[1]["critic_loss"] == losses[2]["critic_loss"]


def test_a_learner_takes_hybrid_actions_and_clips_rewards():
    algorithm = IPPO(clip_rewards=2, normalize_values=False, **LINEAR)
    learner, seen = Learner(algorithm, {"a": Spaces(UNIT, HYBRID)}), np.zeros((4, 1))
    action = learner.predict({"a": seen}, stochastic=True)["a"]
    assert all(HYBRID.contains({key: x[row] for key, x in action.items()}) for row in range(4))
    own = {"observation": seen, "next_observation": seen, "action": action}
    own |= {"reward": np.full(4, 9.0), "terminated": np.ones(4)}
    assert learner.losses({"a": own})["a"]["critic_loss"] == 4
    action["push"][3] = 5
    with pytest.raises(rlzoo.UsageError, match=r"row 3 holds the action .*, outside"):
        learner.losses({"a": own})
