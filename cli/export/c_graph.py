"""Translates an exported program, operation by operation, into C statements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map

from apex_mesh.cli.export.c_tensors import Places, Statements
from apex_mesh.common.base.errors import ConfigError

REARRANGING = {
    *("alias", "cat", "clone", "expand", "flip", "permute", "repeat", "select", "slice"),
    *("split_with_sizes", "squeeze", "unsqueeze", "view", "_unsafe_view"),
}
FUNCTIONS = "cos", "erf", "exp", "expm1", "floor", "log", "log1p", "sin", "sinh", "sqrt", "tanh"
SIGNS = {
    "mul": "*",
    "div": "/",
    "eq": "==",
    "ne": "!=",
    "gt": ">",
    "ge": ">=",
    "lt": "<",
    "le": "<=",
}
FORMULAS = {
    **{name: f"{name}f({{0}})" for name in FUNCTIONS},
    **{name: f"(float)({{0}} {sign} {{1}})" for name, sign in SIGNS.items()},
    **dict.fromkeys(["bitwise_and", "logical_and"], "(float)({0} != 0 && {1} != 0)"),
    **dict.fromkeys(["bitwise_or", "logical_or"], "(float)({0} != 0 || {1} != 0)"),
    **dict.fromkeys(["bitwise_not", "logical_not"], "(float)({0} == 0)"),
    "abs": "fabsf({0})",
    "add": "{0} + {1}",
    "maximum": "fmaxf({0}, {1})",
    "minimum": "fminf({0}, {1})",
    "neg": "-{0}",
    "pow": "powf({0}, {1})",
    "reciprocal": "1 / {0}",
    "relu": "{0} > 0 ? {0} : 0",
    "remainder": "{0} - {1} * floorf({0} / {1})",
    "round": "rintf({0})",
    "rsqrt": "1 / sqrtf({0})",
    "sigmoid": "1 / (1 + expf(-{0}))",
    "sign": "(float)(({0} > 0) - ({0} < 0))",
    "sub": "{0} - {1}",
    "where": "{0} != 0 ? {1} : {2}",
}
REDUCTIONS = {"sum": "{0} + {1}", "amax": "fmaxf({0}, {1})", "amin": "fminf({0}, {1})"}
REDUCTIONS |= {"mean": REDUCTIONS["sum"], "any": REDUCTIONS["amax"]}


def translate(program: ExportedProgram, code: Statements, inputs: Sequence[Places]) -> list[Places]:
    """Returns the program's results."""
    module = program.run_decompositions().module()
    for node in [node for node in module.graph.nodes if node.op == "call_module"]:
        module.graph.erase_node(node)  # torch's check of the inputs' shapes
    translator = _Translator(module, code)
    results = translator.run(*inputs, enable_io_processing=False)
    return [translator.placed(result) for result in _leaves(results)]


def _leaves(tree: Any) -> list[Any]:
    return tree_leaves(tree, lambda leaf: isinstance(leaf, Places))


class _Translator(fx.Interpreter):
    """What depends on no input is worked out at once. A method is named after its operation."""

    def __init__(self, module: fx.GraphModule, code: Statements) -> None:
        super().__init__(module)
        self._code, self.extra_traceback = code, False

    def placed(self, value: Any) -> Places:
        if isinstance(value, Places):
            return value
        return self._code.constant(
            np.asarray(value.detach() if isinstance(value, Tensor) else value)
        )

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        name = target.__name__.partition(".")[0]
        if name == "getitem" or not any(isinstance(a, Places) for a in _leaves([args, kwargs])):
            return target(*args, **kwargs)
        if name.startswith("_assert"):
            return None
        if name in REARRANGING:
            return self._rearrange(target, *args, **kwargs)
        if name in FORMULAS and not kwargs:
            return self._each(FORMULAS[name], *args)
        if name in REDUCTIONS:
            return self._reduce(name, *args, **kwargs)
        if method := getattr(self, f"do_{name.lstrip('_')}", None):
            return method(*args, **kwargs)
        raise _unsupported(name)

    def _each(self, formula: str, *operands: Any) -> Places:
        return self._code.each(formula, *map(self.placed, operands))

    def _rearrange(self, operation: Any, first: Any, *rest: Any, **kwargs: Any) -> Any:
        """The operation itself moves the addresses."""
        parts = (
            first
            if (is_list := type(first) is not Places and not isinstance(first, Tensor))
            else [first]
        )
        addresses = [torch.tensor(self.placed(part).addresses) for part in parts]
        moved = operation(addresses if is_list else addresses[0], *rest, **kwargs)
        return tree_map(lambda part: Places(part.numpy()), moved)

    def _reduce(
        self, name: str, tensor: Places, dim: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> Places:
        axes = (
            np.ravel(dim).tolist()
            if dim not in (None, [])
            else range(max(1, tensor.addresses.ndim))
        )
        result = self._code.reduce(REDUCTIONS[name], tensor, axes, keepdim)
        count = tensor.addresses.size // result.addresses.size
        return self._each(f"{{0}} / {count}", result) if name == "mean" else result

    def do_to_copy(self, tensor: Places, dtype: torch.dtype = torch.float32, **_: Any) -> Places:
        if dtype.is_floating_point:
            return tensor
        return self._each("(float)({0} != 0)" if dtype == torch.bool else "truncf({0})", tensor)

    def do_full_like(self, tensor: Places, value: float, **_: Any) -> Tensor:
        return torch.full(tensor.addresses.shape, value)

    def do_clamp(self, tensor: Any, low: Any = None, high: Any = None) -> Any:
        tensor = tensor if low is None else self._each("{0} < {1} ? {1} : {0}", tensor, low)
        return tensor if high is None else self._each("{0} > {1} ? {1} : {0}", tensor, high)

    def do_leaky_relu(self, tensor: Places, slope: float = 0.01) -> Places:
        return self._each("{0} > 0 ? {0} : {0} * {1}", tensor, slope)

    def do_gelu(self, tensor: Places) -> Places:
        return self._each("{0} * (1 + erff({0} * .70710678f)) / 2", tensor)

    def do_argmax(self, tensor: Places, dim: int = -1, keepdim: bool = False) -> Places:
        return self._code.argmax(tensor, dim, keepdim)

    def do_mm(self, left: Any, right: Any) -> Places:
        return self._code.product(self.placed(left), self.placed(right))

    def do_addmm(self, bias: Any, left: Any, right: Any) -> Places:
        return self._each(FORMULAS["add"], bias, self.do_mm(left, right))

    def do_bmm(self, left: Any, right: Any) -> Places:
        pairs = zip(self.placed(left).addresses, self.placed(right).addresses, strict=True)
        return Places(np.stack([self.do_mm(*map(Places, pair)).addresses for pair in pairs]))

    def do_native_layer_norm(
        self, tensor: Places, shape: list[int], weight: Any, bias: Any, eps: float
    ) -> list[Places]:
        axes = list(range(-len(shape), 0))
        centred = self._each(FORMULAS["sub"], tensor, self._reduce("mean", tensor, axes, True))
        variance = self._reduce("mean", self._each("{0} * {0}", centred), axes, True)
        factor = self._each("1 / sqrtf({0} + {1})", variance, eps)
        gain, shift = 1 if weight is None else weight, 0 if bias is None else bias
        return [self._each("{0} * {1} * {2} + {3}", centred, factor, gain, shift)]

    def do_log_softmax(self, tensor: Places, dim: int, _: bool = False) -> Places:
        lowered = self._each(FORMULAS["sub"], tensor, self._reduce("amax", tensor, dim, True))
        total = self._reduce("sum", self._each(FORMULAS["exp"], lowered), dim, True)
        return self._each("{0} - logf({1})", lowered, total)

    def do_softmax(self, tensor: Places, dim: int, _: bool = False) -> Places:
        return self._each(FORMULAS["exp"], self.do_log_softmax(tensor, dim))

    def do_index(self, tensor: Any, indices: list[Any]) -> Any:
        if not any(isinstance(index, Places) for index in indices):
            return self._rearrange(torch.ops.aten.index.Tensor, tensor, indices)
        if len(indices) > 1:
            raise _unsupported("an index of several computed numbers")
        return self._code.select(self.placed(tensor), indices[0])

    def do_embedding(self, table: Any, numbers: Places, *_: Any) -> Places:
        return self._code.select(self.placed(table), numbers)

    def do_gather(self, tensor: Any, dim: int, index: Any) -> Any:
        if isinstance(index, Places):
            raise _unsupported("gather by computed numbers")
        return self._rearrange(torch.gather, tensor, dim, index)

    def do_scatter_add(self, start: Any, dim: int, index: Any, values: Any) -> Places:
        return self._each(
            "{0} + {1}", start, self.do_scatter_reduce(start, dim, index, values, "sum")
        )

    def do_scatter_reduce(
        self, start: Any, dim: int, index: Any, values: Places, name: str, **_: Any
    ) -> Places:
        """As `log_softmax_by_part` uses it, for one row."""
        if isinstance(index, Places) or index.numel() != index.shape[dim]:
            raise _unsupported("scatter")
        parts = (values.addresses[index.numpy() == part] for part in range(int(index.max()) + 1))
        return Places(np.array([[self._reduce(name, Places(own)).addresses for own in parts]]))


def _unsupported(what: str) -> ConfigError:
    return ConfigError(f"The network uses {what}, which the export to C lacks. Export it as ONNX.")
