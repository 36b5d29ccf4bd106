"""How this task plugs in."""

from seqsmith.tasks.interface import Interface
from seqsmith.tasks.tagger.model import Tagger
from seqsmith.tasks.tagger.settings import TaggerSettings


class TaggerInterface(Interface):
    model_type, settings = Tagger, TaggerSettings
    dataset = "seqsmith.tasks.tagger.training:TaggerDataset"
    engine = "seqsmith.tasks.encoder.network:LabellingEngine"
    graph = "seqsmith.tasks.encoder.graph:write"
