"""How this task plugs in."""

from seqsmith.tasks.interface import Interface
from seqsmith.tasks.segmenter.model import Segmenter
from seqsmith.tasks.segmenter.settings import SegmenterSettings


class SegmenterInterface(Interface):
    model_type, settings = Segmenter, SegmenterSettings
    dataset = "seqsmith.tasks.segmenter.training:SegmenterDataset"
    engine = "seqsmith.tasks.encoder.network:LabellingEngine"
    graph = "seqsmith.tasks.encoder.graph:write"
