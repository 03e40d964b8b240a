"""The `rlzoo` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import contextlib
import dataclasses
import gc
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from absl.flags import argparse_flags

import rlzoo
from rlzoo.core import interrupts, registry, runtime
from rlzoo.core.errors import RunError, UsageError, exited, nearest
from rlzoo.core.presets import presets


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    options = _parse(list(sys.argv[1:] if argv is None else argv))
    logger, handler = logging.getLogger("rlzoo"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        command = options.pop("command")
        if command not in (_list, _trust, _benchmark, _tune, _report):
            runtime.import_tensorflow()
        if argv is None:
            # The process is the command's own. No collection need visit what it has imported.
            gc.freeze()
        return command(**options) or 0
    except (UsageError, RunError) as error:
        _complain(error)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except interrupts.Terminated:
        raise
    except SystemExit as exit:
        _complain(exited(exit))
        return 1
    finally:
        runtime.drop_unread_output()
        logger.removeHandler(handler)
        logger.propagate = True
        logger.setLevel(level)


def _say(result: object) -> None:
    # A reader such as `head` may leave early, which is no failure of the command.
    with contextlib.suppress(BrokenPipeError):
        print(result)


def _complain(problem: object) -> None:
    # With nobody left to read it, the exit status still has to tell.
    with contextlib.suppress(OSError):
        print(f"rlzoo: error: {problem}", file=sys.stderr)


def parsers() -> tuple[argparse.ArgumentParser, dict[str, Any]]:
    """That of the whole command line, and each command's by its name."""
    parser = argparse_flags.ArgumentParser(
        prog="rlzoo",
        description="Train and evaluate reinforcement-learning agents.",
        inherited_absl_flags=None,
    )
    parser.add_argument("--version", action="version", version=metadata.version("rlzoo"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, function: Callable[..., Any], summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name, help=summary, description=summary, allow_abbrev=False, inherited_absl_flags=None
        )
        command.set_defaults(command=function)
        return command

    env_help = "a Gymnasium id, module:Id-v0, module:callable, or file.py:Name"
    track: Any = {
        "choices": ["mlflow", "wandb", "none"],
        "help": "an experiment tracker to send the run to",
    }
    trust_help = "run the code that the folder names, though the run is not your own"
    flag = add("train", _train, "Train in a new run folder.").add_argument
    flag("--gin_file", action="append", help="a path or a preset; later ones beat earlier ones")
    flag("--gin_param", action="append", help="a binding that beats the files: 'PPO.gamma = 0.98'")
    flag("--algorithm", help="a name from `rlzoo list`")
    flag("--env", help=env_help)
    flag("--dataset", help="a Minari dataset, for offline RL or to fill the replay buffer first")
    flag("--seed", type=int, help="fixes every random number of the run")
    flag("--total_steps", type=_count, help="environment steps to train for")
    flag("--run_dir", help="the folder to write (default: a new one under runs/)")
    flag("--checkpoint_seconds", type=float, help="time between checkpoints")
    flag("--track", **track)

    flag = add("resume", _resume, "Go on exactly where a run stopped.").add_argument
    flag("run_dir")
    flag("--total_steps", type=_count, help="a new total, which stretches the schedules")
    flag("--track", **track)
    flag("--trust", action="store_true", help=trust_help)

    flag = add("evaluate", _evaluate, "Score a run's policy.").add_argument
    flag("run_dir")
    flag("--episodes", type=_count, default=10, help="episodes, or tasks (default: 10)")
    flag("--env", help=f"in place of the run's: {env_help}")
    flag("--seed", type=int, default=0, help="chooses the episodes")
    flag("--checkpoint", choices=["last", "best"], default="last")
    flag("--stochastic", action="store_true", help="sample actions as in training")
    flag("--adaptation_steps", type=_count, help="of a meta-learner (default: as in training)")
    flag("--opponent", help="in a game: random, self, or another run's folder")
    flag("--log_info", action="append", metavar="KEY", help="of `info`, in place of the run's")
    flag("--video", help="a file to draw the episodes in, such as run.mp4 or run.gif")
    flag("--json", action="store_true", dest="as_json", help="print one JSON object")
    flag("--trust", action="store_true", help=trust_help)

    flag = add("record", _record, "Write a run's episodes as a Minari dataset.").add_argument
    flag("run_dir")
    flag("--output", required=True, help="the dataset's folder, new or empty")
    flag("--episodes", type=_count, default=10, help="how many (default: 10)")
    flag("--env", help=f"in place of the run's: {env_help}")
    flag("--seed", type=int, default=0, help="chooses the episodes")
    flag("--checkpoint", choices=["last", "best"], default="last")
    flag("--stochastic", action="store_true", help="sample actions as in training")
    flag("--random_episodes", type=_count, default=0, help="how many more, of random actions")
    flag("--trust", action="store_true", help=trust_help)

    flag = add("export", _export, "Write a run's policy for use without rlzoo.").add_argument
    flag("run_dir")
    flag("--format", required=True, choices=["savedmodel", "litert", "onnx"])
    flag("--output", required=True, help="a new file or folder")
    flag("--checkpoint", choices=["last", "best"], default="last")
    flag("--trust", action="store_true", help=trust_help)

    flag = add("trust", _trust, "Sign runs as your own, whatever code they name.").add_argument
    flag("dirs", nargs="+", metavar="DIR", help="a run, a suite's output, or any folder of runs")

    benchmark = add("benchmark", _benchmark, "Train and score every run of a suite.")
    flag = benchmark.add_argument
    flag("suite", help="a path, or a name from `rlzoo list`")
    flag(
        "--output_dir", required=True, help="finished runs in it are kept, and broken ones resumed"
    )
    flag("--seeds", type=_count, help="how many, if not as many as the suite says")

    tune = add("tune", _tune, "Search for hyperparameters, and write the best as best.gin.")
    flag = tune.add_argument
    flag("study", help="the path of its TOML file")
    flag("--output_dir", required=True, help="a study that was stopped or killed goes on in it")
    flag("--trials", type=_count, help="how many in all, if not as many as the study says")
    for command in benchmark, tune:
        flag = command.add_mutually_exclusive_group().add_argument
        flag("--jobs", type=_count, help="runs at a time on this machine (default: 1)")
        flag("--ray_address", help="a Ray cluster to run on, such as host:6379")

    flag = add("report", _report, "Write report.html into the first folder.").add_argument
    flag("dirs", nargs="+", metavar="DIR", help="a suite's or a study's output, or any runs")
    flag("--metric", help="a key of `info`, or a column of metrics.csv (default: the runs' own)")
    flag("--minimize", action="store_const", const=True, help="a lower value of it is better")
    pairs: Any = {"nargs": 2, "action": "append"}
    flag(
        "--label", **pairs, metavar=("NAME", "TEXT"), help="renames a method, a case or the metric"
    )
    flag("--title", **pairs, metavar=("TASK", "TEXT"), help="of a task's figures; '' leaves it out")
    flag("--smoothing", type=_count, default=1, help="rows in a curve's moving mean (default: 1)")

    add("list", _list, "List the algorithms, presets and suites.")
    flag = add("describe", _describe, "Show the gin fields of an algorithm or a part.").add_argument
    flag("name", help="such as ppo, Rollouts, train or module:Class")

    check = add("check", _check, "Test an algorithm or an environment for conformance.")
    flag = check.add_mutually_exclusive_group(required=True).add_argument
    flag("--algorithm", help="a name from `rlzoo list`, or module:Class")
    flag("--env", help=env_help)
    check.add_argument("--gin_param", action="append", help="a binding that changes its settings")
    return parser, commands.choices


def _parse(argv: list[str]) -> dict[str, Any]:
    parser, commands = parsers()
    if argv and not argv[0].startswith("-") and argv[0] not in commands:
        parser.error(f"there is no command '{argv[0]}'.{nearest(argv[0], commands)}")
    options, unknown = parser.parse_known_args(argv)
    if unknown:
        chosen, name = commands.get(argv[0], parser), unknown[0].partition("=")[0]
        chosen.error(f"'{name}' is not understood.{nearest(name, chosen._option_string_actions)}")
    return vars(options)


def _count(text: str) -> int:
    """A whole number, which may be written as 1e6."""
    try:
        if float(text).is_integer():
            return int(float(text))
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a whole number")


def _train(**options: Any) -> None:
    rlzoo.train(**options)


def _resume(**options: Any) -> None:
    rlzoo.resume(**options)


def _evaluate(as_json: bool, **options: Any) -> None:
    from rlzoo.core.files import json_text

    # Environments print, from Python and from C, and standard output is for the result alone.
    with runtime.printing_to_stderr():
        evaluation = rlzoo.evaluate(**options)
    _say(json_text(dataclasses.asdict(evaluation)) if as_json else evaluation.summary())


def _record(**options: Any) -> None:
    rlzoo.record(**options)


def _export(**options: Any) -> None:
    rlzoo.export(**options)


def _trust(dirs: list[str]) -> None:
    from rlzoo.configuration.signatures import trust

    _say("\n".join(map(str, trust(*dirs))))


def _benchmark(**options: Any) -> int:
    outcome = rlzoo.benchmark(**options)
    _say(outcome)
    return 0 if outcome.passed else 1


def _tune(**options: Any) -> int:
    outcome = rlzoo.tune(**options)
    _say(outcome)
    return 0 if outcome.passed else 1


def _report(dirs: list[str], label: Any, title: Any, **options: Any) -> None:
    _say(rlzoo.report(*dirs, labels=dict(label or ()), titles=dict(title or ()), **options))


def _list() -> None:
    from rlzoo.tools.benchmark.suites import bundled_suites

    sections = {
        "Algorithms": [(entry.name, _origin(entry)) for entry in registry.entries()],
        "\nPresets": [(name, _first_comment(path)) for name, path in presets().items()],
        "\nSuites": list(bundled_suites().items()),
    }
    for title, rows in sections.items():
        _say(title)
        width = max(len(name) for name, _ in rows)
        for name, remark in rows:
            _say(f"  {name:<{width}}  {remark}")


def _origin(entry: registry.Entry) -> str:
    if entry.origin == "rlzoo":
        return "built in"
    runtime.import_tensorflow()
    try:
        registry.load(entry.name)
    except UsageError as error:
        return f"{entry.origin}  NOT USABLE: {error}"
    return entry.origin


def _first_comment(path: Path) -> str:
    line = path.read_text("utf-8-sig", "replace").partition("\n")[0]
    return line.lstrip("# ") if line.startswith("#") else ""


def _describe(name: str) -> None:
    from rlzoo.configuration.description import describe

    _say(describe(name))


def _check(algorithm: str | None, env: str | None, gin_param: list[str] | None) -> int:
    if env is not None:
        report = rlzoo.check_env(env, gin_param)
    else:
        report = rlzoo.check_algorithm(algorithm or "", gin_param)
    _say(report)
    return 0 if report.passed else 1
