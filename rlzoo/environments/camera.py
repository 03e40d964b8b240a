"""Getting pictures out of environments, with no display."""

import contextlib
import dataclasses
import inspect
import os
import subprocess
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from rlzoo.core.errors import UsageError
from rlzoo.core.imports import install_hint
from rlzoo.environments.in_turn import InTurn
from rlzoo.environments.keyed import KeyedEnv
from rlzoo.environments.legacy import LegacyEnv
from rlzoo.environments.recipes import Recipe, env_name
from rlzoo.environments.team_reports import TeamReports
from rlzoo.environments.wrappers import layers

_MODE = "rgb_array"
_USUAL_FPS = 30
_OPENGL_TRIAL = """import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100)"""


class Camera:
    """Makes a recipe's environment, `env`, so that it draws into arrays."""

    def __init__(self, recipe: Recipe) -> None:
        self._name = env_name(recipe.source)
        try:
            asked = {**recipe.kwargs, "render_mode": _MODE}
            self.env = dataclasses.replace(recipe, kwargs=asked).make()
        except (TypeError, ValueError, AssertionError):
            # Its maker takes no such argument. Most environments read the attribute late enough.
            self.env = recipe.make()
        adapters = InTurn, KeyedEnv, TeamReports
        self._outer = next(x for x in layers(self.env) if not isinstance(x, adapters))
        self._core = _unwrapped(self._outer)
        if isinstance(self._core, LegacyEnv):
            self._outer = self._core = _unwrapped(self._core.env)
        with contextlib.suppress(AttributeError):
            self._core.render_mode = _MODE
        render = getattr(self._core, "render", None)
        self._takes_mode = bool(render and "mode" in inspect.signature(render).parameters)

    @property
    def fps(self) -> float:
        metadata = getattr(self._outer, "metadata", {})
        rate = metadata.get("render_fps") or metadata.get("video.frames_per_second")
        return float(rate or _USUAL_FPS)

    def frame(self) -> np.ndarray:
        """As [height, width, 3] bytes."""
        try:
            picture = self._core.render(mode=_MODE) if self._takes_mode else self._render()
        except NotImplementedError:
            picture = None
        except gymnasium.error.DependencyNotInstalled as error:
            hint = install_hint(str(error).split()[0]) or f" {error}"
            raise UsageError(f"To draw, {self._name} needs another package.{hint}") from error
        except Exception as error:
            # pyglet's errors are of many kinds, and environments wrap them in their own.
            if os.getenv("DISPLAY") or "pyglet" not in "".join(traceback.format_exception(error)):
                raise
            raise UsageError(
                f"{self._name} draws only in a window, and there is no display. Put `xvfb-run` "
                "before the command. On Debian that needs the packages xvfb and libglu1-mesa."
            ) from error
        array = np.asarray(picture)
        if array.ndim != 3 or array.shape[2] not in (3, 4) or array.dtype.kind not in "iu":
            given = f"{array.dtype}{list(array.shape)}" if array.ndim else repr(picture)[:80]
            raise UsageError(
                f"{self._name} cannot be filmed: with render_mode='{_MODE}', its render() must "
                f"give uint8[height, width, 3], and gives {given}."
            )
        return np.ascontiguousarray(array[..., :3], np.uint8)

    def prepare_opengl(self) -> None:
        """Gymnasium's MuJoCo tasks would try a window first, and fail without a display."""
        if hasattr(self._core, "mujoco_renderer"):
            os.environ["MUJOCO_GL"] = _working_opengl()

    def _render(self) -> Any:
        return self._outer.render() if hasattr(self._outer, "render") else None


@contextlib.contextmanager
def without_display() -> Iterator[None]:
    """Keeps pygame from looking for a screen or for sound. What is set here is unset again."""
    unset = {"SDL_VIDEODRIVER", "SDL_AUDIODRIVER", "MUJOCO_GL"} - os.environ.keys()
    os.environ.update(dict.fromkeys(unset - {"MUJOCO_GL"}, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)


def _working_opengl() -> str:
    """Each is tried in a process of its own, because a process can load only one."""
    problems = []
    for backend in [chosen] if (chosen := os.getenv("MUJOCO_GL")) else ["egl", "osmesa", "glfw"]:
        command = [sys.executable, "-P", "-c", _OPENGL_TRIAL]
        env = {**os.environ, "MUJOCO_GL": backend}
        trial = subprocess.run(command, env=env, capture_output=True, text=True)
        if trial.returncode == 0:
            return backend
        problem = trial.stderr.strip().rpartition("\n")[2] or f"status {trial.returncode}"
        problems.append(f"\n  MUJOCO_GL={backend}: {problem}")
    remedy = "Unset MUJOCO_GL, or install" if chosen else "Install"
    raise UsageError(
        f"MuJoCo finds no OpenGL to draw with. Without a display it needs EGL or OSMesa. {remedy} "
        f"one: on Debian, `apt-get install libosmesa6`.{''.join(problems)}"
    )


def _unwrapped(env: Any) -> Any:
    return getattr(env, "unwrapped", env)
