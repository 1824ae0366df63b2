"""Texts and data sets become windows of tokens."""

import json
from pathlib import Path

import pytest
import tiny_models
import transformers
from model_support import TOKENS, text_of
from mxq._streaming.windows import SPREAD, Windows
from tiny_models import save_with_tokenizer as save

pytestmark = pytest.mark.usefixtures("in_a_folder_with_a_text")

BY_STRINGS = "{% for m in messages %}w1 {{ 'w2' if m.role == 'user' else 'w3' }} {{ m.content + ' ' }}{% endfor %}"
BY_PARTS = BY_STRINGS.replace("{{ m.content + ' ' }}", "{% for p in m.content %}{{ p.text }} {% endfor %}")


@pytest.fixture
def windows_of():
    config = save(tiny_models.build("llama")).config
    Path("model/chat_template.jinja").write_text(BY_STRINGS)

    def read(contents, name="data", length=4, is_chat=False):
        Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return Windows(Path(name), Path("model"), config, length, is_chat, False)

    return read


def lines(*records):
    return "".join(json.dumps(each) + "\n" for each in records)


@pytest.mark.parametrize("name", ["data.jsonl", "data.txt", "data.json"])
def test_json_lines_give_their_texts(windows_of, name):
    records = lines({"id": "w99", "text": "w4 w5\nw6"}, {"prompt": "w7 ", "completion": "w8"}, "w9 w10 w11 w12")
    as_saved_on_windows = records.replace("\n", "\r\n\r\n").encode("utf-8-sig")
    for contents in (records, as_saved_on_windows):
        assert windows_of(contents, name).first(9).tolist() == [[4, 5, 6, 7], [8, 9, 10, 11]]


@pytest.mark.parametrize("template", [BY_STRINGS, BY_PARTS])
@pytest.mark.parametrize(
    "record",
    [
        {"messages": [{"role": "user", "content": "w7 w8"}, {"role": "assistant", "content": "w9", "name": None}]},
        [{"role": "user", "content": [{"type": "text", "text": "w7 w8"}]}, {"role": "assistant", "content": "w9"}],
        {"conversations": [{"from": "human", "value": "w7 w8"}, {"from": "gpt", "value": "w9"}]},
        {"instruction": "w7", "input": "w8", "output": "w9"},
    ],
)
def test_chats_get_the_template_and_every_window_its_first_token(windows_of, record, template):
    Path("model/chat_template.jinja").write_text(template)
    expected = [[1, 2, 7, 8, 1], [1, 3, 9, 1, 2], [1, 7, 8, 1, 3]]
    assert windows_of(lines(record, record), "data.jsonl", length=5).first(9).tolist() == expected
    assert windows_of(json.dumps([record, record], indent=1), "data.json", length=5).first(9).tolist() == expected


def test_the_template_of_a_processor_is_found(windows_of):
    Path("model/chat_template.jinja").unlink()
    with pytest.raises(ValueError, match="no chat template"):
        windows_of("w4 w5", is_chat=True).first(1)
    Path("model/chat_template.json").write_text(json.dumps({"chat_template": BY_PARTS}))
    assert windows_of("w4 w5 w6 w7", is_chat=True).first(9).tolist() == [[1, 2, 4, 5], [1, 2, 6, 7]]


def test_a_long_text_has_the_tokens_of_the_whole_and_is_read_only_as_far_as_needed(windows_of):
    text = " ".join([text_of(TOKENS)] * 40)
    whole = transformers.AutoTokenizer.from_pretrained("model").encode(text)
    assert windows_of(text, length=64).first(9999).flatten().tolist() == whole
    sample = windows_of(text.encode() + b"\xff", length=64).sample(4)
    assert sample.tolist() == [whole[at * SPREAD * 64 :][:64] for at in range(4)]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (lines({"text": "w4"}) + "{broken\n", "line 2: is not JSON"),
        (lines({"text": "w4"}, {"title": "w5"}), r"line 2: expected a string under .* the keys are \['title'\]"),
        (lines({"messages": ["w4"]}), 'line 1: expected messages with a "role"'),
        ("", "has 0 tokens"),
    ],
)
def test_a_wrong_record_is_named(windows_of, contents, cause):
    with pytest.raises(ValueError, match=cause):
        windows_of(contents, "data.jsonl").first(1)
