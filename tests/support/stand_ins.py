"""A tokenizer and a vLLM layer, as small as can show a gate or a hook at work."""

import functools

import torch

from sotlab.engines.interventions.marks import TokenMarks

PIECES = [
    *("a", " word", "3", "14", ".", ".\n\n", "\n", "?", '"', " ", "2.", ".5"),
    *("<think>", "</think>", "</", "think", ">", ">\n", ".</", "<", "THINKING"),
]


class Pieces:
    def __len__(self):
        return len(PIECES)

    def get_added_vocab(self):
        return {}

    def decode(self, ids):
        return "".join(PIECES[token] for token in ids)

    def batch_decode(self, rows):
        return [self.decode(ids) for ids in rows]


@functools.cache
def marks():
    """The model's vocabulary is longer than the tokenizer's, as Qwen's is."""
    return TokenMarks(Pieces(), 32)


def ids_of(*pieces):
    return [PIECES.index(piece) for piece in pieces]


class Layer(torch.nn.Module):
    def forward(self, hidden, residual):
        return hidden, residual
