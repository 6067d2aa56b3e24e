"""Keeping a trained judge's training texts out of its test."""

import logging
from dataclasses import replace

from sotlab.errors import UserError
from sotlab.judging.choosing import Panel
from sotlab.judging.config import CARD_FILE
from sotlab.judging.labelled import text_digest
from sotlab.judging.references import Reference
from sotlab.judging.trained.card import Card

log = logging.getLogger(__name__)


def without_learned_texts(panel: Panel, reference: Reference) -> Reference:
    """The reference, less the traces that any judge of the panel was trained on."""
    for folder in filter(None, (config.trained for config in panel.configs)):
        learned = set(Card.read(folder).learned_texts)
        unseen = [trace for trace in reference.traces if text_digest(trace.text) not in learned]
        if not unseen:
            raise UserError(
                f"{folder} was trained on all {len(reference.traces):,} traces from "
                f"{reference.name}, so they cannot test it. Label other traces, or read its "
                f"cross-validated scores in {folder / CARD_FILE}."
            )
        if seen := len(reference.traces) - len(unseen):
            log.warning(
                "%s was trained on %d of the %d traces of %s. Only the other %d are scored.",
                *(folder, seen, len(reference.traces), reference.name, len(unseen)),
            )
        reference = replace(reference, traces=unseen)
    return reference
