"""Aligning pairs, and training a transducer on their edits."""

from unittest import mock

import numpy as np
import pytest
import torch
from device_kit import OnlyMeta
from pairs_kit import crash_at, make_task, read_data, reversals, train, words
from training_kit import outcome
from transducer_kit import TRANSDUCER, inflections, lexicon

import seqsmith
from seqsmith import SettingError
from seqsmith.nn.ops import kernels
from seqsmith.tasks.seq2seq.edits import with_made_up_stems
from seqsmith.tasks.seq2seq.transducer import NativePass
from seqsmith.training.devices import Device
from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.recipe import Resources
from seqsmith.training.step import Stepper

pytestmark = pytest.mark.usefixtures("torch_threads")
PHONES = TRANSDUCER | {"target_unit": "symbols"}


def edits_of(pairs, **changes):
    """= is a copy, - a deletion, / a substitution and + an insertion."""
    task, _ = make_task(pairs, holdout=0, **TRANSDUCER | changes)
    symbols = [own.strip() for own in task.header()["target"]["symbols"]]

    def spelt(action):
        return "=" if action == 1 else "-" if action == 3 else "+/"[action % 2] + symbols[action // 2 - 1]

    return {
        pair[0]: " ".join(map(spelt, own[:-1]))
        for pair, own in zip(pairs, task.edits.targets.parts(), strict=True)
    }


def test_letters_align_with_their_own_phones():
    found = edits_of([*lexicon(300), ("boxcade", "B O K S K A D")], target_unit="symbols")
    assert found["boxcade"] == "/B /O +K /S /K /A /D -"


def test_a_stem_is_copied_whole_whatever_letters_its_affixes_have():
    found = edits_of([*inflections(60), ("nonet", "unnonet", "V;NEG"), ("mess", "messs", "V;PRS")])
    assert (found["nonet"], found["mess"]) == ("+u +n = = = = =", "= = = = +s")


def test_a_long_pair_aligns():
    text = " ".join(words(90))
    found = edits_of([(text, text.upper()), (text[::-1], text[::-1].upper())])
    assert found[text].count("/") == len(text)


def dates():
    days = [
        (year, month, day) for year in range(1970, 2020, 3) for month in range(1, 13) for day in (3, 14, 28)
    ]
    return [(f"{day}.{month}.{year}", f"{year}-{month:02}-{day:02}") for year, month, day in days]


def names():
    pairs = zip(words(300, 0, "abcdefghijklm", 8), words(300, 1, "abcdefghijklm", 8), strict=True)
    return [(f"{first} {last}", f"{last}, {first}") for first, last in pairs]


def recipe_for(pairs, seconds=None, **given):
    dataset, settings = read_data(pairs, given)
    with mock.patch("seqsmith.tasks.seq2seq.transducer_recipe.measure_speed", return_value=2e11):
        return dataset.recipe(settings, Resources(torch.device("cpu"), 1, seconds))


@pytest.mark.parametrize(
    ("pairs", "arch"),
    [
        (lexicon(200), "transducer"),
        (inflections(60), "transducer"),
        (reversals(300), "lstm"),
        (dates(), "lstm"),
        (names(), "lstm"),
    ],
    ids=["lexicon", "inflections", "reversals", "dates", "names"],
)
def test_the_recipe_takes_a_transducer_where_the_pairs_keep_their_order(pairs, arch):
    assert recipe_for(pairs).arch == arch


def test_a_setting_of_one_kind_of_network_chooses_it():
    assert recipe_for(lexicon(200), token_smoothing=0.4).arch == "lstm"
    assert recipe_for(reversals(300), members=2).arch == "transducer"
    for given in ({"arch": "gru", "members": 2}, {"arch": "transducer", "input_feeding": True}):
        with pytest.raises(SettingError, match="--arch"):
            recipe_for(lexicon(200), **given)


def test_time_that_one_member_cannot_use_goes_to_more():
    assert [recipe_for(lexicon(800), own, time=own).members > 1 for own in (2, 60)] == [False, True]


def native_gradients(task, batch, seed=0):
    sums = {weight: torch.zeros_like(weight) for weight in task.network.parameters()}
    torch.manual_seed(seed)
    total, count = NativePass(task.network, sums)(batch, {})
    return total, count, list(sums.values())


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("members", [1, 2])
def test_the_native_pass_gives_pytorchs_gradient_in_float64(members, threads, instruction_set):
    changes = {"members": members, "layers": 2, "encoder_layers": 2, "label_smoothing": 0.1, "batch": 20}
    task, _ = make_task(inflections(60), **TRANSDUCER | changes)
    torch.set_num_threads(threads)
    batch = task.batch(0)
    total, count, gradients = native_gradients(task, batch)
    task.network.double()
    with kernels(native=False):
        loss = task.loss(batch, {})
    wanted = torch.autograd.grad(loss.total, list(task.network.parameters()))
    assert (total, count) == (pytest.approx(loss.total.item(), rel=1e-5), loss.count)
    torch.testing.assert_close(gradients, [own.float() for own in wanted], rtol=1e-3, atol=1e-4)


@torch.no_grad()
def test_the_gradient_passes_through_the_same_masks_as_the_loss():
    changes = {"dropout": 0.4, "weight_dropout": 0.3, "layers": 2, "encoder_layers": 2}
    task, _ = make_task(inflections(30), **TRANSDUCER | changes)
    batch = task.batch(0)
    total, _, gradients = native_gradients(task, batch)
    assert native_gradients(task, batch, seed=1)[0] != total
    for weight, gradient in zip(task.network.parameters(), gradients, strict=True):
        step, losses = 2e-3 * gradient / gradient.norm(), []
        for sign in (1, -2):
            weight.add_(sign * step)
            losses.append(native_gradients(task, batch)[0])
        weight.add_(step)
        assert (losses[0] - losses[1]) / 4e-3 == pytest.approx(gradient.norm().item(), rel=0.05, abs=0.01)


def test_a_step_on_the_meta_device_neither_reads_nor_uses_the_host():
    task, settings = make_task(inflections(6), "meta", holdout=0, dropout=0.1, optimizer="muon", **TRANSDUCER)
    stepper = Stepper(task, settings, Device.of(torch.device("meta"), "fp32"), ProcessGroup())
    with mock.patch.object(task, "batch", return_value=task.batch(0)), OnlyMeta():
        stepper.step(0, 0.5)


def test_only_the_inside_of_a_stem_is_made_up():
    sources = np.array([[2, 3, 4, 5, 6, 7, 1], [2, 3, 1, 0, 0, 0, 0]])
    actions = np.array([[8, 1, 1, 1, 1, 1, 3, 2], [1, 1, 2, -1, -1, -1, -1, -1]])
    changed = with_made_up_stems(sources, actions, [9], 1.0, np.random.default_rng(0))
    assert changed.tolist() == [[2, 9, 9, 5, 6, 7, 1], [2, 3, 1, 0, 0, 0, 0]]


def test_a_resumed_run_equals_an_unbroken_one(out, twin):
    changes = TRANSDUCER | {"dropout": 0.2, "made_up": 0.5, "optimizer": "muon"}
    crash_at(12, inflections(60), out, **changes)
    for folder in (out, twin):
        train(inflections(60), folder, **changes)
    assert outcome(out) == outcome(twin)


def test_a_few_forms_teach_it_to_inflect_new_stems(out):
    model = seqsmith.train("seq2seq", inflections(45), out=out, steps=150, quiet=True, threads=1)
    assert model.evaluate(inflections(90, seed=1))["sequence_error"] < 5


@pytest.mark.filterwarnings("ignore:the model has never seen")
def test_fine_tuning_adds_letters_and_phones_and_keeps_the_rest(out, twin):
    parent = train(
        lexicon(400),
        out,
        **PHONES,
        hidden=32,
        steps=250,
        batch=32,
        rate=0.02,
        valid_every=250,
        checkpoint_every=250,
    )
    added = [(f"{word}z", f"{phones} Z") for word, phones in lexicon(40, 1) if word[-1] != "e"]
    child = seqsmith.train("seq2seq", added, out=twin, from_=out, steps=120, quiet=True, threads=1)
    assert parent.predict("boxz").output != child.predict("boxz").output == "B O K S Z"
    assert child.evaluate(lexicon(100, 2))["sequence_error"] < 10
    assert child.file.tensors["graphones"].tobytes() == parent.file.tensors["graphones"].tobytes()


def test_a_parents_ngrams_do_not_veto_a_new_dialect(out, twin):
    train(lexicon(400), out, **PHONES, hidden=24, steps=150, batch=32, rate=0.02, valid_every=150, holdout=0)
    dialect = [(word, phones.replace("O", "U")) for word, phones in lexicon(150, 1)]
    child = seqsmith.train("seq2seq", dialect, out=twin, from_=out, steps=120, quiet=True, threads=1)
    assert (
        child.evaluate([(word, phones.replace("O", "U")) for word, phones in lexicon(200, 2)])[
            "sequence_error"
        ]
        < 5
    )


def test_syllables_are_copied_in_their_parts(out):
    syllables = [chr(0xAC00 + 28 * number) for number in range(0, 390, 3)]
    stems = words(200, 0, "".join(syllables), 3)
    model = seqsmith.train(
        "seq2seq", [(own, own + "다") for own in stems], out=out, steps=100, quiet=True, threads=1
    )
    assert model.info()["decompose"]
    assert (
        model.evaluate([(own, own + "다") for own in words(50, 1, "".join(syllables), 3)])["sequence_error"]
        < 5
    )
