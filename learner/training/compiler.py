"""The process that compiles a run's updates, with torch's Inductor and the machine's C++ compiler.

It reads an `Order` on its input, and prints the path of a library for each phase of the update.
Libraries are kept by a hash of their graph, so later runs of the same shape need no compiler.
"""

import hashlib
import sys
import tempfile
from pathlib import Path

import torch
from llvmlite.binding import get_host_cpu_features

from apex_mesh.common.agents import agent_class
from apex_mesh.common.base.machine import cache_folder
from apex_mesh.common.runs.validation import parse_config
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.learner.training.compiled import Order
from apex_mesh.learner.training.tracing import memory_of, trace
from apex_mesh.learner.training.updater import Updater

OPTIONS: dict[str, object] = {"fallback_random": True, "pattern_matcher": False}
"""Inductor's own random numbers take a sixth of an update, as it draws each anew for every use.
Its patterns are for large models, and loading them is a large part of the time to compile."""


def library_for(graph: torch.fx.GraphModule, inputs: list[torch.Tensor], threads: int) -> Path:
    machine = torch.__version__, get_host_cpu_features().flatten(), threads
    shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
    name = hashlib.sha256(repr((graph.code, shapes, machine, OPTIONS)).encode()).hexdigest()[:32]
    folder = cache_folder("updates")
    if not (library := folder / f"{name}.so").exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch, torch.no_grad():
            options = OPTIONS | {"aot_inductor.output_path": f"{scratch}/update.so"}
            options["cpp.threads"] = threads
            torch._inductor.aot_compile(graph, tuple(inputs), options=options)
            Path(scratch, "update.so").replace(library)
    library.touch()
    return library


def main() -> None:
    order = Order.decode(sys.stdin.buffer.read())
    torch.set_num_threads(order.threads)
    config = parse_config(order.config)
    agent = agent_class(config.agent.name)(config, TaskSpec.from_data(order.task))
    agent.start_learning()
    batch = {name: torch.from_numpy(column.zeros()) for name, column in order.batch.items()}
    for agent.phase in order.phases:
        graph = trace(Updater(agent, to_compile=True).learn, batch, agent)
        print(library_for(graph, [*batch.values(), *memory_of(agent)], order.threads), flush=True)


if __name__ == "__main__":
    main()
