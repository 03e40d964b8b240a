"""From format 1, in which each algorithm had a layout of its own for its torso, heads and Adam."""

from collections.abc import Callable, Collection
from typing import Any

Tree = Any

_SIGNALS = ({"predictor", "frozen"}, {"phi", "forward", "inverse"}, {"images", "network"})
# These flattened images, and had no setting for it.
_WITHOUT_ENCODERS = ("VPG", "TD3", "IPPO", "MADDPG", "MetaLearner", "ModelLearning")


def with_shared_parts(checkpoint: Tree, lineage: Collection[str]) -> Tree:
    """`lineage` names the classes of the run's algorithm. A plugin's own layout stays as it is."""
    checkpoint = _with_keras_statistics(checkpoint)
    policy = checkpoint["policy"]
    for name, key, of_policy, of_state in _LAYOUTS:
        if name in lineage and key in policy["params"]:
            checkpoint["policy"] = {**policy, "params": of_policy(dict(policy["params"]))}
            if tensors := checkpoint.get("training", {}).get("tensors"):
                tensors["algorithm"] = of_state(dict(tensors["algorithm"]))
            break
    return checkpoint


def with_flattened_images(text: str, checkpoint: Tree) -> str:
    """A binding for a class that the run does not use has no effect."""

    def has_axes(node: Tree) -> bool:
        if isinstance(node, dict):
            return node["low"].ndim > 1 if node.get("kind") == "Box" else has_axes([*node.values()])
        return isinstance(node, list) and any(map(has_axes, node))

    if not has_axes(checkpoint["policy"]["spaces"]):
        return text
    return text + "".join(f"{name}.image_encoder = None\n" for name in _WITHOUT_ENCODERS)


def with_raw_team_observations(text: str, checkpoint: Tree) -> str:
    """MADDPG standardised only where its `normalize` said so."""
    is_team = "agents" in checkpoint["policy"]["spaces"]
    return f"{text}MADDPG.normalize_observations = False\n" if is_team else text


def with_unpadded_agents(text: str, checkpoint: Tree) -> str:
    """Each kind of agent had a group of its own, however many there were."""
    is_large = len(checkpoint["policy"]["spaces"].get("agents", ())) > 8
    return f"{text}train.pad_observations = False\n" if is_large else text


def _with_keras_statistics(node: Tree) -> Tree:
    if isinstance(node, dict):
        if node.keys() == {"trainable", "frozen"} and type(node["frozen"]) is list:
            return {"trainable": node["trainable"], "statistics": {"values": node["frozen"]}}
        return {key: _with_keras_statistics(value) for key, value in node.items()}
    return type(node)(map(_with_keras_statistics, node)) if type(node) in (list, tuple) else node


def _moved(adam: Tree, layout: Callable[[Tree], Tree]) -> Tree:
    """Adam's moments, for weights in another layout."""
    return adam and {**adam, "mean": layout(adam["mean"]), "square": layout(adam["square"])}


def _policy(network: Tree) -> Tree:
    return {"policy": {"network": network}}


def _acting(key: str, exploration: str = "") -> Callable[[Tree], Tree]:
    def of_policy(params: Tree) -> Tree:
        more = {"exploration": params.pop(exploration)} if exploration else {}
        return {"encoders": [], **_policy(params.pop(key)), **more, **params}

    return of_policy


def _on_policy(state: Tree) -> Tree:
    def signal(own: Tree) -> Tree:
        params = own.get("params") if isinstance(own, dict) else None
        if not isinstance(params, dict) or params.keys() not in _SIGNALS:
            return own
        return {"optimizer" if key == "adam" else key: x for key, x in own.items()}

    state["signals"] = {name: signal(own) for name, own in state["signals"].items()}
    if "policy_step" in state:
        state["policy_step"] = _moved(state["policy_step"], lambda x: {"policy": x})
    return {"optimizer": state.pop("adam"), "cloning": state.pop("cloning_adam"), **state}


def _bc(state: Tree) -> Tree:
    return {"cloning": state.pop("adam"), **state}


def _actor_and_critics(state: Tree, names: tuple[str, str], actor: Tree, critics: Tree) -> Tree:
    """`actor` and `critics` give the new layouts of the weights that are stored under `names`."""
    params = {**actor(state.pop(names[0])), **critics(state.pop(names[1]))}
    optimizer = {
        "policy": _moved(state.pop("actor_adam"), actor),
        "value": _moved(state.pop("critic_adam"), critics),
    }
    if targets := state.pop("targets", None):
        target = {**actor(targets[names[0]]), **critics(targets[names[1]])}
    else:
        target = critics(state.pop("target_critics"))
    return {**state, "params": params, "optimizer": optimizer, "target": target}


def _sac(state: Tree) -> Tree:
    def actor(old: Tree) -> Tree:
        return {**_policy(old["network"]), **{k: x for k, x in old.items() if k != "network"}}

    def critics(old: Tree) -> Tree:
        return {"encoders": old["encoders"], "value": old["networks"]}

    return _actor_and_critics(state, ("actor", "critics"), actor, critics)


def _td3(state: Tree) -> Tree:
    return _actor_and_critics(state, ("actor", "critics"), _policy, lambda x: {"value": x})


def _dqn(state: Tree) -> Tree:
    def layout(old: Tree) -> Tree:
        return {**_policy(old["actions"]), **{k: x for k, x in old.items() if k != "actions"}}

    optimizer = {"policy": _moved(state.pop("adam"), layout)}
    return {**state, **{k: layout(state[k]) for k in ("params", "target")}, "optimizer": optimizer}


def _planner(params: Tree) -> Tree:
    planner = {"network": params["encoder"]["z"], "prior": params["prior"], "plan": params["plan"]}
    return {"encoders": [], "policy": planner, "normalizer": params["normalizer"]}


def _model_learning(state: Tree) -> Tree:
    state = _dqn(state)
    state["optimizer"] |= {name: state.pop(f"{name}_adam") for name in ("encoder", "prior")}
    return state


def _svg_head(old: Tree) -> Tree:
    return {"network": old["mean"], "log_deviation": old["log_deviation"]}


def _svg_policy(params: Tree) -> Tree:
    return {**params, "encoders": [], "policy": _svg_head(params["policy"])}


def _svg(state: Tree) -> Tree:
    optimizer = {
        "policy": _moved(state.pop("policy_adam"), _svg_head),
        "value": state.pop("value_adam"),
    }
    params = {"policy": _svg_head(state.pop("policy")), "value": state.pop("value")}
    target, anchor = state.pop("target_value"), _svg_head(state["anchor"])
    return {**state, "params": params, "optimizer": optimizer, "target": target, "anchor": anchor}


def _meta_layout(old: Tree) -> Tree:
    rates = (
        {"inner_rates": {"encoders": [], "policy": old["inner_rates"]}}
        if "inner_rates" in old
        else {}
    )
    return {**old, "encoders": [], **rates}


def _meta_policy(params: Tree) -> Tree:
    return {**_meta_layout(params), "normalizer": ()}


def _meta(state: Tree) -> Tree:
    if "adam" in state:
        state["optimizer"] = _moved(state.pop("adam"), _meta_layout)
    else:
        state["outer_step"] = _moved(state["outer_step"], _meta_layout)
    if "adapted" in state:
        state["adapted"] = {"policy": state["adapted"]}
    return {**state, "params": _meta_layout(state["params"])}


def _team_policy(params: Tree) -> Tree:
    return {**params, "encoders": [[] for _ in params["policy"]]}


def _ippo(state: Tree) -> Tree:
    """The moments of the returns get an axis of signals."""
    returns = state["returns"] and {name: x[:, None] for name, x in state["returns"].items()}
    return {"optimizer": state.pop("adam"), **state, "returns": returns}


def _team_actors(actors: Tree) -> Tree:
    return {"policy": [{"network": group} for group in actors]}


def _maddpg_policy(params: Tree) -> Tree:
    own = {"normalizer": params["normalizer"], "exploration": params["deviation"]}
    return _team_policy({**_team_actors(params["actors"]), **own})


def _maddpg(state: Tree) -> Tree:
    return _actor_and_critics(state, ("actors", "critics"), _team_actors, lambda x: {"value": x})


# A class, a key of its policy's old parameters, and the new layouts of those and of its state.
# A subclass comes before its base.
_LAYOUTS: list[tuple[str, str, Callable[[Tree], Tree], Callable[[Tree], Tree]]] = [
    ("IPPO", "policy", _team_policy, _ippo),
    ("MADDPG", "actors", _maddpg_policy, _maddpg),
    ("ModelLearning", "plan", _planner, _model_learning),
    ("DQN", "actions", _acting("actions", "epsilon"), _dqn),
    ("SAC", "actor", _acting("actor"), _sac),
    ("TD3", "actor", _acting("actor", "deviation"), _td3),
    ("SVG", "policy", _svg_policy, _svg),
    ("MetaLearner", "policy", _meta_policy, _meta),
    ("BC", "policy", dict, _bc),
    ("ActorCritic", "policy", dict, _on_policy),
]
