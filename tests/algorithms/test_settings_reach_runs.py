"""Settings that no preset changes still reach a run."""

import dataclasses

import pytest
from features import ALGORITHMS, configured, environment
from toys import saved_tensors

import rlzoo
from rlzoo.buffers import RecentRollouts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("vpg", [("value_batch_size", 4, "params/value")]),
        ("mbpo", [("model_buffer", RecentRollouts(1), "params/value")]),
        ("model-learning", [("model_loss", "ad_hoc", "plan"), ("data_epsilon", 0.0, "encoder")]),
    ],
)
def test_a_setting_changes_what_is_learnt(name, changes):
    kind = ALGORITHMS[name]
    algorithm, env = configured(kind, []), environment(kind, "Discrete", [])

    def learnt(run_dir, **settings):
        changed = dataclasses.replace(algorithm, **settings)
        rlzoo.train(algorithm=changed, env=env, total_steps=192, eval_every=0, run_dir=run_dir)
        return saved_tensors(run_dir)

    usual = learnt("usual")
    for field, value, part in changes:
        other = learnt(field, **{field: value})
        paths = [path for path in usual if path.startswith(f"algorithm/{part}")]
        assert any(usual[path].tobytes() != other[path].tobytes() for path in paths), field
