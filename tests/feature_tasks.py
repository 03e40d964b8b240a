"""Tasks with any features. Workers import this, so it does not import TensorFlow."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

# From the least to the most that is asked of an algorithm.
ACTIONS = {
    "Box": Box(-1, 2, (2,)),
    "Discrete": Discrete(3),
    "Multi": MultiDiscrete([3, 2]),
    "Hybrid": Dict(push=Box(-1, 2, (1,)), gears=MultiDiscrete([3, 2]), mode=Discrete(3)),
}


class Task(gymnasium.Env):
    """Five steps of noise, in a family of tasks. It insists on allowed actions."""

    def __init__(self, actions, features):
        self.action_space, self.is_masked = ACTIONS[actions], "Masks" in features
        self.observation_space = Box(-1, 1, (3,))
        if "Images" in features:
            picture = Box(0, 255, (20, 21, 1), np.uint8)
            self.observation_space = Dict(picture=picture, vector=self.observation_space)
        self.sign, self.has_goals = 1, "Goals" in features
        if self.has_goals:
            goals = {key: Box(-1, 1, (1,)) for key in ("achieved_goal", "desired_goal")}
            self.observation_space = Dict(observation=self.observation_space, **goals)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal)[..., 0]

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return False

    def sample_tasks(self, count):
        return list(self.np_random.choice([-1, 1], count))

    def set_task(self, task):
        self.sign = task

    def show(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        observation = self.observation_space.sample()
        if self.has_goals:
            observation["desired_goal"] = np.float32([0.5])
        if not self.is_masked:
            return observation, {}
        parts = self.action_space.values() if isinstance(self.action_space, Dict) else None
        choices = [x for x in parts or [self.action_space] if not isinstance(x, Box)]
        counts = np.hstack([x.n if isinstance(x, Discrete) else x.nvec for x in choices])
        self.mask = np.concatenate([self.np_random.permutation(n) > 0 for n in counts], dtype="i1")
        return observation, {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action) and self.allows(action), action
        self.time += 1
        reward = self.sign * float(gymnasium.spaces.flatten(self.action_space, action)[0])
        observation, info = self.show()
        if self.has_goals:
            reward = self.compute_reward(observation["achieved_goal"], 0.5, info)
        return observation, reward, self.time == 5, False, info

    def allows(self, action):
        flat = gymnasium.spaces.flatten(self.action_space, action)
        return not self.is_masked or bool(np.all(flat[-len(self.mask) :] <= self.mask))


class TeamTask:
    """Two agents, each in a task of its own, with PettingZoo's parallel interface."""

    possible_agents = agents = ("a", "b")

    def __init__(self, *arguments):
        self.tasks = {agent: Task(*arguments) for agent in self.agents}

    def observation_space(self, agent):
        return self.tasks[agent].observation_space

    def action_space(self, agent):
        return self.tasks[agent].action_space

    def reset(self, seed=None, options=None):
        return self.joined([x.reset(seed=seed + i) for i, x in enumerate(self.tasks.values())])

    def step(self, actions):
        return self.joined([task.step(actions[agent]) for agent, task in self.tasks.items()])

    def joined(self, results):
        return tuple(dict(zip(self.agents, x, strict=True)) for x in zip(*results, strict=True))
