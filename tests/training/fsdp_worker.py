"""A training process that shards its model with FSDP 2 on the CPU, over gloo.

accelerate takes FSDP only with an accelerator, so its choice is overruled here.
"""

import sys
from pathlib import Path

from accelerate import state
from accelerate.utils import DistributedType

from sotlab.training import worker

set_up = state.AcceleratorState.__init__


def set_up_with_fsdp(self, *arguments, fsdp_plugin=None, **options):
    set_up(self, *arguments, fsdp_plugin=fsdp_plugin, **options)
    if fsdp_plugin:
        self.fsdp_plugin = fsdp_plugin
        self.distributed_type = state.PartialState().distributed_type = DistributedType.FSDP


state.AcceleratorState.__init__ = set_up_with_fsdp
worker._main(Path(sys.argv[1]))
