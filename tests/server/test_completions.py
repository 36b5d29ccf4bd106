"""OpenAI's protocol, through OpenAI's own client."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from fastapi.testclient import TestClient
from serving_kit import MODELS, refusal

from seqsmith.data.sources import Texts
from seqsmith.data.tokenizers import BYTE_SYMBOLS, Vocabulary
from seqsmith.server import create_app
from seqsmith.tasks.lm.data import load_corpus

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the client prefers its chat routes


@pytest.fixture(scope="module")
def client(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0, http_client=http) as own:
        yield own


def test_models_are_listed(client, models):
    listed = {model.id: model for model in client.models.list()}
    assert list(listed) == [*MODELS, "lines"]
    assert (listed["image"].task, listed["image"].input) == ("seq2seq", "image")
    assert client.models.retrieve("lm").info == models["lm"].info()
    with pytest.raises(openai.NotFoundError, match="there is no model 'gpt'") as caught:
        client.completions.create(model="gpt", prompt="a")
    assert (caught.value.code, caught.value.param) == ("model_not_found", "model")


@pytest.mark.parametrize(
    "settings",
    [{}, {"temperature": 0.5, "top_p": 0.9}, {"temperature": 0}, {"top_k": 3}, {"min_p": 0.3},
     {"repetition_penalty": 2.0}, {"regex": "[a-e]{20}"}],
    ids=str,
)  # fmt: skip
def test_a_completion_is_what_python_generates(client, models, settings):
    answer = client.completions.create(model="lm", prompt="the ", max_tokens=70, seed=3, extra_body=settings)
    assert answer.choices[0].text == models["lm"].generate("the ", length=70, seed=3, **settings)
    assert (answer.object, answer.model, answer.choices[0].logprobs) == ("text_completion", "lm", None)


def test_the_protocols_defaults_and_idle_values(client, models):
    idle = {"best_of": 1, "frequency_penalty": 0, "presence_penalty": 0.0, "logit_bias": {}, "user": "me"}
    answer = client.completions.create(model="lm", prompt=None, stop=[], seed=-1, suffix=None, **idle)
    assert answer.choices[0].text == models["lm"].generate(length=16, seed=2**64 - 1)
    narrowest = client.completions.create(model="lm", prompt="a", top_p=0).choices[0].text
    assert narrowest == models["lm"].generate("a", length=16, greedy=True)


def test_several_prompts_and_choices(client, models):
    answer = client.completions.create(model="lm", prompt=["the", "a"], n=3, max_tokens=50, seed=1)
    wanted = [text for own in ("the", "a") for text in models["lm"].generate(own, count=3, length=50, seed=1)]
    assert [(each.index, each.text, each.finish_reason) for each in answer.choices] == [
        (index, text, "length") for index, text in enumerate(wanted)
    ]
    assert answer.usage.to_dict() == {"prompt_tokens": 4, "completion_tokens": 300, "total_tokens": 304}


@pytest.mark.parametrize("stop", ["e ", ["t\n", "e "]], ids=repr)
def test_stop(client, models, stop):
    whole = models["lm"].generate("a", length=400, seed=2)
    choice = client.completions.create(model="lm", prompt="a", max_tokens=400, seed=2, stop=stop).choices[0]
    wanted = re.split("|".join([stop] if isinstance(stop, str) else stop), whole)[0]
    assert (choice.text, choice.finish_reason) == (wanted, "stop")


def test_echo_and_logprobs(client, models):
    asked = {"model": "lm", "prompt": "the ", "echo": True, "seed": 4}
    choice = client.completions.create(**asked, max_tokens=60, logprobs=2).choices[0]
    scores = choice.logprobs
    assert choice.text == "the " + models["lm"].generate("the ", length=60, seed=4) == "".join(scores.tokens)
    assert scores.token_logprobs == pytest.approx(models["lm"].score(choice.text).per_symbol, abs=1e-5)
    assert scores.text_offset == list(range(64))
    for token, logprob, top in zip(scores.tokens, scores.token_logprobs, scores.top_logprobs, strict=True):
        assert top[token] == logprob
        assert len(top) == 2 or (len(top) == 3 and logprob == min(top.values()))
    only = client.completions.create(**asked, max_tokens=0, logprobs=0).choices[0]
    assert (only.text, only.logprobs.token_logprobs) == ("the ", scores.token_logprobs[:4])


def test_the_bytes_of_a_character_share_its_offset(tmp_path, random_model_file):
    random_model_file(Vocabulary.from_symbols("byte", BYTE_SYMBOLS)).write(tmp_path / "bytes")
    asked = {"model": "bytes", "prompt": "aé€b", "echo": True, "max_tokens": 0, "logprobs": 0}
    answer = TestClient(create_app(tmp_path / "bytes", watch=0)).post("/v1/completions", json=asked).json()
    assert answer["choices"][0]["logprobs"]["text_offset"] == [0, 1, 1, 2, 2, 2, 3]


def test_offsets_hold_for_subwords_and_for_broken_characters(tmp_path, random_model_file):
    vocabulary = load_corpus(Texts(["the cat, the café\n" * 9]), unit="subword", holdout=0).vocabulary
    random_model_file(vocabulary).write(tmp_path / "pieces")
    asked = {"model": "pieces", "prompt": "the\t猫@ cat", "echo": True, "logprobs": 0, "seed": 0}
    client = TestClient(create_app(tmp_path / "pieces", watch=0))
    (choice,) = client.post("/v1/completions", json=asked | {"max_tokens": 400}).json()["choices"]
    text, scores = choice["text"], choice["logprobs"]
    assert "<0x09>" in scores["tokens"]
    assert "\ufffd" in text
    for token, offset in zip(scores["tokens"], scores["text_offset"], strict=True):
        spelling = vocabulary.spellings[vocabulary.symbols.index(token)]
        if token.startswith("<0x") and not spelling.isascii():
            assert text[offset] == "\ufffd" or spelling in text[offset].encode()
        else:
            assert text.startswith(spelling.decode(), offset)


@pytest.mark.parametrize("form", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_embeddings(client, models, form):
    texts = ["the sea", "", "a" * 3000, "a sea"]  # more than one part
    answer = client.embeddings.create(model="lm", input=texts, **form)
    assert [(each.index, each.embedding) for each in answer.data] == [
        (index, models["lm"].embed(text).tolist()) for index, text in enumerate(texts)
    ]
    assert answer.usage.prompt_tokens == len("".join(texts))
    assert client.embeddings.create(model="lm", input=texts[0], **form).data == answer.data[:1]


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"model": "tagger"}, "model", "/v1/predict"),
        ({"dimensions": 9999}, "dimensions", "vectors have"),
        ({"input": ["a"] * 1025}, "input", "--max-inputs"),
        ({"input": "a" * 9000}, "input", "--max-prompt"),
        ({"model": "lines", "input": ["a" * 3000, "a\nb"]}, "input", "split input 2"),
    ],
)
def test_mistakes_in_embeddings(client, fields, param, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        client.embeddings.create(**{"model": "lm", "input": "a"} | fields)
    assert caught.value.param == param


def test_a_chat_is_pointed_to_completions(client):
    with pytest.raises(openai.NotFoundError, match="/v1/completions"):
        client.chat.completions.create(model="lm", messages=[{"role": "user", "content": "a"}])


def test_a_stream_adds_up_to_the_whole_answer(client):
    asked = {"model": "lm", "prompt": ["a", "the"], "n": 2, "max_tokens": 150, "seed": 5, "logprobs": 1}
    asked |= {"echo": True, "stop": "ee"}
    whole = client.completions.create(**asked)
    *chunks, last = client.completions.create(**asked, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage) == ([], whole.usage)
    assert len({chunk.id for chunk in chunks}) == 1
    for choice in whole.choices:
        *before, end = parts = [
            chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index
        ]
        assert "".join(part.text for part in parts) == choice.text
        assert [at for part in parts for at in part.logprobs.text_offset] == choice.logprobs.text_offset
        assert {part.finish_reason for part in before} == {None}
        assert end.finish_reason == choice.finish_reason


def test_an_error_in_a_stream_is_a_status_or_else_an_event(client):
    with pytest.raises(openai.BadRequestError, match="line break"):
        client.completions.create(model="lines", prompt="a\nb", stream=True)
    stream = client.completions.create(model="lines", prompt=["a", "a\nb"], stream=True)
    with pytest.raises(openai.APIError, match="line break"):
        list(stream)


def test_clients_at_once_get_their_own_text_and_warnings(client, server, models):
    def ask(seed):
        return client.completions.create(model="lm", prompt=chr(0x4E00 + seed), max_tokens=300, seed=seed)

    with ThreadPoolExecutor(8) as pool:
        for seed, answer in enumerate(pool.map(ask, range(40))):
            assert answer.choices[0].text == models["lm"].generate(length=300, seed=seed)
            (warning,) = answer.warnings
            assert f"never seen '{chr(0x4E00 + seed)}';" in warning
    assert (
        "never seen" in next(iter(client.completions.create(model="lm", prompt="€", stream=True))).warnings[0]
    )
    assert "never seen" not in server.log


def test_novel_is_a_switch_and_never_a_path(server):
    def texts(**fields):
        return {
            each["text"] for each in server.ask("completions", "lines", n=200, seed=0, **fields)["choices"]
        }

    corpus = {"a", "b", "ab", "ba"}
    assert corpus <= texts()
    assert not corpus & texts(novel=True)
    refusal(server.post("completions", "lines", novel="corpus.txt"), code="malformed_request")
    assert "--novel" in refusal(server.post("completions", "lm", novel=True))


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"temperature": -1}, "temperature", "greater than or equal to 0"),
        ({"max_tokens": "5"}, "max_tokens", "valid integer"),
        ({"max_token": 5}, "max_token", "no such field"),
        ({f"odd{number}": 0 for number in range(50)}, "odd0", "no such field"),
        ({"logit_bias": {"1": 2}}, "logit_bias", "at most 0"),
        ({"prompt": [1, 2]}, "prompt", r"prompt\[0\]: .* string"),
        ({"frequency_penalty": 1}, "frequency_penalty", "less than or equal to 0"),
        ({"best_of": 3}, "best_of", "must equal n"),
        ({"regex": "("}, "regex", "regex"),
        ({"novel_span": 5}, "novel_span", '"novel": true'),
        ({"regex": "a{30}", "max_tokens": 5}, "max_tokens", "max_tokens 5 is too short for regex"),
        ({"model": "tagger"}, "model", "/v1/predict"),
    ],
)
def test_mistakes_are_named(client, fields, param, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        client.completions.create(model="lm", prompt="a", extra_body=fields)
    assert (caught.value.type, caught.value.param) == ("invalid_request_error", param)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"model": "lm", "prompt": "\\ud800"}', b'{"\\ud800": 1}',
     b'{"model": "lm", "temperature": NaN}', b'{"model": "lm", "n": ' + b"9" * 5000 + b"}"],
    ids=lambda body: repr(body[:40]),
)  # fmt: skip
def test_malformed_bodies(server, body):
    for route, kind in itertools.product(("completions", "score"), ("application/json", "text/plain")):
        response = server.http.post(f"/v1/{route}", content=body, headers={"Content-Type": kind})
        refusal(response, code="malformed_request")
