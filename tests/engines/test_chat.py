import json
import shutil

import pytest
from support.models import BOS
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

from sotlab import Model, ModelConfig, Sampling, Speaker, UserError
from sotlab.engines.calls import Request
from sotlab.engines.chat import Chat
from sotlab.engines.files import locate

QUESTION = [{"role": "user", "content": "Why?"}]
ITALIAN = "Ciao! Come stai oggi?"


def chat_of(folder, **settings):
    return Chat(locate(ModelConfig(name=str(folder), **settings)))


def render(chat, prompt, **options):
    return chat.render(Request(prompt, Sampling(), **options), None)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny(), tmp_path / "model")


@pytest.mark.parametrize("prompt", [QUESTION, "raw text", "<s>text that was templated by hand"])
def test_bos_comes_exactly_once(tiny, prompt):
    ids = render(chat_of(tiny()), prompt).ids
    assert (ids[0], ids.count(BOS)) == (BOS, 1)


def test_a_byte_level_tokenizer_that_calls_itself_llama_keeps_its_spaces(folder):
    stock, ours = AutoTokenizer.from_pretrained(folder), chat_of(folder).tokenizer
    assert stock.decode(stock.encode(ITALIAN, add_special_tokens=False)) != ITALIAN
    assert ours.decode(ours.encode(ITALIAN, add_special_tokens=False)) == ITALIAN


def test_a_tokenizer_that_damages_text_is_refused_at_load(folder):
    edit(folder / "tokenizer.json", decoder=None)
    with pytest.raises(UserError, match="damages text"):
        chat_of(folder)


def test_a_reply_keeps_its_leading_space_under_sentencepiece(folder):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    alphabet = [*map(chr, range(33, 127)), "\n", "×", "ï"]
    tokenizer.train_from_iterator(["one two"], trainers.BpeTrainer(initial_alphabet=alphabet))
    tokenizer.save(str(folder / "tokenizer.json"))
    chat = chat_of(folder)
    assert chat.decode(render(chat, "one"), chat.tokenizer.encode("two")) == " two"


def test_no_template_is_an_error_with_a_way_out(tiny):
    with pytest.raises(UserError, match="no chat template"):
        render(chat_of(tiny(template=None)), QUESTION)
    chat = chat_of(tiny(template=None), chat_template="plain")
    assert chat.tokenizer.decode(render(chat, QUESTION).ids) == "<s>User: Why?\nAssistant:"


def test_template_arguments_reach_a_custom_template(tiny, tmp_path):
    (tmp_path / "t.jinja").write_text("{{ mood }} {{ messages[0].content }}")
    chat = chat_of(tiny(), chat_template=str(tmp_path / "t.jinja"), template_args={"mood": "calm"})
    assert chat.tokenizer.decode(render(chat, QUESTION).ids) == "calm Why?"


@pytest.mark.parametrize(
    ("template", "generated", "reasoning", "answer"),
    [
        ("think", "because</think>so", "because", "so"),
        ("think", "cut off with neither tag", "cut off with neither tag", ""),
        ("chat", "<think>because</think>so", "because", "so"),
        ("chat", "cut off with neither tag", "", "cut off with neither tag"),
    ],
)
def test_the_split_follows_the_template(tiny, template, generated, reasoning, answer):
    chat = chat_of(tiny(template=template))
    request = Request([{"role": "user", "content": "Reason inside <think>"}], Sampling())
    ids = chat.tokenizer.encode(generated, add_special_tokens=False)
    reply = chat.reply(request, chat.render(request, None), ids, None, "test")
    assert (reply.reasoning, reply.answer) == (reasoning, answer)


def test_the_fingerprint_follows_weights_and_template_but_not_the_path(tiny, folder):
    def fingerprint(path):
        return locate(ModelConfig(name=str(path))).fingerprint

    (folder / "trainer_state.json").write_text("{}")
    assert fingerprint(folder) == fingerprint(tiny())
    assert len({fingerprint(f) for f in (tiny(), tiny(seed=1), tiny(template="think"))}) == 3


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(UserError, match="neither a folder nor a hub id"):
        locate(ModelConfig(name=str(tmp_path / "nothing")))


def test_bos_that_only_the_tokenizer_s_config_asks_for_is_added(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    changes = {"tokenizer": {"post_processor": None}, "tokenizer_config": {"add_bos_token": True}}
    for name, change in changes.items():
        path = folder / f"{name}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
    tokenizer = Chat(Model(str(folder)).files).tokenizer
    assert tokenizer.encode("Once").count(tokenizer.bos_token_id) == 1


@pytest.mark.parametrize(
    ("settings", "written"), [({}, "01 January 2026"), ({"date": "2024-02-29"}, "29 February 2024")]
)
def test_a_template_s_today_is_the_model_s_date(tiny, settings, written):
    chat = chat_of(tiny(template="dated"), **settings)
    assert written in chat.tokenizer.decode(render(chat, QUESTION).ids)


async def test_another_date_is_another_call(tiny, journal):
    for settings in ({}, {"date": "2026-01-01"}, {"date": "2024-02-29"}):
        async with Model(ModelConfig(name=tiny(template="dated"), **settings)) as model:
            await Speaker(model, journal, Sampling(max_tokens=1)).reply(QUESTION, draw=0)
    assert journal.counts["made"] == 2


@pytest.mark.parametrize(
    ("template", "advice"), [("switched", "enable_thinking"), ("chat", "It takes none")]
)
def test_an_argument_that_the_template_never_reads_is_refused(tiny, template, advice):
    with pytest.raises(UserError, match=rf"template_args\.enable_think: .* never reads.*{advice}"):
        chat_of(tiny(template=template), template_args={"enable_think": True})
