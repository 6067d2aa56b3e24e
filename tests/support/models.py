"""Tiny random models with the habits of the real ones that users bring."""

import functools
import json
from itertools import islice

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from sotlab.features.config import SYNTHETIC
from sotlab.features.corpus import documents

WIDTH, LAYERS = 128, 4
EAGER = not torch.cuda.is_available()
"""With a GPU, the vLLM tests compile and replay CUDA graphs, as a user's run does."""
BOS, EOS, END_OF_TURN = 0, 1, 2
_TURNS = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}"
_THINK = "{% if add_generation_prompt %}assistant:<think>\n{% endif %}"
TEMPLATES = {
    "chat": _TURNS + "{% if add_generation_prompt %}assistant:{% endif %}",
    "think": _TURNS + _THINK,
    "dated": _TURNS + "{{ strftime_now('%d %B %Y') }}\n" + _THINK,
    "switched": "{{ 'Think.' if enable_thinking }}" + _TURNS,
    None: None,
}
_CONFIGS = {
    "llama": ("LlamaConfig", {}),
    "qwen2": ("Qwen2Config", {}),
    "qwen3": ("Qwen3Config", {}),
    "qwen3_moe": (
        "Qwen3MoeConfig",
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    ),
    "gemma3": ("Gemma3TextConfig", {"query_pre_attn_scalar": 32, "sliding_window": 512}),
    "olmo2": ("Olmo2Config", {}),
    "gpt2": ("GPT2Config", {}),
    "smollm3": ("SmolLM3Config", {}),
}
ARCHITECTURES = list(_CONFIGS)


@functools.cache
def _vocabulary():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=["<s>", "</s>", "<|end|>", "<think>", "</think>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(islice(documents(SYNTHETIC, 0), 300), trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", BOS)]
    )
    return tokenizer.to_str()


def build(
    folder,
    architecture,
    template="chat",
    dtype="float32",
    extra_eos=(END_OF_TURN,),
    seed=0,
    layers=LAYERS,
    unembedded_tokens=0,
):
    """It has no pad token, and a generation config that nobody should obey.

    One layer is enough where a model only talks, and reads a study's long prompts far sooner.
    """
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_vocabulary()),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=TEMPLATES[template],
    )
    kind, own = _CONFIGS[architecture]
    grouped = {} if architecture == "gpt2" else {"num_key_value_heads": 2, "head_dim": 32}
    config = getattr(transformers, kind)(
        **own,
        **grouped,
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=192,
        num_hidden_layers=layers,
        num_attention_heads=4,
        max_position_embeddings=1024,
        initializer_range=0.1,
        bos_token_id=BOS,
        eos_token_id=EOS,
        pad_token_id=None,
    )
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config).to(getattr(torch, dtype))
    model.generation_config.update(
        eos_token_id=[EOS, *extra_eos], do_sample=True, top_k=1, repetition_penalty=5.0
    )
    model.save_pretrained(folder)
    tokenizer.add_tokens([f"<image{number}>" for number in range(unembedded_tokens)])
    tokenizer.save_pretrained(folder)
    if architecture == "llama":
        # As in the R1 distills: a byte-level tokenizer under the name of a SentencePiece one.
        path = folder / "tokenizer_config.json"
        misnamed = {"tokenizer_class": "LlamaTokenizerFast", "legacy": True}
        path.write_text(json.dumps(json.loads(path.read_text()) | misnamed))
    return folder


def linked(weights, folder):
    """Links the model into `folder`, and returns a relative name that is the same in every run.

    A scripted model's seeds follow from its name, so a temporary path would change its draws.
    """
    (folder / "tiny").symlink_to(weights)
    return "tiny"
