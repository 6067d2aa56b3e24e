"""All that is known of one feature, as a row of a table."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from sotlab.errors import UserError
from sotlab.features.contexts import histogram, top_contexts
from sotlab.features.loading import neuronpedia_address

if TYPE_CHECKING:
    from sotlab.features.workbench import Workbench


class Records:
    """The scans of the SAE called `name`, from which each of its features' rows is made."""

    def __init__(self, name: str, bench: "Workbench") -> None:
        self._name, self._bench = name, bench
        self.scan, self.held_out = bench.scan("selection"), bench.scan("held_out")
        self.columns: dict[str, list[Any]] = {
            "density": self.scan.density.tolist(),
            "max_activation": self.scan.peaks[0].tolist(),
            "onset_share": self.scan.onset_share.tolist(),
            "contrast": self.scan.contrast.tolist(),
            "lead": self.scan.lead.tolist(),
            "held_out_contrast": self.held_out.contrast.tolist(),
        }

    def __len__(self) -> int:
        return len(self.columns["density"])

    def figures(self, feature: int) -> dict[str, Any]:
        """The feature's row in the table `features`."""
        if not 0 <= feature < len(self):
            raise UserError(f"There is no feature {feature}: the SAE has 0 to {len(self) - 1}.")
        figures = {name: values[feature] for name, values in self.columns.items()}
        return {"sae": self._name, "feature": feature, **figures}

    def marked(self, feature: int, held_out: bool = False) -> list[str]:
        """The feature's strongest passages, each with its peak marked."""
        scan, tokenizer = self.held_out if held_out else self.scan, self._bench.batcher.tokenizer
        return [context.marked for context in top_contexts(scan, feature, tokenizer)]

    def whole(self, feature: int) -> dict[str, Any]:
        """The feature's figures, with all that its page and its steering need."""
        bench, figures = self._bench, self.figures(feature)
        address, tokenizer = neuronpedia_address(bench.config), bench.batcher.tokenizer
        edges, counts = histogram(self.scan, feature)
        contexts = {
            name: json.dumps(list(map(asdict, top_contexts(scan, feature, tokenizer))))
            for name, scan in (("contexts", self.scan), ("held_out_contexts", self.held_out))
        }
        return (
            figures
            | contexts
            | {
                "hook": bench.hook,
                "vector": bench.sae.W_dec[feature].tolist(),
                "median_norm": bench.quality.median_norm,
                "calibrated_on": (
                    f"{int(self.scan.tokens.sum()):,} tokens of {bench.corpus.label} "
                    f"({bench.corpus.fingerprint[:12]})"
                ),
                "histogram_edges": edges,
                "histogram_counts": counts,
                "neuronpedia": f"{address}/{feature}" if address else "",
            }
        )
