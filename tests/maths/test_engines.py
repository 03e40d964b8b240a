import dataclasses

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from toys import Probe, counter, started, tensors

from rlzoo import RunError
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.ppo import PPO
from rlzoo.algorithms.sac import SAC
from rlzoo.buffers import PrioritizedReplay
from rlzoo.maths import engines, loops, machine_code, tracing, trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.compilation import Compiled
from rlzoo.maths.functions import Function
from rlzoo.maths.layout import materialized
from rlzoo.maths.workload import workload
from rlzoo.networks import GRU, MLP, Adam, SmallCNN
from rlzoo.samplers import Rollouts


def squares(side):
    return [tf.TensorSpec([side, side])]


def name_of(function):
    return Function.of(tracing.trace(function, squares(2))).name


def test_work_is_counted_through_loops_and_transposes():
    def function(x):
        def step(total, _):
            return total + tf.reduce_sum(tf.matmul(x[:, :2], x[:, :3], transpose_a=True)), ()

        total, _ = loops.repeat(step, tf.zeros([]), 7)
        return tf.tensor_scatter_nd_update(x, [[0, 0]], [total])

    work = workload(tracing.trace(function, squares(5)).graph)
    assert (work["products"], work["scattered"], work["convolutions"]) == (7 * 2 * 5 * 3, 25, 0)


def test_large_products_get_the_plain_graph_unless_it_would_copy_a_buffer():
    def storing(x, buffer):
        return tf.tensor_scatter_nd_update(buffer, [[0]], (x @ x)[:1])

    assert Compiled(lambda x: x @ x, squares(64), compile=True).engine == engines.XLA
    assert Compiled(lambda x: x @ x, squares(512), compile=True).engine == engines.PLAIN
    specs = [*squares(512), tf.TensorSpec([10**5, 512])]
    assert Compiled(storing, specs, compile=True).engine == engines.XLA


def test_a_name_depends_on_the_graph_and_not_on_adjustable_numbers():
    def scaling(factor, convert):
        return lambda x: loops.repeat(lambda x, _: (x * convert(factor), ()), x, 3)[0]

    assert name_of(scaling(2.0, adjustable)) == name_of(scaling(3.0, adjustable))
    assert name_of(scaling(2.0, float)) == name_of(scaling(2.0, float))
    assert name_of(scaling(2.0, float)) != name_of(scaling(3.0, float))
    calls = [Compiled(scaling(x, adjustable), squares(1), compile=True) for x in (2.0, 3.0)]
    assert [call([np.ones((1, 1), np.float32)])[0].item() for call in calls] == [8, 27]


def test_a_plain_graph_adds_from_left_to_right(monkeypatch):
    monkeypatch.setattr(engines, "best_for", lambda graph: engines.PLAIN)
    # Only the last term is a temporary, which AddN would start from.
    call = Compiled(lambda a, b, c: tf.add_n([a, b, tf.sqrt(c)]), squares(1) * 3, compile=True)
    assert call([np.float32([[x]]) for x in (1e9, -1e9, 1)])[0].item() == 1
    nodes = next(iter(Function.of(call._concrete, is_plain=True).definitions.values())).node_def
    assert [node.attr["N"].i for node in nodes if node.op == "AddN"] == [2, 2]


def test_a_plain_graph_calls_what_was_traced_for_xla():
    traced = tf.function(materialized).get_concrete_function(*squares(512))
    call = Compiled(lambda x: traced(x @ x), squares(512), compile=True)
    assert call.engine == engines.PLAIN and call([np.ones((512, 512), np.float32)])[0][0, 0] == 512


@dataclasses.dataclass(frozen=True)
class Spoiler(Probe):
    def optimize_policy(self, state, feed, key):
        return {**state, "params": state["params"] / state["updates"]}, {}


def test_a_plain_graph_stops_at_a_state_that_is_not_finite(monkeypatch):
    monkeypatch.setattr(engines, "best_for", lambda graph: engines.PLAIN)
    with pytest.raises(RunError, match=r"gave NaN or infinity at step 4, in state/params"):
        started(Spoiler(), counter()).iterate()


def test_a_process_that_is_short_of_mappings_refuses_to_compile(monkeypatch, tmp_path):
    known = Compiled(lambda x: x + 0.125, squares(1), compile=True)
    known([one := np.ones((1, 1), np.float32)])
    (limit := tmp_path / "max_map_count").write_text("8100\n")
    monkeypatch.setattr(machine_code, "_MOST_MAPPINGS", limit)
    assert Compiled(lambda x: x + 0.125, squares(1), compile=True)([one])[0] == 1.125
    with pytest.raises(RunError, match=r"of the 8,100 memory mappings.*Go on in a new process"):
        Compiled(lambda x: x + 0.375, squares(1), compile=True)([one])


def swept(kind, x):
    rates = {"learning_rate": {0: x / 100, 1: x / 999}, "gamma": x, "sampler": Rollouts(2, 4)}
    rates |= {"optimizer": Adam(beta1=x, beta2=x, epsilon=x), "clip_rewards": x}
    if kind is PPO:
        own = ["gae_lambda", "clip_range", "entropy_coefficient", "value_coefficient", "target_kl"]
        return PPO(**rates, **dict.fromkeys(own, x), max_gradient_norm=x, epochs=1)
    network = MLP((4,), batch_norm=True, momentum=x, dropout=x / 2)
    return DQN(**rates, epsilon=x, max_gradient_norm=x, warmup_steps=8, network=network)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [PPO, DQN])
def test_a_sweep_compiles_once(kind):
    compiled, rates = [], []
    for x in 0.8, 0.9:
        trainer = started(swept(kind, x), "CartPole-v1")
        for _ in range(2):
            trainer.iterate()
        compiled.append(len(machine_code._compiled))
        rates.append(trees.digest(tensors(trainer)))
    assert compiled[0] == compiled[1] and rates[0] != rates[1]


ALIKE = {
    "ppo": (
        PPO(image_encoder=SmallCNN(4), memory=GRU(3, 2), sampler=Rollouts(4, 4), epochs=2),
        lambda: gymnasium.make("rlzoo.tasks:LampAndBit-v0"),
    ),
    "sac": (
        SAC(
            **dict.fromkeys(("policy_network", "critic_network"), MLP((4,), "relu", dropout=0.1)),
            buffer=PrioritizedReplay(64, n_step=2),
            batch_size=8,
            warmup_steps=8,
        ),
        "Pendulum-v1",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ALIKE)
def test_both_engines_learn_the_same(name, monkeypatch):
    states = []
    for engine in engines.XLA, engines.PLAIN:
        monkeypatch.setattr(engines, "best_for", lambda graph, engine=engine: engine)
        trainer = started(*ALIKE[name])
        assert [trainer.iterate().updates for _ in range(2)][-1] > 0
        assert trainer.engines[f"{name.upper()}.optimize_policy"] == engine
        states.append(trees.with_paths(tensors(trainer)["params"]))
    for path, leaf in states[0].items():
        assert_allclose(states[1][path], leaf, atol=2e-4, err_msg=path)


@pytest.mark.slow
@pytest.mark.parametrize(("side", "engine"), [(4, engines.XLA), (256, engines.PLAIN)])
def test_an_update_is_traced_once_whichever_engine_it_gets(side, engine, monkeypatch):
    traces, learn = [], SAC.learn
    monkeypatch.setattr(SAC, "learn", lambda *arguments: traces.append(1) or learn(*arguments))
    networks = dict.fromkeys(("policy_network", "critic_network"), MLP((side, side)))
    trainer = started(SAC(**networks, buffer=PrioritizedReplay(64)), "Pendulum-v1")
    assert (trainer.engines["SAC.optimize_policy"], len(traces)) == (engine, 1)


def test_a_wrong_guess_changes_no_choice():
    for side, engine in (64, engines.XLA), (512, engines.PLAIN):
        for likely in engines.XLA, engines.PLAIN:
            call = Compiled(lambda x: x @ x, squares(side), compile=True, likely=likely)
            assert call.engine == engine
            assert call([np.ones((side, side), np.float32)])[0][0, 0] == side
