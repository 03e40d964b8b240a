"""`rlzoo describe` knows every part."""

import features
import pytest

from rlzoo.configuration.description import describe
from rlzoo.configuration.names import component_names
from rlzoo.core.component import Component, is_built_in


def test_every_built_in_part_is_described_with_a_meaning_for_each_field():
    names = [name for name in component_names() if is_built_in(Component.kinds[name])]
    assert {"AdamW", "SGD", "Residual", "KerasNetwork", "Cloning"} <= set(names)
    for name in names:
        text, kind = describe(name), Component.kinds[name]
        assert kind.__doc__ and "<factory>" not in kind.__doc__, name
        for field, setting in kind.settings().items():
            is_refused = field in getattr(kind, "refused_fields", ())
            assert setting.metadata["meaning"] and (f"{name}.{field} = " in text) != is_refused


FEATURE_OF = {
    "memory": "Memory",
    "previous_action": "Memory",
    "signals": "Signals",
    "cloning": "Cloning",
    "hindsight": "Goals",
}


@pytest.mark.parametrize("name", features.ALGORITHMS)
def test_an_algorithm_is_described_with_just_what_it_takes(name):
    kind, text = features.ALGORITHMS[name], describe(name)
    taken = features.abilities(kind)[1]
    for field in FEATURE_OF.keys() & kind.settings().keys():
        assert (f"{kind.gin_name()}.{field} = " in text) == (FEATURE_OF[field] in taken), field
    assert ("but for uint8 images" in text) == ("Images" not in taken)


def test_a_field_lists_the_parts_that_it_can_hold():
    lines = describe("sac").splitlines()
    assert "    optimizer/Adam.beta1 = 0.9" in lines
    for field, parts in [("optimizer", "AdamW RMSprop SGD"), ("memory", "GRU LSTM")]:
        at = next(i for i, line in enumerate(lines) if line.startswith(f"SAC.{field} = "))
        assert all(part in lines[at + 2] for part in parts.split())
    assert "Residual" in describe("Network")
