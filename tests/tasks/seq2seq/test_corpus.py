import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from pairs_kit import unseen_in
from PIL import Image

from seqsmith.data.sources import DataRules, as_source
from seqsmith.errors import DataError, SeqsmithWarning
from seqsmith.tasks.batching import Padder
from seqsmith.tasks.seq2seq.corpus import PairCorpus
from seqsmith.tasks.seq2seq.settings import Seq2SeqSettings
from seqsmith.training.job import Job

pytestmark = pytest.mark.filterwarnings("error")

LEXICON = [(f"w{number}", " ".join(str(number * 7))) for number in range(100, 300)]


def load(data, valid=None, **settings):
    job = Job("seq2seq", as_source(data), valid and as_source(valid), Path(), {}, False, 0)
    return PairCorpus(job, Seq2SeqSettings(**settings), None)


def decoded(corpus, examples):
    """From the arrays, which are what training sees."""
    sides = (corpus.source, examples.sources), (corpus.target, examples.targets)
    texts = ([side.native.decode(ids[:-1].tolist()) for ids in arrays.parts()] for side, arrays in sides)
    pairs = list(zip(*texts, strict=True))
    assert pairs == [pair[:2] for pair in examples.pairs]
    return pairs


def test_the_variants_of_a_source_are_held_out_together():
    pairs = LEXICON + [(source, target + " 0") for source, target in LEXICON]
    corpus = load(pairs)
    train, valid = decoded(corpus, corpus.train), decoded(corpus, corpus.valid)
    assert sorted(train + valid) == sorted(pairs)
    assert len(valid) == 2 * len(dict(valid)) > 0
    assert not dict(train).keys() & dict(valid).keys()


@pytest.mark.parametrize(("count", "share", "held"), [(200, 0, 0), (2, 0.99, 1), (1, 0.5, 0)])
def test_the_share_that_is_held_out_leaves_something_to_train_on(count, share, held):
    corpus = load(LEXICON[:count], holdout=share)
    assert (len(corpus.train), len(corpus.valid or ())) == (count - held, held)


def test_by_default_little_data_is_all_trained_on():
    assert load(LEXICON[:99]).valid is None
    assert load(LEXICON[:100]).valid is not None


def test_one_validation_file_for_two_aligned_ones_names_the_remedy(tmp_path):
    files = [tmp_path / "words.txt", tmp_path / "phones.txt"]
    for path, side in zip(files, zip(*LEXICON, strict=True), strict=True):
        path.write_text("\n".join(side))
    with pytest.raises(DataError, match="give --valid twice"):
        load(files, shutil.copy(files[0], tmp_path / "dev.txt"))


def test_given_validation_data_replaces_the_hold_out_and_adds_no_symbols():
    corpus = load(LEXICON, [("w1é", "7")])
    assert (len(corpus.train), len(corpus.valid)) == (200, 1)
    assert unseen_in(corpus.source, ["w1é"]) == ["é"]


def test_overlong_pairs_are_dropped_together_and_counted_once():
    fitting = [("ab", "ba"), ("aaaa", "bbbb"), ("b", "a"), ("ba", "ab")]
    with pytest.warns(SeqsmithWarning, match="dropped 2 pairs longer than --longest 4.*pair 2") as caught:
        corpus = load([fitting[0], ("aaaaa", "b"), *fitting[1:], ("a", "bbbbb")], longest=4, holdout=0.5)
    assert len(caught) == 1
    assert sorted(decoded(corpus, corpus.train) + decoded(corpus, corpus.valid)) == sorted(fitting)


@pytest.mark.parametrize("order", [1, -1])
def test_training_goes_on_whichever_part_was_too_long(order):
    with pytest.warns(SeqsmithWarning, match="dropped 1 pair"):
        corpus = load([("a", "b"), ("aaaaa", "b")][::order], longest=4)
    assert (decoded(corpus, corpus.train), corpus.valid) == ([("a", "b")], None)


def test_data_that_is_all_too_long_is_refused():
    with pytest.raises(DataError, match="no pairs are left without those longer than --longest 2"):
        load(LEXICON, longest=2)


def test_the_units_are_announced_and_can_be_overridden():
    assert load(LEXICON).describe() == [
        "data in memory",
        "training on 190 pairs; validating on 10 pairs",
        "source: 11 characters; target: 10 symbols between spaces",
        "example: 'w' '1' '0' '0' -> '7' '0' '0'",
    ]
    assert load(LEXICON, target_unit="char").target.unit == "char"


def test_a_korean_source_is_decomposed_unless_that_is_declined():
    pairs = [(chr(0xAC00 + 31 * number), "a b") for number in range(300)]
    assert load(pairs).source.decompose
    assert not load(pairs, decompose=False).source.decompose


def test_the_fingerprint_is_of_the_pairs_and_not_of_their_file(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("IPA;Word\n" + "".join(f"{b};{a}\n" for a, b in LEXICON), encoding="utf-16")
    assert load(path).fingerprint() == load(LEXICON).fingerprint()
    assert load([*LEXICON[:-1], ("w299", "1")]).fingerprint() != load(LEXICON).fingerprint()


def test_a_list_of_images(tmp_path):
    for name, width in [("a", 40), ("wide", 44), ("b", 8)]:
        Image.new("L", (width, 32)).save(tmp_path / f"{name}.png")
    path = tmp_path / "list.csv"
    path.write_text("text,image\nhello,a.png\nwide,wide.png\nhi,b.png\n")
    with pytest.warns(SeqsmithWarning, match="dropped 1 pair longer.*line 3"):
        corpus = load(path, holdout=0, longest=10)
    assert (corpus.source, corpus.target.unit) == (None, "char")
    assert [part.shape for part in corpus.train.sources.parts()] == [(40, 32), (8, 32)]
    (tmp_path / "b.png").unlink()
    with pytest.raises(DataError, match=r"list\.csv, line 4: cannot read the image"):
        load(path)


def test_batches_are_padded_with_the_filler():
    targets = load([("a", "xyz"), ("b", "x"), ("c", "zy")], holdout=0).train.targets
    assert Padder(targets, -1).take(np.array([2, 1]), 4).tolist() == [[4, 3, 1, -1], [2, 1, -1, -1]]


def copies(rare_every):
    """Rows of a dozen common words, some of which end in a word that no other row has."""
    rng = random.Random(0)
    common, rare = (["".join(rng.choices("abcdefgh", k=size)) for _ in range(400)] for size in (5, 8))
    rows = [rng.sample(common[:12], 7) + [rare[row]] * (row % rare_every == 1) for row in range(400)]
    return [(" ".join(row),) * 2 for row in rows]


@pytest.mark.parametrize("rare_every", [20, 400])
def test_the_automatic_units_lose_no_word(rare_every):
    corpus = load(copies(rare_every), holdout=0)
    assert decoded(corpus, corpus.train) == copies(rare_every)


def test_words_that_all_recur_are_symbols():
    corpus = load(copies(1))
    assert (corpus.source.unit, corpus.target.unit) == ("symbols", "symbols")


def test_a_released_run_keeps_its_units():
    job = Job("seq2seq", as_source(copies(20)), None, Path(), {}, False, 0, rules=DataRules(min_count=1))
    corpus = PairCorpus(job, Seq2SeqSettings(), None)
    assert (corpus.source.unit, corpus.target.unit) == ("symbols", "symbols")


@pytest.mark.parametrize("unit", ["symbols", "word"])
@pytest.mark.parametrize("side", ["source", "target"])
def test_the_words_that_a_chosen_unit_loses_are_counted(side, unit):
    with pytest.warns(SeqsmithWarning, match=f"the {side}s of 20 pairs lose 20 rare words.* pair 2\\."):
        load(copies(20), holdout=0, **{f"{side}_unit": unit})


def test_a_stray_note_leaves_a_lexicon_its_phones_and_is_counted():
    with pytest.warns(SeqsmithWarning, match="the targets of 1 pair lose 1 rare word .* pair 201"):
        corpus = load([*LEXICON, ("w7", "4 9 (archaic)")], holdout=0)
    assert corpus.target.unit == "symbols"
