"""Each named format, written as its own documentation has it, gives the examples that were written."""

import json
import random

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from labelling_files import jsonl, lines, tsv, written
from pyarrow import ipc, parquet
from workbooks import workbook

from seqsmith.data.formats import arrow
from seqsmith.data.records import Reading
from seqsmith.data.sources import as_source
from seqsmith.data.tags import Speller
from seqsmith.data.word_lists import read_dictionary
from seqsmith.errors import DataError, collect_warnings
from seqsmith.tasks.classifier.corpus import read_classified
from seqsmith.tasks.classifier.data import ClassifiedReader
from seqsmith.tasks.encoder.features import Features
from seqsmith.tasks.lm.data import load_corpus
from seqsmith.tasks.lm.novelty import Originals
from seqsmith.tasks.ranker.corpus import by_query, read_judgements
from seqsmith.tasks.seq2seq.corpus import read_pairs
from seqsmith.tasks.seq2seq.data import PairReader
from seqsmith.tasks.tagger.corpus import read_tagged
from seqsmith.tasks.tagger.spans import Aligner, splitter
from seqsmith.tasks.tagger.tokenizer import EVERY_MARK_APART

pytestmark = pytest.mark.filterwarnings("ignore::seqsmith.errors.SeqsmithWarning")
seeded = pytest.mark.parametrize("seed", range(3))

WORDS = ["kettle", "Zoë", "boils", "北京", "we", "never", "tea", "naïve", "42"]
MARKS = [",", ";", '"', "'", "|", "#", "\\"]


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [path]

    return save


def labelled(source, **options):
    return [(each.text, *each.labels) for each in read_classified(source, Reading.of(**options))[0]]


def tagged(source, **options):
    found = read_tagged(source, Reading.of(**options))
    aligner = Aligner(splitter(EVERY_MARK_APART, Features("word")), Speller("bio", ()))
    return [each[:2] for part in (found.items, *map(aligner.sentences, found.annotated)) for each in part]


def pairs(source, **options):
    return [each[:2] for each in read_pairs(source, Reading.of(**options)).items]


def judged(source, **options):
    return [each[:3] for each in read_judgements(source, Reading.of(**options))[0]]


def items(source, **options):
    corpus = load_corpus(source, lines=True, holdout=0, reading=Reading.of(**options))
    return corpus.vocabulary.decode(corpus.train.ids).split()


def as_parquet(table):
    parquet.write_table(table, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def studio(text, *results, **more):
    return {"id": 1, "data": {"text": text}, "annotations": [{"result": list(results), **more}]}


def choice(label):
    return {"from_name": "topic", "to_name": "text", "type": "choices", "value": {"choices": [label]}}


def rasa(rows):
    blocks = (f"- intent: {label}\n  examples: |\n    - {text}" for text, label in rows)
    return lines(['version: "3.1"', "nlu:", "- synonym: x\n  examples: |\n    - y", *blocks])


def flat_studio(rows, *, control="topic"):
    """As its JSON-MIN and CSV have them."""
    return [
        {"text": text, "id": at, control: label, "annotator": 1, "annotation_id": at, "lead_time": 2.5}
        for at, (text, label) in enumerate(rows, start=1)
    ]


def as_csv(records):
    return written([sorted(records[0]), *([own[name] for name in sorted(own)] for own in records)])


def old_rasa(examples):
    return json.dumps({"rasa_nlu_data": {"common_examples": examples, "regex_features": []}}, indent=2)


HEADER = ("text", "label")
CLASSIFIED = {
    "a.csv": lambda rows: written([HEADER, *rows]),
    "a.tsv": lambda rows: written([HEADER, *rows], delimiter="\t"),
    "a.xlsx": lambda rows: workbook([HEADER, *rows]),
    "a.jsonl": lambda rows: jsonl(HEADER, rows),
    "a.parquet": lambda rows: as_parquet(pa.table(list(map(list, zip(*rows, strict=True))), names=HEADER)),
    "splits.json": lambda rows: json.dumps({"val": rows[:2], "train": rows, "test": rows[:1]}, indent=1),
    "fasttext.txt": lambda rows: lines(f"{text} __label__{label}" for text, label in rows),
    "doccano.jsonl": lambda rows: jsonl(["id", *HEADER], [(1, text, [label]) for text, label in rows]),
    "prodigy.jsonl": lambda rows: jsonl(
        ["text", "accept", "answer"],
        [(text, [label], answer) for text, label in rows for answer in ("reject", "accept", "ignore")],
    ),
    "studio.json": lambda rows: json.dumps(
        [studio("skipped", was_cancelled=True), *(studio(text, choice(label)) for text, label in rows)]
    ),
    "spacy.jsonl": lambda rows: jsonl(
        ["text", "cats"], [(text, {"other": 0.0, label: 1.0}) for text, label in rows]
    ),
    "nlu.yml": rasa,
    "nlu.json": lambda rows: old_rasa([{"text": a, "intent": b, "entities": []} for a, b in rows]),
    "min.json": lambda rows: json.dumps(flat_studio(rows, control="Urteil"), indent=2),
    "studio.csv": lambda rows: as_csv(flat_studio(rows, control="Urteil")),
    "intents.jsonl": lambda rows: jsonl(
        ["id", "text", "cats", "entities"], [(1, a, [b], []) for a, b in rows]
    ),
}


@seeded
@pytest.mark.parametrize("name", CLASSIFIED)
def test_labelled_texts_come_back(save, name, seed):
    rng = random.Random(seed)
    texts = (
        " ".join(["tea", *rng.choices(WORDS + MARKS, k=rng.randint(1, 6)), "now"])
        for _ in range(20 + 550 * seed)
    )
    rows = [(text, rng.choice(["yes", "no", "007"])) for text in texts]
    assert labelled(save(name, CLASSIFIED[name](rows))) == rows


def marked(text, spans):
    for start, end, label in reversed(spans):
        text = (
            f"{text[:start]}[{text[start:end]}]"
            + (f"({label})" if start % 2 else f'{{"entity": "{label}"}}')
            + text[end:]
        )
    return text


def objects(spans, *keys):
    return [dict(zip(keys, span, strict=True)) for span in spans]


SPANS = {
    "doccano.jsonl": lambda rows: jsonl(HEADER, rows),
    "relations.jsonl": lambda rows: jsonl(
        ["text", "entities", "relations"],
        [(a, objects(b, "start_offset", "end_offset", "label"), []) for a, b in rows],
    ),
    "prodigy.jsonl": lambda rows: jsonl(
        ["text", "spans", "answer"],
        [
            (a, objects(b, "start", "end", "label"), answer)
            for a, b in rows
            for answer in ("accept", "reject")
        ],
    ),
    "spacy.json": lambda rows: json.dumps([[a, {"entities": b}] for a, b in rows]),
    "groups.jsonl": lambda rows: jsonl(
        ["text", "spans"], [(a, {"sc": objects(b, "start", "end", "label")}) for a, b in rows]
    ),
    "studio.json": lambda rows: json.dumps(
        [studio(a, *({"value": {"start": s, "end": e, "labels": [own]}} for s, e, own in b)) for a, b in rows]
    ),
    "studio.csv": lambda rows: written(
        [HEADER, *((a, json.dumps(objects(b, "start", "end", "labels"))) for a, b in rows)]
    ),
    "nlu.yml": lambda rows: rasa([(marked(*row), "ask") for row in rows]),
    "nlu.json": lambda rows: old_rasa(
        [{"text": a, "intent": "ask", "entities": objects(b, "start", "end", "entity")} for a, b in rows]
    ),
    "min.json": lambda rows: json.dumps(
        flat_studio([(a, objects(b, "start", "end", "labels")) for a, b in rows])
    ),
}


@seeded
@pytest.mark.parametrize("name", SPANS)
def test_spans_come_back_as_tags(save, name, seed):
    rng, rows, expected = random.Random(seed), [], []
    for _ in range(20):
        text, spans, tokens, tags = "e\u0301", [], ["é"], ["O"]  # offsets count the accent
        for _ in range(4):
            own, label = (
                rng.choices(["Zoë", "tea", "42"], k=rng.randint(1, 2)),
                rng.choice(["", "", "PER", "LOC"]),
            )
            start, text = len(text) + 1, f"{text} {' '.join(own)}"
            spans += [(start, len(text), label)] * bool(label)
            tokens += own
            tags += [f"{role}-{label}" if label else "O" for role in "BI"[: len(own)]]
        rows.append((text + ".", spans))
        expected.append(([*tokens, "."], [*tags, "O"]))
    assert tagged(save(name, SPANS[name](rows))) == tagged(as_source(rows)) == expected


def test_a_span_outside_its_text_is_refused(save):
    with pytest.raises(DataError, match=r"line 2: the span 'X' from 2 to 9"):
        tagged(save("a.jsonl", jsonl(HEADER, [("ab cd", [[0, 2, "X"]]), ("ab cd", [[2, 9, "X"]])])))


LEXICONS = {
    "cmudict-0.7b": lambda word, sounds, again: f"{word}{'(1)' * again}  {sounds}",
    "sphinx.dict": lambda word, sounds, again: f"{word}{'(2)' * again}\t{sounds}",
    "lexicon.txt": lambda word, sounds, _: f"{word} {sounds}",
    "lexiconp.txt": lambda word, sounds, again: f"{word} {0.25 if again else 1.0} {sounds}",
    "tabs.txt": lambda word, sounds, _: f"{word} 1.0\t{sounds}",
    "silprob.txt": lambda word, sounds, _: f"{word} 1 0.2 1.31 0.9 {sounds}",
    "mfa.dict": lambda word, sounds, again: word + "\t0.99\t0.1\t1.0\t1.0" * again + f"\t{sounds}",
    "mixed.txt": lambda word, sounds, again: word + "\t0.3" * again + f"\t{sounds}",
    "spaces.dict": lambda word, sounds, again: word + " 0.3" * again + f" {sounds}",
    "wikipron.tsv": lambda word, sounds, _: f"{word}\t{sounds}",
}


@seeded
@pytest.mark.parametrize("name", LEXICONS)
def test_pronunciations_come_back(save, name, seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices("abcdé'", k=7)) for _ in range(30)]
    rows = [
        (word, " ".join(rng.choices(["K", "AE1", "tʃ"], k=4)), again)
        for word in words
        for again in range(rng.randint(1, 2))
    ]
    assert pairs(save(name, lines(LEXICONS[name](*row) for row in rows))) == [row[:2] for row in rows]


IPA = {"either": "/ˈiðɚ/, /ˈaɪðɚ/", "ox": "/ɑks/"}


@pytest.mark.parametrize(
    ("name", "content"),
    [("en.txt", tsv(IPA.items())), ("en.csv", written(IPA.items())), ("en.json", json.dumps({"en": [IPA]}))],
)
def test_ipa_dict_lists_pronunciations(save, name, content):
    found = pairs(save(name, content))
    assert found == [("either", "/ˈiðɚ/"), ("either", "/ˈaɪðɚ/"), ("ox", "/ɑks/")]


def test_features_are_read_and_never_dropped(save):
    source = save("deu", "gehen\tging\tV;PST;3;SG\n\ngehen\tgeht\tV;PRS;3;SG\n")
    assert [(*own[:2], own.condition) for own in PairReader(source)][1] == ("gehen", "geht", "V;PRS;3;SG")
    assert [own.condition for own in read_pairs(source).items] == ["V;PST;3;SG", "V;PRS;3;SG"]


@pytest.mark.parametrize(
    ("top", "layout"),
    [
        ("# sent_id = 1", "{0}\t{1}\t{2}\t-\tann"),
        ("#\tsite.de\t[2010]", "{0}\t{1}\t{2}\tO"),
        ("-DOCSTART- -X- -X- O\n", "{1} NN B-NP {2}"),
        ("-DOCSTART- -X- O", "{1} -X- _ {2}"),
        ("# global.columns = ID FORM UPOS MY:NE MISC", "{0}\t{1}\tX\t{2}\tSpaceAfter=No"),
    ],
)
def test_the_column_of_entities_is_found(save, top, layout):
    tokens, tags = ["Eva", "met", "Li"], ["B-PER", "O", "B-Job Title" if "_ {" in layout else "B-PER"]
    rows = (layout.format(at, *pair) for at, pair in enumerate(zip(tokens, tags, strict=True), start=1))
    assert tagged(save("a.txt", lines([top, *rows, ""]) * 2)) == [(tokens, tags)] * 2


def test_numbers_need_their_names(save):
    source = save("a.jsonl", jsonl(["tokens", "pos_tags", "ner_tags"], [(["Eva", "ran"], [7, 8], [1, 0])]))
    with pytest.raises(DataError, match="--label-names"):
        tagged(source)
    assert tagged(source, label_names="O,B-PER") == [(["Eva", "ran"], ["B-PER", "O"])]
    assert tagged(source, label_names="none") == [(["Eva", "ran"], ["1", "0"])]


def test_a_saved_data_set_names_its_numbers(save, tmp_path):
    features = {
        "ner_tags": {"feature": {"names": ["O", "B-PER"], "_type": "ClassLabel"}, "_type": "Sequence"}
    }
    for split, word in (("train", "Eva"), ("test", "Li")):
        table = pa.table({"tokens": [[word, "ran"]], "ner_tags": [[1, 0]]})
        with ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        save(f"set/{split}/data-00000-of-00001.arrow", sink.getvalue().to_pybytes())
        save(f"set/{split}/dataset_info.json", json.dumps({"features": features}))
        save(f"set/{split}/state.json", "{}")
    save("set/dataset_dict.json", '{"splits": ["train", "test"]}')
    assert tagged([tmp_path / "set"]) == [(["Eva", "ran"], ["B-PER", "O"])]
    named = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    expected = [(["Li", "ran"], ["B-PER", "O"])]
    assert (
        tagged([tmp_path / "set"], split="test") == tagged(save("a.parquet", as_parquet(named))) == expected
    )


@pytest.mark.parametrize("cell", ["a" * 5000, ["a" * 5000], {"en": "a" * 5000}], ids=type)
def test_parquet_that_is_damaged_or_unpacks_to_too_much(save, monkeypatch, cell):
    content = as_parquet(pa.table({"text": [cell] * 900, "label": ["x"] * 900}))
    with pytest.raises(DataError, match="damaged Parquet"):
        labelled(save("a.parquet", content[:-20]))
    monkeypatch.setattr(arrow, "MOST_BYTES", 1_000_000)
    with pytest.raises(DataError, match="unpacks to more than"):
        labelled(save("a.parquet", content))


@pytest.mark.parametrize("separator", ",#|;")
def test_labels_in_one_cell_are_asked_about(save, separator):
    source = save("a.csv", written([HEADER, ("hot tea", f"drink{separator}warm"), ("ice", "drink")]))
    with pytest.raises(DataError, match=r"line 2: .*--label-separator"):
        labelled(source)
    assert labelled(source, label_separator=separator)[0] == ("hot tea", "drink", "warm")
    assert labelled(source, label_separator="none")[0] == ("hot tea", f"drink{separator}warm")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "__label__a, __label__b hot tea\n__label__a ice\n", [("hot tea", "a", "b"), ("ice", "a")]),
        ("a.csv", "text,label\nold,v2\nolder,v2.0\n", [("old", "v2"), ("older", "v2.0")]),
        (
            "a.csv",
            "text,label\nŘeka teče příliš,voda\nKůň běží,zvíře\n".encode("cp1250"),
            [("Řeka teče příliš", "voda"), ("Kůň běží", "zvíře")],
        ),
        (
            "a.csv",
            "text,label\nŁódź płynie wolno,woda\nKoń się śpieszy,zwierzę\n".encode("cp1250"),
            [("Łódź płynie wolno", "woda"), ("Koń się śpieszy", "zwierzę")],
        ),
    ],
)
def test_small_files(save, name, content, expected):
    assert labelled(save(name, content)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            'text,label\n"so good,a\nbad,b\na nail of 5",b\n',
            "line 2: a quote opens here and closes on line 4",
        ),
        (
            tsv([("Ida", "far up north"), ("Leo", "way down south"), ("Ola", "far up north")]),
            "--label-column 1 or 2",
        ),
    ],
)
def test_two_readings_are_refused(save, content, message):
    with pytest.raises(DataError, match=message):
        labelled(save("a.txt", content))


def test_columns_without_names_beside_named_ones(save):
    source = save("a.csv", "v1,v2,,\nham,at noon,,\nspam,win,now,\nham,call me,,\n")
    assert labelled(source, text_column="v2", label_column="v1")[1] == ("win", "spam")


def test_a_class_a_file_or_a_folder(save, tmp_path):
    texts = {"cold": ["ice", "snow, again", "hail", "frost"], "hot": ["tea", "the sun", "fire", "soup"]}
    expected = [(text, label) for label, own in texts.items() for text in own]
    files = [path for label, own in texts.items() for path in save(f"files/{label}.txt", lines(own))]
    for number, (text, label) in enumerate(expected):
        save(f"folders/{label}/{number}.txt", text)
    assert labelled([tmp_path / "files"]) == labelled([tmp_path / "folders"]) == expected
    with pytest.raises(DataError, match="--format classes"):
        labelled(files)
    assert labelled(files, format="classes") == expected


def test_retrieval(save, tmp_path):
    expected = [("why", "because", True), ("why", "at noon", False)]
    assert (
        judged(save("a.jsonl", jsonl(["anchor", "positive", "negative"], [("why", "because", "at noon")])))
        == expected
    )
    assert (
        judged(save("b.jsonl", jsonl(["query", "pos", "neg"], [("why", ["because"], ["at noon"])])))
        == expected
    )
    qrels = save("set/qrels/train.tsv", "query-id\tcorpus-id\tscore\n1\ta\t1\n1\tb\t0\n")
    with pytest.raises(DataError, match="ids of queries and documents, not their texts"):
        judged(qrels)
    save("set/queries.jsonl", jsonl(["_id", "text"], [("1", "why")]))
    save("set/corpus.jsonl", jsonl(["_id", "title", "text"], [("a", "", "because"), ("b", "at", "noon")]))
    assert judged(qrels) == judged([tmp_path / "set"]) == expected


def test_answers_alone_are_all_right(save):
    source = save("a.csv", "question,answer\nwhy so,because\nwhen,at noon\nwhy\xa0so,just so\n")
    groups = [[pair[1:3] for pair in group] for group in by_query(read_judgements(source)[0])]
    assert groups == [[("because", True), ("just so", True)], [("at noon", True)]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.smi", "SMILES Name\nC#N acid 1\nCCO\t2\n"),
        ("a.csv", 'name,SMILES,logP\nacid,"C#N",1\nb,CCO,2\n'),
        ("a.smi", "id smiles\n1 C#N\n2 CCO\n"),
        ("a.smi", "SMILES,ID\nC#N,1\nCCO,2\n"),
        ("a.txt", "chembl_id\tcanonical_smiles\n1\tC#N\n2\tCCO\n"),
        ("a.csv", "name,IsomericSMILES\na,C#N\nb,CCO\n"),
    ],
)
def test_molecules_alone(save, name, content):
    assert items(save(name, content)) == ["C#N", "CCO"]
    assert "C#N" in Originals(save(name, content))


def test_a_dictionary_keeps_its_phrases(save):
    assert read_dictionary(*save("a.txt", "Los Angeles\n上海 3 ns\nRoute 66\n"), None) == [
        "Los Angeles",
        "上海",
        "Route 66",
    ]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames(frame):
    source = as_source(frame({"id": [1, 2, 3], "Satz": ["tea", "ice", "fog"], "label": [1, 0, None]}))
    assert labelled(source, text_column="Satz") == [("tea", "1"), ("ice", "0")]
    assert items(source, text_column="Satz") == ["tea", "ice", "fog"]
    assert tagged(as_source(frame({"tokens": [["a", "b"]], "tags": [["O", "B-X"]]}))) == [
        (["a", "b"], ["O", "B-X"])
    ]


def test_lists_in_memory():
    assert labelled(as_source([("tea", ["a", "b"])])) == [("tea", "a", "b")]
    with pytest.raises(DataError, match="does not exist"):
        items(as_source(["my texts/tarin.txt"]))


def test_examples_come_before_the_file_has_been_read(save):
    examples = iter(ClassifiedReader(save("a.csv", "text,label\n" + "hot tea,a\n" * 5000 + "a,b,c\n")))
    assert next(examples).text == "hot tea"
    with pytest.raises(DataError, match="line 5,002"):
        list(examples)


def test_an_unanswered_task_lets_no_rejected_one_in(save):
    records = [{"answer": "accept"}, {"answer": "reject"}, {}]
    content = "\n".join(json.dumps({"text": f"t{at}", "label": "a"} | own) for at, own in enumerate(records))
    assert labelled(save("a.jsonl", content)) == [("t0", "a")]


def test_a_span_covers_what_it_quotes(save):
    def task(start, end):
        result = {"value": {"start": start, "end": end, "text": "Eva", "labels": ["P"]}}
        return json.dumps([{"data": {"text": "😀 Eva ran"}, "annotations": [{"result": [result]}]}])

    for offsets in ((2, 5), (3, 6)):
        assert tagged(save("a.json", task(*offsets))) == [(["😀", "Eva", "ran"], ["O", "B-P", "O"])]
    with pytest.raises(DataError, match="holds 'Ev', not 'Eva'"):
        tagged(save("a.json", task(2, 4)))


def test_spans_of_tokens_are_not_taken_for_characters(save):
    record = {"tokens": ["Eva", "ran"], "entities": [{"start": 0, "end": 1, "type": "P"}]}
    with pytest.raises(DataError, match="not tokens"):
        tagged(save("a.jsonl", json.dumps(record)))
    record["tags"] = ["B-P", "O"]
    assert tagged(save("a.jsonl", json.dumps(record))) == [(["Eva", "ran"], ["B-P", "O"])]


def test_a_null_among_annotations_is_no_record(save):
    content = json.dumps({"classes": ["P"], "annotations": [["Eva", {"entities": [[0, 3, "P"]]}], None]})
    assert tagged(save("a.json", content)) == [(["Eva"], ["B-P"])]


@pytest.mark.parametrize("by_index", [False, True])
def test_json_by_columns(save, by_index):
    columns = {"text": ["tea", "ice", "soup"], "label": ["hot", "cold", "hot"]}
    content = pd.DataFrame(columns).to_json() if by_index else json.dumps(columns)
    assert labelled(save("a.json", content)) == list(zip(*columns.values(), strict=True))


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
def test_label_studios_flat_exports(save, name):
    def export(records):
        return save(name, as_csv(records) if name == "a.csv" else json.dumps(records))

    several = {"choices": ["a", "b"]}
    records = flat_studio([("tea", json.dumps(several) if name == "a.csv" else several), ("ice", "a")])
    again = records[1] | {"annotator": 2, "annotation_id": 9}
    assert labelled(export([*records, again])) == [("tea", "a", "b"), ("ice", "a")]
    with pytest.raises(DataError, match="annotators disagree"):
        labelled(export([*records, again | {"topic": "b"}]))


def test_words_before_longer_symbols_need_the_flag(save):
    source = save("a.txt", "kettle ket tle\nboiler boi ler\n")
    with pytest.raises(DataError, match="--format lexicon"):
        pairs(source)
    assert pairs(source, format="lexicon") == [("kettle", "ket tle"), ("boiler", "boi ler")]


def test_a_json_document_may_be_one_long_line(save, monkeypatch):
    monkeypatch.setattr("seqsmith.machine.LONGEST_LINE", 100)
    rows = [(f"tea {number}", "hot") for number in range(20)]
    assert labelled(save("a.json", json.dumps(rows))) == rows
    with pytest.raises(DataError, match="line 1 has over 100 characters"):
        labelled(save("a.jsonl", json.dumps(rows)))


def test_a_header_that_lacks_the_tokens_is_no_row(save):
    with pytest.raises(DataError, match="line 1 may be a header"):
        tagged(save("a.csv", "sentence_id,tag\n1,B-X\n1,O\n"))


def test_a_folder_from_the_hub_keeps_its_splits_apart(save, tmp_path):
    for name, text in (
        ("train-00000-of-00002", "a"),
        ("train-00001-of-00002", "b"),
        ("test-00000-of-00001", "c"),
    ):
        save(f"set/data/{name}.parquet", as_parquet(pa.table({"text": [text], "label": ["x"]})))
    save("set/README.md", "# A data set\n")
    assert labelled([tmp_path / "set"]) == [("a", "x"), ("b", "x")]
    assert labelled([tmp_path / "set"], split="test") == [("c", "x")]


def test_translations_in_parquet(save):
    table = pa.Table.from_pylist([{"id": "7", "translation": {"de": "Tee", "en": "tea"}}])
    source = save("a.parquet", as_parquet(table))
    assert pairs(source) == [("Tee", "tea")]
    assert pairs(source, source_column="en") == [("tea", "Tee")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,data,label\n1,hot tea,a\n2,ice,b\n"),
        (
            "a.jsonl",
            jsonl(["id", "data", "label", "Comments"], [(1, "hot tea", ["a"], []), (2, "ice", ["b"], [])]),
        ),
        ("a.csv", "text,label,answer\nhot tea,a,accept\nfog,a,reject\nice,b,accept\n"),
        (
            "a.jsonl",
            jsonl(
                [*HEADER, "accept", "answer"], [("hot tea", "a", [], "accept"), ("ice", "a", ["b"], "accept")]
            ),
        ),
        ("a.json", json.dumps({"test": {}, "train": {"text": ["hot tea", "ice"], "label": ["a", "b"]}})),
        ("a.json", pd.DataFrame({"label": ["a", "b"], "text": ["hot tea", "ice"]}).to_json(orient="split")),
        (
            "a.json",
            json.dumps(
                [studio("", choice(b)) | {"data": {"Satz": a}} for a, b in (("hot tea", "a"), ("ice", "b"))]
            ),
        ),
    ],
)
def test_other_spellings_of_exports(save, name, content):
    assert labelled(save(name, content)) == [("hot tea", "a"), ("ice", "b")]


def test_label_studios_annotation_counts_and_not_an_imported_label(save):
    rating = {"from_name": "stars", "value": {"rating": 4}}
    tasks = [studio("", *results) | {"data": {"text": "tea", "label": "old"}} for results in ([], [rating])]
    assert labelled(save("a.json", json.dumps(tasks))) == [("tea", "4")]


def test_prodigys_rejected_spans_are_no_entities(save):
    found = objects([(0, 3, "P", "accept"), (4, 7, "P", "reject")], "start", "end", "label", "answer")
    source = save("a.jsonl", json.dumps({"text": "Eva ran", "spans": found, "answer": "accept"}))
    assert tagged(source) == [(["Eva", "ran"], ["B-P", "O"])]


def test_spacys_json_for_training(save):
    tokens = objects([("Eva", "NNP", "U-P"), ("ran", "VBD", "O")], "orth", "tag", "ner")
    cats = objects([("sport", 1.0), ("food", 0.0)], "label", "value")
    paragraph = {"raw": "Eva ran", "sentences": [{"tokens": tokens}], "cats": cats}
    source = save("a.json", json.dumps([{"id": 0, "paragraphs": [paragraph] * 2}], indent=1))
    assert labelled(source) == [("Eva ran", "sport")] * 2
    assert tagged(source) == [(["Eva", "ran"], ["U-P", "O"])] * 2


def test_spans_may_begin_late_or_be_written_by_pandas(save):
    rows = [("no one", [])] * 1001 + [("Eva", [[0, 3, "P"]])]
    assert tagged(save("a.jsonl", jsonl(HEADER, rows)))[-1] == (["Eva"], ["B-P"])
    cell = str([{"start": 0, "end": 2, "label": "P", "text": "O'"}])
    assert tagged(save("a.csv", written([("text", "spans"), ("O'", cell)]))) == [(["O", "'"], ["B-P", "I-P"])]


def test_annotated_translations_are_alternatives(save):
    expected = [("hi", "hallo"), ("hi", "moin"), ("bye", "bis bald")]
    assert (
        pairs(save("a.jsonl", jsonl(HEADER, [("hi", ["hallo", "moin"]), ("bye", ["bis bald"])]))) == expected
    )
    task = studio("hi", {"from_name": "german", "value": {"text": ["hallo", "moin"]}})
    assert pairs(save("a.json", json.dumps([task]))) == expected[:2]
    assert pairs(save("b.jsonl", jsonl(HEADER, [("ox", ["AA", "K", "S"])]))) == [("ox", "AA K S")]


@pytest.mark.parametrize("cells", [("[a, b]", "[a]"), ("('a', 'b')", "('a',)"), ("{a,b}", "{a}")])
def test_labels_in_brackets_are_asked_about(save, cells):
    source = save("a.csv", written([HEADER, *zip(("tea", "ice"), cells, strict=True)]))
    with pytest.raises(DataError, match="--label-separator ','"):
        labelled(source)
    assert labelled(source, label_separator=",") == [("tea", "a", "b"), ("ice", "a")]


def test_a_one_or_zero_for_each_label(save):
    source = save("a.jsonl", jsonl(HEADER, [("tea", [1, 0, 1]), ("ice", [0.0, 1.0, 0.0])]))
    assert labelled(source) == [("tea", "0", "2"), ("ice", "1")]
    assert labelled(source, label_names="hot,cold,wet") == [("tea", "hot", "wet"), ("ice", "cold")]


def test_classes_may_repeat_their_texts_and_have_a_readme(save, tmp_path):
    for count, name in enumerate(("parties", "trains", "tests_of_will"), start=3):
        save(f"set/{name}.txt", f"{name}\n" * count)
    save("set/README.md", "Three classes, in files.\n")
    assert set(labelled([tmp_path / "set"])) == {(own, own) for own in ("parties", "trains", "tests_of_will")}
    for split in ("train", "dev", "test"):
        save(f"splits/{split}/hot/1.txt", "tea")
    with pytest.raises(DataError, match="give the folder that holds them, with --format classes"):
        labelled([tmp_path / "splits"])


@pytest.mark.parametrize(
    ("rows", "tags"),
    [
        ("B-P Eva NNP\nI-P Li NNP\nO ran VBD\n", ["B-P", "I-P", "O"]),
        ("Eva B NNP\nLi I NNP\nran O VBD\n", ["B", "I", "O"]),
        ("Eva B-P -\nLi B-VC -\nran O -\n", ["B-P", "B-VC", "O"]),
        (
            "# global.columns = ID FORM CLASS MISC\n1\tEva\tx\t_\n2\tLi\tx\t_\n3\tran\ty\tA=B\n",
            ["x", "x", "y"],
        ),
    ],
)
def test_tags_in_other_columns(save, rows, tags):
    assert tagged(save("a.txt", f"{rows}\n{rows}")) == [(["Eva", "Li", "ran"], tags)] * 2


@pytest.mark.parametrize("gap", ["", "\n"])
def test_the_names_of_sentences_are_no_tokens(save, gap):
    source = save("a.tsv", f"s1\tEva\tB-P\ns1\tran\tO\n{gap}s2\tLi\tB-P\ns2\tsat\tO\n")
    with pytest.raises(DataError, match=r"line 1: 's1' may name a sentence.*--token-column"):
        tagged(source)
    assert [tokens for tokens, _ in tagged(source, token_column=2)] == [["Eva", "ran"], ["Li", "sat"]]


def test_a_hashtag_in_conllu_plus_is_no_comment(save):
    source = save("a.conllup", "# global.columns = FORM NER\n# sent_id = 1\n#tea\tO\nEva\tB-P\n")
    assert tagged(source) == [(["#tea", "Eva"], ["O", "B-P"])]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.dict",
            "ice tea\t0.9\t0.1\t1.0\t1.0\taj s\nox\t0\t.5\tɒ k s\n",
            [("ice tea", "aj s"), ("ox", "ɒ k s")],
        ),
        ("a.txt", "ox 1.0\tAA1_B K_I S_E\na 0.5\tEY1_S\n", [("ox", "AA1_B K_I S_E"), ("a", "EY1_S")]),
        ("a.txt", "ox\t/ɑks/,/ɒks/\na\t/ə/\n", [("ox", "/ɑks/"), ("ox", "/ɒks/"), ("a", "/ə/")]),
    ],
)
def test_no_number_or_alternative_stays_in_a_pronunciation(save, name, content, expected):
    assert pairs(save(name, content)) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "anchor,positive,negative\nwhy,because,at noon\n"),
        ("a.csv", "query,pos,neg\nwhy,['because'],['at noon']\n"),
        ("a.jsonl", jsonl(["query", "positive", "negative", "label"], [("why", "because", "at noon", -1.5)])),
        (
            "a.jsonl",
            jsonl(
                ["query_id", "query", "positive_passages", "negative_passages"],
                [(1, "why", [{"text": "because"}], [{"title": "at", "text": "noon"}])],
            ),
        ),
    ],
)
def test_other_spellings_of_triplets(save, name, content):
    assert judged(save(name, content)) == [("why", "because", True), ("why", "at noon", False)]


def test_ids_and_counts_beside_answers_are_no_labels(save):
    rows, expected = "0,why,because\n12,when,now\n", [("why", "because", True), ("when", "now", True)]
    assert judged(save("a.csv", f"question_id,question,answer\n{rows}")) == expected
    source = save("a.csv", f"views,question,answer\n{rows}")
    with pytest.raises(DataError, match=r"'views' may hold labels.*--label-column none"):
        judged(source)
    assert judged(source, label_column="none") == expected
    labels = save("b.csv", "query,candidate,label\nwhy,now,0\n")
    remembered = Reading.recalled({"reading": {"label_column": "none"}})
    assert [own.relevant for path in (source, labels) for own in read_judgements(path, remembered)[0]] == [
        1,
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", jsonl(["query-id", "corpus-id", "score"], [("q1", "d1", 1)])),
        ("a.csv", "qid,docid,relevance\nq1,d1,1\n"),
        ("qrels.train.tsv", "17\t4\t1\n"),
    ],
)
def test_ids_are_no_texts(save, name, content):
    with pytest.raises(DataError, match="ids of queries and documents, not their texts"):
        judged(save(name, content))


def test_beir_counts_unknown_ids_and_names_another_split(save, tmp_path):
    save("set/qrels/test.tsv", "query-id\tcorpus-id\tscore\n1\ta\t1\n1\tlost\t1\n")
    save("set/queries.jsonl", jsonl(["_id", "text"], [("1", "why")]))
    save("set/corpus.jsonl", jsonl(["_id", "text"], [("a", "because")]))
    with collect_warnings(said := []):
        assert judged([tmp_path / "set"]) == [("why", "because", True)]
    assert "no split 'train'" in said[0]
    assert said[1].startswith("dropped 1 pair with an id")


def test_a_message_names_the_record_or_row_where_there_are_no_lines(save):
    records = [{"text": "tea", "label": "a"}, {"text": ["hot tea", "ice"], "label": "b"}]
    with pytest.raises(DataError, match=r"a\.json, record 2: "):
        labelled(save("a.json", json.dumps(records, indent=1)))
    with pytest.raises(DataError, match=r"a\.parquet, row 1: "):
        labelled(save("a.parquet", as_parquet(pa.Table.from_pylist(records[1:]))))


def test_a_flag_finds_labels_that_begin_late(save):
    content = jsonl(["text"], [("tea",)] * 1000) + jsonl(HEADER, [("ice", "cold")])
    assert labelled(save("a.jsonl", content), label_column="label") == [("ice", "cold")]
