from seqsmith.training.recipe import complete, with_defaults


def transducer_recipe(corpus, given, resources):
    s = with_defaults(
        given,
        arch="transducer",
        hidden=128,
        embedding=64,
        layers=1,
        encoder_layers=1,
        members=1,
        ngrams=0 if corpus.conditions else 7,
        made_up=0.0,
        dropout=0.3,
        weight_dropout=0.0,
        label_smoothing=0.0,
        batch_tokens=200,
        optimizer="muon",
        rate=0.015,
        adam_rate=0.008,
        weight_decay=0.1,
        best_by="token-error",
        warmup=20,
    )
    return complete(s, 1000, 100000)
