"""A user's gin configurables, which may be imported only once, and a builder of experiments."""

import gin
from toys import Counter

from rlzoo.configuration.builder import Builder
from rlzoo.configuration.resolved import Resolved
from rlzoo.configuration.statements import Statements
from rlzoo.core import gin_state
from rlzoo.training.experiment import Experiment


@gin.configurable
def sized_env(size=3, reward=lambda: 1.0):
    return Counter(length=size, reward=reward())


@gin.configurable
def payment(amount=1.0):
    return amount


def build(*parameters, files=()):
    statements = Statements()
    for name in files:
        statements.add_file(name)
    statements.add_parameters(parameters)
    with gin_state.isolated():
        builder = Builder(statements)
        experiment = builder.build(Experiment)
        builder.refuse_unused()
        return experiment, Resolved(experiment, builder).text()
