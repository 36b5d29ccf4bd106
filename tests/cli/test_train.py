"""`seqsmith train lm` as a real process."""

import json
import tomllib

import pytest

TEXT = "the cat sat on the mat\n" * 60
TINY = {"hidden": 32, "layers": 1, "embedding": 8, "batch": 8, "window": 16, "threads": 1, "device": "cpu"}


@pytest.fixture(autouse=True)
def _inputs(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    settings = TINY | {"time": "1h", "optimizer": "adam", "rate": 0.03, "dropout": 0, "weight-dropout": 0}
    (tmp_path / "tiny.toml").write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))


def test_train_with_a_config_and_overrides_then_generate(command_line, tmp_path):
    flags = "--out run --config tiny.toml --steps 150 --hidden 24"
    done = command_line("train", "lm", "text.txt", *flags.split())
    assert "\x1b" not in done.stderr
    resolved = tomllib.loads((tmp_path / "run" / "config.toml").read_text())
    assert [resolved.get(name) for name in ("hidden", "embedding", "steps", "time")] == [24, 8, 150, None]
    assert json.loads(command_line("info", "run", "--json").stdout)["metrics"]["loss"] < 0.2
    done = command_line("generate", "run", "--prompt", "the cat", "--greedy", "--length", 38)
    assert done.stdout == TEXT[:46]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.txt", "absent.txt does not exist"),
        ("empty", "empty is empty"),
        ("image", "an image"),
        ("undecodable", "--encoding"),
        ("text.txt --device cuda:99", "cuda:99"),
        ("text.txt --hiden 8", "--hidden"),
        ("text.txt --lr 0.1", "--rate"),
        ("text.txt --steps 1 --time 1", "one budget"),
        ("text.txt --config typo.toml", "typo.toml: there is no setting 'hiden'; did you mean 'hidden'"),
        ("text.txt --config text.txt", "text.txt is not valid TOML"),
        ("text.txt --config absent.toml", "cannot read absent.toml"),
    ],
)
def test_a_mistake_exits_with_2_and_leaves_the_old_run(command_line, tmp_path, arguments, message):
    (tmp_path / "empty").touch()
    (tmp_path / "image").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    (tmp_path / "undecodable").write_bytes("café é é".encode() + b"\x81\n")
    (tmp_path / "typo.toml").write_text("hiden = 8")
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "model.safetensors").write_text("an earlier model")
    done = command_line("train", "lm", *arguments.split(), "--out", "run", "--restart", status=2)
    assert message in done.stderr
    assert (tmp_path / "run" / "model.safetensors").read_text() == "an earlier model"


def test_a_run_inside_the_data_folder_is_not_read_as_data(command_line, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "text.txt").rename(tmp_path / "corpus" / "text.txt")
    arguments = ["train", "lm", "corpus", "--config", "tiny.toml", "--steps", 2, "--out"]
    command_line(*arguments, "corpus/run")
    assert "already finished" in command_line(*arguments, "corpus/run").stderr
    assert "the data's own folder" in command_line(*arguments, "corpus", status=2).stderr


def test_a_forgotten_task_is_named(command_line):
    assert "choose among lm" in command_line("train", "text.txt", "--out", "run", status=2).stderr
