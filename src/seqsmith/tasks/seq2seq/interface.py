"""How this task plugs in."""

from seqsmith.tasks.interface import Interface
from seqsmith.tasks.seq2seq.model import Seq2SeqModel
from seqsmith.tasks.seq2seq.settings import Seq2SeqSettings


class Seq2SeqInterface(Interface):
    model_type, settings = Seq2SeqModel, Seq2SeqSettings
    dataset = "seqsmith.tasks.seq2seq.training:Seq2SeqDataset"
    engine = "seqsmith.tasks.seq2seq.network:Seq2SeqEngine"
    graph = "seqsmith.tasks.seq2seq.graph:write"
