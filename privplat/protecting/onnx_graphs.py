"""Edits to the ONNX graph that PyTorch's exporter gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from privplat.errors import InputError
from privplat.toolkit.programs import DRAWING, ONNX_FILE


def with_files(model: Any) -> Any:
    """A user's own ONNX encoder goes in whole, in place of the operator that stood for it."""
    import onnx.inliner

    versions = {one.domain: one.version for one in model.opset_import if one.domain != ONNX_FILE.partition(":")[0]}
    nodes = []
    for node in model.graph.node:
        if f"{node.domain}::{node.op_type}" != ONNX_FILE:
            nodes.append(node)
            continue
        inner = onnx.inliner.inline_local_functions(onnx.load(node.attribute[0].s.decode()))
        inner = onnx.compose.add_prefix(onnx.version_converter.convert_version(inner, versions[""]), f"{node.name}/")
        graph, versions = inner.graph, {one.domain: one.version for one in inner.opset_import} | versions
        (entry,) = {one.name for one in graph.input} - {one.name for one in graph.initializer}
        copies = [(node.input[0], entry), *zip((one.name for one in graph.output), node.output, strict=True)]
        first, *last = (onnx.helper.make_node("Identity", [old], [new]) for old, new in copies)
        nodes += [first, *graph.node, *last]
        model.graph.initializer.extend(graph.initializer)
    graph = onnx.helper.make_graph(nodes, "privplat", model.graph.input, model.graph.output, model.graph.initializer)
    opsets = [onnx.helper.make_opsetid(*one) for one in versions.items()]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version, functions=model.functions)


def random_nodes(model: Any) -> list[Any]:
    return [node for node in model.graph.node if node.op_type.startswith(DRAWING)]


def take_noise(model: Any, draws: Sequence[Tensor]) -> Tensor:
    """Makes all its draws from one input of standard normal numbers, and returns the value that repeats `draws`.

    ONNX Runtime would draw the same noise in every session of a process.
    """
    from onnx import TensorProto, helper, numpy_helper

    nodes, parts, waiting, random = list[Any](), list[Tensor](), iter(draws), random_nodes(model)

    def add(operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [one if isinstance(one, str) else add("Constant", value=numpy_helper.from_array(one)) for one in inputs]
        nodes.append(helper.make_node(operator, names, [name := f"noise/{len(nodes)}"], **attributes))
        return name

    for node in model.graph.node:
        if node not in random:
            nodes.append(node)
            continue
        drawn, start = next(waiting), sum(part.shape[1] for part in parts)
        stated = {one.name: one.f for one in node.attribute}
        if uniform := node.op_type.startswith("RandomUniform"):
            shift, scale = stated.get("low", 0), stated.get("high", 1) - stated.get("low", 0)
        elif node.op_type.startswith("RandomNormal"):
            shift, scale = stated.get("mean", 0), stated.get("scale", 1)
        else:
            raise InputError(f"its noise is neither normal nor uniform, but {node.op_type}")
        parts.append((drawn.reshape(len(drawn), -1).double() - shift) / scale)
        value = add("Slice", "noise", *np.array([[start], [start + parts[-1].shape[1]], [1]], np.int64))
        value = add("Reshape", value, np.array([-1, *drawn.shape[1:]], np.int64))
        if uniform:
            half, parts[-1] = np.array(0.5, np.float32), torch.special.ndtri(parts[-1])
            value = add("Add", half, add("Mul", half, add("Erf", add("Mul", value, np.sqrt(half[None])))))
        value = add("Add", np.array(shift, np.float32), add("Mul", np.array(scale, np.float32), value))
        nodes.append(
            helper.make_node("Cast", [value], node.output, to=helper.np_dtype_to_tensor_dtype(drawn.numpy().dtype))
        )
    noise, batch = torch.cat(parts, 1).float(), model.graph.input[0].type.tensor_type.shape.dim[0].dim_param
    nodes = [type(node).FromString(node.SerializeToString()) for node in nodes]  # The next line would void them.
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    about = "Fresh standard normal numbers, which nobody else may know."
    model.graph.input.append(helper.make_tensor_value_info("noise", TensorProto.FLOAT, [batch, noise.shape[1]], about))
    return noise
