"""Someone else's run folder runs none of its code unless it is trusted."""

import concurrent.futures
import dataclasses
import importlib
import shutil
import sys
from pathlib import Path

import gin
import numpy as np
import pytest
from toys import stop_at

import rlzoo
from rlzoo.algorithms.ppo import PPO
from rlzoo.configuration import signatures
from rlzoo.configuration.audit import Audit
from rlzoo.configuration.statements import Statements
from rlzoo.core import registry
from rlzoo.core.presets import presets
from rlzoo.networks import MLP
from rlzoo.runs.folder import RunFolder
from rlzoo.samplers import Rollouts
from rlzoo.tools.api.experiments import policy_settings
from rlzoo.tools.api.saved_run import SavedRun

TINY = {"total_steps": 8, "eval_every": 0, "log_every": 1, "eval_max_steps": 3, "compile": False}
OWN_CODE = """import gymnasium, pathlib
pathlib.Path("ran").touch()
def make(): return gymnasium.make("CartPole-v1")
def stop(event): event.stop()
"""


def tiny(**settings):
    return PPO(sampler=Rollouts(1, 4), epochs=1, **settings)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared") / "run"
    rlzoo.train(algorithm=tiny(), env="CartPole-v1", callbacks=[stop_at(4)], run_dir=folder, **TINY)
    return folder


@pytest.fixture
def sent(trained):
    """Gives a copy of the run with some more lines, and a module beside it that leaves a mark."""
    Path("sent_code.py").write_text(OWN_CODE)
    importlib.invalidate_caches()

    def copy(*lines):
        shutil.copytree(trained, "run", dirs_exist_ok=True)
        with open("run/resolved.gin", "a") as file:
            file.write("\n".join(lines) + "\n")
        return Path("run")

    yield copy
    sys.modules.pop("sent_code", None)


@pytest.fixture
def become(monkeypatch, tmp_path):
    def user(name):
        monkeypatch.setattr(signatures, "_secret_file", lambda: tmp_path / name / "signing/secret")

    return user


CALLS = {
    "load_policy": rlzoo.load_policy,
    "load_critic": rlzoo.load_critic,
    "load_learner": rlzoo.load_learner,
    "replan": rlzoo.replan,
    "export": lambda run, **trust: rlzoo.export(run, "policy", format="litert", **trust),
    "evaluate": lambda run, **trust: rlzoo.evaluate(run, 1, **trust),
    "record": lambda run, **trust: rlzoo.record(run, "dataset", 1, **trust),
    "adapt": lambda run, **trust: rlzoo.adapt(run, None, **trust),
    "resume": rlzoo.resume,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_call_lists_what_would_run_and_runs_it_only_if_trusted(sent, call):
    run = sent("PPO.gamma = @os.makedirs()", "makedirs.name = 'ran'")
    with pytest.raises(rlzoo.UsageError, match=r"(?s)@os\.makedirs\(\).*name = 'ran'.*--trust"):
        call(run)
    assert not Path("ran").exists()
    with pytest.raises(rlzoo.UsageError, match="gamma must be of type float"):
        call(run, trust=True)
    assert Path("ran").exists()


@pytest.mark.parametrize(
    "line",
    [
        "import sent_code",
        "import rlzoo.__main__",
        "import minigrid",
        "include 'other.gin'",
        "train.env = 'sent_code:make'",
        "train.env = 'sent_code:CartPole-v1'",
        "Component.env = 'sent_code:make'",
        "train.env = %X\nX = 'sent_code:make'",
        "train.env = 'os:getcwd'",
        "train.env = 'rlzoo:train'",
        "train.env = 'gymnasium:make'",
        "train.env = @sent_code.make",
        "train.env_kwargs = {'a': [{'b': @os.getcwd()}]}",
        "train.env_kwargs = {@os.getcwd(): 1}",
        "train.env_kwargs = {'xml_file': '../private.xml'}",
        "train.env_kwargs = {'env_id': 'sent_code:Id-v0'}",
        "train.env_kwargs = {'a': @rlzoo.train()}",
        "train.env_kwargs = {'a': @rlzoo.core.files.Path}",
        "train.env_kwargs = {'a': @rlzoo.core.files.os.getcwd()}",
        "train.env_kwargs = {'a': @gin.singleton()}",
        "train.env_kwargs = {'a': @train()}",
        "train.wrappers = [@replace_text]\nimport rlzoo.core.files",
        "train.wrappers = [@RecordVideo]",
        "train.callbacks = [@sent_code.stop]",
        "gain.value = 3",
    ],
)
def test_no_other_way_leads_to_code(sent, line, monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "minigrid", raising=False)
    Path("minigrid.py").write_text(OWN_CODE)
    Path("other.gin").write_text("import sent_code")
    with pytest.raises(rlzoo.UsageError, match="This would run") as refusal:
        rlzoo.resume(sent(line))
    assert line.split()[0] in str(refusal.value) and not Path("ran").exists()


def test_a_saved_member_reads_only_an_enum(sent):
    lines = ["saved_member.kind = @rlzoo.tasks.Lock", "saved_member.name = '__init__'"]
    run = sent("train.env_kwargs = {'a': @rlzoo.configuration.literals.saved_member()}", *lines)
    with pytest.raises(rlzoo.UsageError, match="no member"):
        rlzoo.evaluate(run)


def test_resume_writes_through_no_link(sent, become):
    become("stranger")
    run = sent()
    Path("private").mkdir()
    Path("private/kept").touch()
    (run / "checkpoints/blocks").symlink_to("../../private")
    with pytest.raises(rlzoo.UsageError, match="link run/checkpoints/blocks -> "):
        rlzoo.resume(run)
    assert Path("private/kept").exists() and rlzoo.evaluate(run, 1).returns == [3]


@pytest.mark.parametrize("name", presets())
def test_no_preset_needs_trust(name):
    (statements := Statements()).add_file(name)
    statements.bindings = [b for b in statements.bindings if b.field != "demonstrations"]
    statements.includes.clear()  # A run saves what they say.
    assert Audit().findings(statements) == []


ENVIRONMENT = [
    "import sent_code",
    "train.env = 'sent_code:make'",
    "train.callbacks = [@sent_code.stop]",
]


@pytest.mark.parametrize("trust", [False, True])
def test_a_policy_loads_without_its_environments_code(sent, trained, trust):
    run = sent(*ENVIRONMENT, "sent_code.helper.size = @sent_code.make()")
    seen = np.ones(4)
    assert rlzoo.load_policy(run, trust=trust)(seen) == rlzoo.load_policy(trained)(seen)
    assert not Path("ran").exists()


def test_what_the_caller_replaces_needs_no_trust(sent):
    assert rlzoo.evaluate(sent(*ENVIRONMENT), 1, env="CartPole-v1").returns == [3]
    assert not Path("ran").exists()


@pytest.mark.slow
def test_a_run_is_its_owners_wherever_it_lies_until_its_code_changes(sent, become):
    become("owner")
    run = rlzoo.train(algorithm=tiny(), gin_param=ENVIRONMENT, **TINY)
    moved = Path(shutil.move(run, "moved"))
    text = (moved / "resolved.gin").read_text()
    (moved / "resolved.gin").write_text(text.replace("device = None", "device = 'CPU'"))
    assert rlzoo.evaluate(moved, 1).returns == [3]

    become("stranger")
    assert rlzoo.resume(moved, 12, trust=True).step == 8
    with pytest.raises(rlzoo.UsageError, match="rlzoo trust moved"):
        rlzoo.evaluate(moved)
    assert signatures.trust(".") == [moved]
    for user in "stranger", "owner":
        become(user)
        SavedRun(moved, trust=False).for_environment({})

    (moved / "resolved.gin").write_text(text.replace("sent_code:make", "os:getcwd"))
    with pytest.raises(rlzoo.UsageError, match="os:getcwd"):
        rlzoo.evaluate(moved)


def test_processes_that_start_together_agree_on_a_private_secret(become):
    become("new")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        (secret,) = set(pool.map(lambda _: signatures._lasting_secret(), range(8)))
    assert len(secret) == 64 and Path("new/signing").stat().st_mode & 0o077 == 0


def test_without_a_home_a_process_still_knows_its_runs(sent, become):
    Path("file").touch()
    become("file")
    signatures.sign(folder := RunFolder(sent(*ENVIRONMENT)))
    assert signatures.is_signed(folder)
    with pytest.raises(rlzoo.UsageError, match="XDG_DATA_HOME"):
        signatures.trust("run")


@gin.configurable
def gain(value=1.0):
    return value


@dataclasses.dataclass(frozen=True)
class Level(MLP):
    def apply(self, weights, x):
        return 0 * super().apply(weights, x) + gain() / 8


@pytest.mark.slow
def test_a_users_own_network_keeps_its_bindings_and_can_be_handed_on(become):
    settings = {"env": "Pendulum-v1", **TINY, "total_steps": 4}
    own = {"algorithm": tiny(policy_network=Level(), value_network=Level()), **settings}
    run = rlzoo.train(gin_param="gain.value = 2", **own)
    assert rlzoo.load_policy(run)(np.zeros(3)).tolist() == [0.5]
    values = rlzoo.load_critic(run)(np.zeros((2, 3)))["extrinsic"].values
    assert gain() == 1

    plain = rlzoo.train(**own)
    scale = values / rlzoo.load_critic(plain)(np.zeros((2, 3)))["extrinsic"].values
    assert scale == pytest.approx(2, rel=0.1)
    become("stranger")
    with pytest.raises(rlzoo.UsageError, match="import test_sharing"):
        rlzoo.load_policy(plain)
    assert rlzoo.train(initial_weights=plain, **own).finished


@pytest.mark.parametrize(
    ("lines", "trust"),
    [
        (["train.algorithm = 'mbpo'", "Ensemble.reward = @sent_code.make"], False),
        (["import sent_algorithm", "train.algorithm = 'sent'", "Sent.gamma = 0.5"], True),
    ],
)
def test_nor_does_a_model_or_an_algorithm_of_its_own_bring_that_in(sent, lines, trust, monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    Path("sent_algorithm.py").write_text(
        "import rlzoo, toys\n@rlzoo.register('sent')\nclass Sent(toys.Probe): pass\n"
    )
    with policy_settings(SavedRun(sent(*ENVIRONMENT, *lines), trust)) as experiment:
        assert experiment.algorithm.gamma == (0.5 if trust else 0.99)
    assert not Path("ran").exists()
