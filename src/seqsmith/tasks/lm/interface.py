"""How this task plugs in."""

from seqsmith.tasks.interface import Interface
from seqsmith.tasks.lm.model import LanguageModel
from seqsmith.tasks.lm.settings import LanguageModelSettings


class LanguageInterface(Interface):
    model_type, settings = LanguageModel, LanguageModelSettings
    dataset = "seqsmith.tasks.lm.training:LanguageDataset"
    engine = "seqsmith.tasks.lm.network:TorchEngine"
    graph = "seqsmith.tasks.lm.graph:write"
