import pytest

from sotlab.text.tool_output import turns_in_text

CALL, END = "<tool_call>{}</tool_call>", "It is 12."
LLAMA = "<|eot_id|><|start_header_id|>{}<|end_header_id|>\n\n"


@pytest.mark.parametrize(
    ("call", "output"),
    [
        (CALL, "\nuser\n<tool_response>\n{}\n</tool_response>\nassistant\n"),
        (
            CALL,
            "user\n<tool_response>{0}</tool_response>\n<tool_response>{0}</tool_response>\nassistant\n",
        ),
        (CALL, "\ntool\n{}\nassistant\n"),
        (CALL, "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"),
        ('{"name": "f"}', "ipython\n\n{}assistant\n\n"),
        ('{"name": "f"}', LLAMA.format("ipython") + "{}" + LLAMA.format("assistant")),
        ("It is 11.", "\nuser\n{}\nassistant\n"),
        ("I look it up.", " <tool_result>{}</tool_result>"),
        ("<search>x</search>", "\n\n<information>{}</information>\n\n"),
        ("<python>x</python>", " <result>{}</result>"),
        ("<code>x</code>", "\n<interpreter>{}</interpreter>"),
        ("```python\nx\n```", "\n```output\n{}\n```\n"),
        ("Action: look[x]", "\nObservation: {}\nThought: "),
    ],
)
def test_only_the_model_s_words_are_left(call, output):
    left = " ".join(turns_in_text(call + output.format("Wait, no.\nHmm, 99?") + END))
    assert left.replace("Thought:", "").split() == f"{call} {END}".split()


@pytest.mark.parametrize("start", ["\nuser\n<tool_response>\n", "\n<tool_response>"])
def test_output_that_was_cut_off_goes_too(start):
    assert [turn.strip() for turn in turns_in_text(f"{CALL}{start}Wait, 99")] == [CALL, ""]


@pytest.mark.parametrize(
    "text",
    [
        "I expect a <tool_response> tag next. It is 12.",
        "Adding gives <result>12</result>, or <output>12</output>.",
        "The roles are:\nuser\nadmin\nThat is all.",
        "Observation: the sum is even.\nUser: why?\nAssistant: it is.",
    ],
)
def test_the_model_may_use_the_same_words(text):
    assert turns_in_text(text) == [text]
