"""A stand-in for a GPU. Its tensors hold real values, which meta tensors lack, and refuse what CUDA's would."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 1)
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "equal", "allclose", "numpy"}


def away(tensor):
    return getattr(tensor.untyped_storage(), "away", False)


class SecondDevice(TorchFunctionMode):
    waits = 0
    """How often the host has had to wait for the device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        tensors = [one for one in tree_leaves([args, kwargs]) if isinstance(one, Tensor)]
        there = any(map(away, tensors))
        if name == "__get__" and function.__self__ is Tensor.device:
            return DEVICE if there else function(*args)
        if (wanted := self._destination(name, args, kwargs)) is not None:
            self.waits += there and not wanted
            result = function(*args, **kwargs)
            if tensors and away(tensors[0]) == wanted and name in ("to", "cpu", "as_tensor"):
                result = args[0].to(result.dtype) if "memory_format" not in kwargs and len(args) < 4 else result
            else:
                result = (
                    result.detach().clone().requires_grad_()
                    if result.is_leaf and result.requires_grad
                    else result.clone()
                )
            result.untyped_storage().away = wanted
            return result
        if not there:
            return function(*args, **kwargs)
        if name == "__array__" or (name == "numpy" and not kwargs.get("force")):
            raise TypeError("a tensor on the device cannot become an array")
        indexes = name in ("__getitem__", "__setitem__")
        if name not in MAY_MIX and not (indexes and away(args[0])) and any(t.ndim and not away(t) for t in tensors):
            raise RuntimeError(f"{name} mixes tensors of two devices")
        self.waits += name in WAITS or (indexes and any(t.dtype == torch.bool for t in tensors[1:2]))
        result = function(*args, **kwargs)
        for one in tree_leaves(result) if name != "copy_" else ():
            if isinstance(one, Tensor):
                one.untyped_storage().away = True
        return result

    @staticmethod
    def _destination(name, args, kwargs):
        """Whether the call asks for a result on the device, on the host, or (None) says nothing."""
        if name == "cpu":
            return False
        for one in [kwargs.get("device"), *(args[1:2] if name in ("to", "type_as") else ())]:
            if isinstance(one, Tensor):
                return away(one)
            if isinstance(one, torch.device | str):
                return torch.device(one) == DEVICE
        return None
