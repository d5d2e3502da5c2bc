"""Distributed reinforcement learning over Redis.

Each name loads on first use, since env workers import this package and must stay free of torch.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from apex_mesh.cli.evaluate import evaluate
    from apex_mesh.cli.export.command import export
    from apex_mesh.cli.local import train
    from apex_mesh.cli.report.page import report
    from apex_mesh.common.policy import Policy, load_policy

# Or torch 2.13 gives some small products on CUDA to Triton, which needs a C compiler.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")

__all__ = ["Policy", "evaluate", "export", "load_policy", "report", "train"]
_HOMES = {
    "Policy": "common.policy",
    "evaluate": "cli.evaluate",
    "export": "cli.export.command",
    "load_policy": "common.policy",
    "report": "cli.report.page",
    "train": "cli.local",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
