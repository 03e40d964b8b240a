"""The stages of a schedule at work: each is a compiled call over the run's state."""

from rlzoo.stages.collecting import Collecting
from rlzoo.stages.imagining import Imagining
from rlzoo.stages.iteration import Iteration
from rlzoo.stages.updating import Updating

__all__ = ["Collecting", "Imagining", "Iteration", "Updating"]
