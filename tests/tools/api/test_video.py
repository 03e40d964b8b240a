"""`rlzoo evaluate --video`: what is drawn, and what is refused."""

import json
import os
import shutil
import sys
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence
from team_toys import KeyedShifts
from toys import Counter, Lever

import rlzoo
from rlzoo.environments.camera import Camera
from rlzoo.environments.recipes import Recipe
from rlzoo.runs.videos import writing_video
from rlzoo.tools.api.video import filming
from rlzoo.training.experiment import Experiment

QUICK = {"total_steps": 4, "eval_every": 0, "compile": False}


class Drawn(Counter):
    """Grows brighter with each step, in a picture with odd sides. It takes no render_mode."""

    def __init__(self, picture=None):
        super().__init__(length=3)
        self.metadata, self.picture = {"render_fps": 20}, picture

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.np_random.normal(), *rest

    def render(self):
        assert self.render_mode == "rgb_array"
        time = int(self.array[0])
        return self.picture(time) if self.picture else np.full((15, 21, 3), 60 * time, np.uint8)


class Old:
    """With gym's first signatures."""

    observation_space, action_space = Counter().observation_space, Counter().action_space
    metadata = {"video.frames_per_second": 7}  # noqa: RUF012
    reset, step = Counter.reset, Counter.step

    def render(self, mode="human"):
        return np.full((4, 4, 3), 255 * (mode == "rgb_array"))


class DrawnTeam(KeyedShifts):
    def render(self):
        return np.full((4, 4, 4), 255, np.uint8)


class DrawnLever(Lever):
    def render(self):
        return np.full((16, 16, 3), 100 + 100 * self.sign, np.uint8)


def read(path):
    """The frames of an mp4, and their rate."""
    facts, *frames = imageio_ffmpeg.read_frames(path)
    shape = *facts["size"][::-1], 3
    return np.stack([np.frombuffer(x, np.uint8).reshape(shape) for x in frames]), facts["fps"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("video") / "run"
    return rlzoo.train(algorithm="probe", env="test_video:Drawn", run_dir=folder, **QUICK).run_dir


def test_an_mp4_holds_every_step_and_the_scores_are_the_same(run, command):
    name = "-é 100%d: run.MP4"
    Path(name).write_text("older")
    status, output, errors = command("evaluate", run, "--episodes=2", "--json", f"--video={name}")
    assert status == 0 and f"Wrote {name}" in errors and os.listdir() == [name]
    assert json.loads(output)["returns"] == rlzoo.evaluate(run, 2).returns
    frames, fps = read(Path(name).resolve())
    assert fps == 20 and frames.shape == (8, 16, 22, 3)
    np.testing.assert_allclose(frames[:, 4, 4, 0], [0, 60, 120, 180] * 2, atol=8)


def test_a_gif_leaves_out_the_frames_that_it_cannot_show_in_time():
    with writing_video(Path("fast.gif"), 100, (3, 5)) as video:
        for value in range(0, 250, 50):
            video.add(np.full((3, 5, 3), value, np.uint8))
    with Image.open("fast.gif") as gif:
        shown = [
            (x.convert("L").getpixel((0, 0)), x.info["duration"])
            for x in ImageSequence.Iterator(gif)
        ]
    assert shown == [(0, 20), (100, 20), (200, 20)]


@pytest.mark.parametrize(
    ("source", "fps"),
    [
        ("CartPole-v1", 50),
        (lambda: gymnasium.make("Pendulum-v1"), 30),
        ("gym:CartPole-v1", 50),
        ("mpe2.simple_spread_v4:parallel_env", 10),
        ("Hopper-v5", 125),
    ],
)
def test_these_are_filmed_without_a_display(source, fps, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    before = os.environ.keys() - {"PYOPENGL_PLATFORM"}
    with Experiment(env=source).world() as world:
        try:
            with filming(world, Path("film.mp4")) as env:
                env.reset(seed=0)
                env.step(env.action_space.sample())
        except rlzoo.UsageError as error:
            if "finds no OpenGL" in str(error):
                pytest.skip("Neither EGL nor OSMesa is installed.")
            raise
    frames, rate = read("film.mp4")
    assert (len(frames), rate) == (2, fps) and frames.std() > 5
    assert not (os.environ.keys() - before) & {"MUJOCO_GL", "SDL_VIDEODRIVER"}


@pytest.mark.parametrize(("source", "fps"), [(Old, 7), (DrawnTeam, 30)])
def test_adapted_environments_draw_too(source, fps):
    camera = Camera(Recipe(source, {}, ()))
    assert camera.fps == fps and camera.frame().tolist() == [[[255] * 3] * 4] * 4


@pytest.mark.slow
def test_a_meta_learner_is_shown_before_and_after_adapting_to_each_task():
    bindings = ["MetaSampler.tasks = 2", "MetaSampler.episodes = 2", "MLP.hidden = ()"]
    run = rlzoo.train(None, bindings, algorithm="promp", env="test_video:DrawnLever", **QUICK)
    assert rlzoo.evaluate(run, 5, video="tasks.mp4") == rlzoo.evaluate(run, 5)
    # By task, then before and after, with a reset and three steps each.
    sides = read("tasks.mp4")[0][:, 0, 0, 0].reshape(5, 2 * 4) > 100
    assert (sides == sides[:, :1]).all() and len(set(sides[:, 0])) == 2


class Unplayed(Drawn):
    def step(self, action):
        raise AssertionError


@pytest.mark.parametrize(
    ("video", "env", "message"),
    [
        ("film.avi", Unplayed, "must end in .mp4 or .gif"),
        ("", Unplayed, "must end in .mp4 or .gif"),
        ("absent/film.mp4", Unplayed, "No such file or directory"),
        ("folder.mp4", Unplayed, "is not a file"),
        ("kept.mp4", Counter, "Counter cannot be filmed.* gives None"),
        ("kept.mp4", lambda: Unplayed(lambda _: "text"), "gives 'text'"),
        ("kept.mp4", lambda: Unplayed(lambda _: np.ones((4, 4))), r"gives float64\[4, 4\]"),
        ("kept.mp4", lambda: Drawn(lambda t: np.ones((2 + t, 2, 3), int)), "have one size"),
    ],
)
def test_a_refusal_loses_nothing(run, video, env, message):
    Path("kept.mp4").write_text("older")
    Path("folder.mp4").mkdir()
    with pytest.raises(rlzoo.UsageError, match=message):
        rlzoo.evaluate(run, env=env, video=video)
    assert sorted(os.listdir()) == ["folder.mp4", "kept.mp4"]
    assert Path("kept.mp4").read_text() == "older"


def test_a_failure_of_ffmpeg_loses_nothing(run, monkeypatch):
    Path("kept.mp4").write_text("older")
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", shutil.which("false"))
    with pytest.raises(rlzoo.RunError, match=r"kept\.mp4 could not be written"):
        rlzoo.evaluate(run, 1, video="kept.mp4")
    assert os.listdir() == ["kept.mp4"] and Path("kept.mp4").read_text() == "older"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("rlzoo.compiled:CartPole", "is compiled, so it cannot be filmed"),
        ("Hopper-v5", r"(?s)needs EGL or OSMesa.*MUJOCO_GL=absent"),
        (Drawn, r"pip install 'gymnasium\[classic-control\]' 'imageio-ffmpeg>=0\.6'$"),
    ],
)
def test_what_is_lacking_is_named(source, message, monkeypatch):
    with Experiment(env=source).world() as world:
        monkeypatch.setenv("MUJOCO_GL", "absent")
        monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
        with pytest.raises(rlzoo.UsageError, match=message), filming(world, Path("film.mp4")):
            pass
    assert os.listdir() == []


@pytest.mark.parametrize("lacks_opengl", [False, True])
def test_an_environment_that_needs_a_window_is_refused_without_a_display(monkeypatch, lacks_opengl):
    if lacks_opengl:
        monkeypatch.setitem(sys.modules, "pyglet.gl", None)
    monkeypatch.delenv("DISPLAY", raising=False)
    refusal = pytest.raises(rlzoo.UsageError, match=r"no display.*xvfb-run")
    with Experiment(env="Foraging-5x5-2p-1f-v3").world() as world, refusal:
        filming(world, Path("film.mp4")).__enter__()
    assert not os.listdir()
