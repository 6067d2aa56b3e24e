"""`Plan`: what a study declares its work on."""

from sotlab.plan import (
    activations,
    comparing,
    generating,
    judging,
    organism,
    probe_metrics,
    problems,
    random_gates,
    reading,
    saying,
    training,
    transcripts,
)
from sotlab.plan.core import PlanCore
from sotlab.plan.diff import declaring
from sotlab.plan.features import finding


class Plan(PlanCore):
    """A study's stages and analyses, in order. Declaring them loads no model and writes nothing.

    Each method here has a module of its own, and is built on those of `PlanCore`.
    """

    problems = problems.sample
    organism_puzzles = organism.organism_puzzles
    organism = organism.organism
    generate = generating.generate
    random_gate = random_gates.random_gate
    find_feature = finding.find_feature
    judge = judging.judge
    read = reading.read
    activations = activations.read_probes
    train = training.train
    diff = declaring.diff
    compare = comparing.compare
    say = saying.say
    conclude = saying.conclude
    name_arms = saying.name_arms
    cite = saying.cite
    viewer = transcripts.viewer
    shelve = transcripts.shelve
    _with_probe_metrics = probe_metrics.with_probe_metrics
