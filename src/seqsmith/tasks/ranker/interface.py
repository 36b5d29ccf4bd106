"""How this task plugs in."""

from seqsmith.tasks.interface import Interface
from seqsmith.tasks.ranker.model import Ranker
from seqsmith.tasks.ranker.settings import RankerSettings


class RankerInterface(Interface):
    model_type, settings = Ranker, RankerSettings
    dataset = "seqsmith.tasks.ranker.training:RankerDataset"
    engine = "seqsmith.tasks.encoder.network:LabellingEngine"
    graph = "seqsmith.tasks.ranker.graph:write"
