"""The part that needs TensorFlow: checking a case, and taking a run from any state to its score."""

import contextlib
import copy
import dataclasses
import math
from pathlib import Path
from typing import Any

from rlzoo.configuration.statements import Binding
from rlzoo.core import registry
from rlzoo.core.errors import RunError, UsageError
from rlzoo.environments.factory import env_name
from rlzoo.runs.folder import RunFolder
from rlzoo.runs.trackers import require_tracker
from rlzoo.samplers.evaluation import Evaluation
from rlzoo.samplers.meta.sampler import adaptation_steps
from rlzoo.tools.api.experiments import configured
from rlzoo.tools.api.policies import evaluate
from rlzoo.tools.api.record import record
from rlzoo.tools.api.train import reopen, start
from rlzoo.tools.benchmark.cases import Case, Run
from rlzoo.tools.benchmark.folders import SuiteRunFolder
from rlzoo.tools.benchmark.jobs import Facts, Job
from rlzoo.tools.benchmark.metric_check import refuse_misspelt
from rlzoo.training.protocols import TaskSampler

_MACRO = "DEMONSTRATIONS"
_EARLY_EPISODES = 20


def check(case: Case) -> Facts:
    """Refuses what `train` would before it traces, which takes seconds and needs demonstrations."""
    statements = copy.deepcopy(case.statements)
    if case.teacher:
        statements.bindings.append(Binding("", _MACRO, "", "unrecorded", case.where))
    with configured(statements, {}) as (experiment, builder):
        if experiment.algorithm is None or experiment.total_steps is None:
            raise UsageError("No algorithm is given. Name one, or bind train.algorithm.")
        require_tracker(experiment.track)
        lacking = [key for key in case.metric.info_keys if key not in experiment.info_keys]
        unlisted = [key for key in case.metric.info_keys if key not in experiment.log_info]
        log_info = (*experiment.log_info, *lacking) if lacking else ()
        experiment = dataclasses.replace(experiment, log_info=log_info or experiment.log_info)
        assert experiment.algorithm
        with experiment.world() as world, contextlib.closing(world.make_python_env()):
            algorithm = experiment.algorithm.with_spaces(world.spaces)
            algorithm.sampler.open(world).close()
            for key in () if isinstance(algorithm.sampler, TaskSampler) else unlisted:
                refuse_misspelt(key, world, case.metric_where)
        if experiment.initial_weights is not None:
            RunFolder(experiment.initial_weights).require_run()
        builder.refuse_unused(but_gins=True)
    if case.adaptation_steps is not None:
        if not isinstance(algorithm.sampler, TaskSampler):
            raise UsageError(f"{algorithm.gin_name()} is no meta-learner, so it cannot adapt.")
        adaptation_steps(algorithm, case.adaptation_steps)
    kind = type(algorithm)
    name = registry.name_of(kind) or kind.__name__
    cores = experiment.threads + getattr(algorithm.sampler, "workers", 0)
    own = {
        target if "." in target else f"{kind.gin_name()}.{target}": values
        for target, values in kind.search_space.items()
        if "." in target or target in kind.settings()
    }
    task, steps = env_name(experiment.env), experiment.total_steps or 1
    return Facts(name, task, experiment.threads, steps, cores, log_info, own)


def train_and_score(job: Job, root: Path) -> dict[str, Any]:
    """The fields of the run's evaluation."""
    assert job.run
    run, case, folder = job.run, job.case, SuiteRunFolder(root, job.run)
    keys: Any = {"log_info": job.log_info} if job.log_info else {}
    if folder.can_resume():
        folder.point_at_demonstrations()
        live = None if folder.read_summary() else reopen(folder.path)
    else:
        folder.clear()
        gin = [case.statements.text, *_demonstrated(run, root)]
        live = start(gin_param=gin, seed=run.seed, run_dir=folder.path, **keys)
    trial: Any = {"seed": run.seed, "adaptation_steps": case.adaptation_steps}
    with live or contextlib.nullcontext():
        if live and job.share:
            live.advance(max(math.ceil(job.share * live.total_steps) - live.step, 0))
            return _fields(live.evaluate(min(case.episodes, _EARLY_EPISODES), **trial), case)
        if live:
            live.advance()
    return _fields(evaluate(folder.path, case.episodes, **trial, **keys), case)


def _fields(evaluation: Evaluation, case: Case) -> dict[str, Any]:
    if math.isnan(case.metric.of(fields := dataclasses.asdict(evaluation))):
        raise RunError(
            f"Its evaluation has no '{case.metric.name}' to be scored by. A key of `info` must "
            "hold a finite number in some episode."
        )
    return fields


def _demonstrated(run: Run, root: Path) -> list[str]:
    """Records the teacher into the run's folder, and gives the binding that names the dataset."""
    if run.teacher is None:
        return []
    teacher, dataset = SuiteRunFolder(root, run.teacher), SuiteRunFolder(root, run).demonstrations
    if not teacher.score.exists():
        raise RunError(f"Its demonstrations were to come from {run.teacher.name}, which failed.")
    record(teacher.path, dataset, seed=run.seed, **dataclasses.asdict(run.case.recording))
    return [f"{_MACRO} = {str(dataset.absolute())!r}"]
