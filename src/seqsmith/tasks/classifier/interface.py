"""How this task plugs in."""

from seqsmith.tasks.classifier.model import Classifier
from seqsmith.tasks.classifier.settings import ClassifierSettings
from seqsmith.tasks.interface import Interface


class ClassifierInterface(Interface):
    model_type, settings = Classifier, ClassifierSettings
    dataset = "seqsmith.tasks.classifier.training:ClassifierDataset"
    engine = "seqsmith.tasks.encoder.network:LabellingEngine"
    graph = "seqsmith.tasks.encoder.graph:write"
