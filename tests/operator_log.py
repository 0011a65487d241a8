"""Recording the operators that torch dispatches."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class OperatorLog(TorchDispatchMode):
    """Records each operator with its non-tensor arguments and its tensors' shapes."""

    def __init__(self):
        super().__init__()
        self.calls, self.host_operators = [], set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        self.calls.append((operator, [leaf.shape if torch.is_tensor(leaf) else leaf for leaf in leaves]))
        if any(torch.is_tensor(leaf) and leaf.is_cpu and leaf.numel() for leaf in leaves):
            self.host_operators.add(operator)
        return operator(*args, **kwargs or {})
