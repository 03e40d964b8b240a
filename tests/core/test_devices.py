import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from toys import assert_same_run, started, stop_at

import rlzoo
from rlzoo.algorithms.dqn import DQN
from rlzoo.buffers import Replay
from rlzoo.core import devices, runtime
from rlzoo.maths.slots import Slot
from rlzoo.networks import MLP

# Its actions are int32, and enough of them to be stored in blocks.
SMALL = DQN(network=MLP((4,)), buffer=Replay(1_100_000), warmup_steps=32, batch_size=4)
RUN = {"algorithm": SMALL, "env": "rlzoo.compiled:CartPole", "total_steps": 128, "eval_every": 0}

ON_THE_SECOND = """
import gc, os, sys
import rlzoo

assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
train = rlzoo.train
assert "keras" not in sys.modules
import tensorflow as tf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
places = set()

def look(event):
    places.update(x.device[-5:] for x in gc.get_objects() if issubclass(type(x), tf.Variable))

train("ppo_cartpole", device="cpu:1", total_steps=1, run_dir="run", callbacks=[look])
assert places == {"CPU:1"}, places
assert tf.keras.layers.Dense(2)(tf.ones([1, 3])).shape == (1, 2)
"""


@pytest.mark.slow
def test_a_run_lies_on_the_chosen_device_and_opens_where_that_is_missing(command):
    env = {name: x for name, x in os.environ.items() if name != "TF_FORCE_GPU_ALLOW_GROWTH"}
    done = subprocess.run([sys.executable, "-c", ON_THE_SECOND], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert command("evaluate", "run", "--episodes", 1)[0] == 0
    status, _, errors = command("resume", "run", "--total_steps", 10**4)
    assert status == 2 and "'cpu:1', and TensorFlow sees only CPU:0" in errors
    assert Path("run/summary.json").exists()


@pytest.mark.parametrize(
    ("name", "found"),
    [("gpu", "GPU:0"), ("GPU:1", "GPU:1"), ("CPU", "CPU:0"), ("GPU:2", None), ("cuda", None)],
)
def test_names_of_devices(name, found, monkeypatch):
    monkeypatch.setattr(devices, "available", lambda: ["CPU:0", "GPU:0", "GPU:1"])
    assert devices.find(name) == found


@pytest.mark.slow
def test_state_in_a_gpus_types_gives_the_same_run(monkeypatch):
    plain = rlzoo.train(**RUN, device="CPU")
    monkeypatch.setattr(devices, "current", lambda: "GPU:0")
    types = {v.dtype for s in started(**RUN)._slots.values() for v in s._variables}
    assert tf.uint32 in types and tf.int32 not in types
    stopped = rlzoo.train(**RUN, device="CPU", callbacks=[stop_at(64)])
    assert_same_run(plain, rlzoo.resume(stopped))
    negative = Slot("numbers", np.int32([-(2**31), -1, 7])).arrays()
    assert negative.dtype == np.int32 and negative.tolist() == [-(2**31), -1, 7]


def test_xlas_pool_is_off_just_when_tensorflow_is_given_one_thread(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--other")
    tf.constant(0)
    runtime.use_threads(1)
    assert os.environ["XLA_FLAGS"] == (alone := "--other --xla_cpu_multi_thread_eigen=false")
    runtime.use_threads(2)
    assert os.environ["XLA_FLAGS"] == alone, "It is too late for that in this process."
    monkeypatch.setattr(tf.config.threading, "set_intra_op_parallelism_threads", lambda _: None)
    runtime.use_threads(2)
    assert os.environ["XLA_FLAGS"] == "--other"
