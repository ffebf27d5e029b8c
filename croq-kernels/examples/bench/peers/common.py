"""What the peers share. The benchmark joins the files of this folder into one script, which starts with this one."""

import os
import sys
from collections.abc import Callable
from functools import partial

try:
    import torch
    import torch.nn.functional as F
    import triton
    import triton.language as tl
    from torch.nn.attention import SDPBackend, sdpa_kernel
except ImportError as error:
    for _ in sys.stdin:
        print(error)
    sys.exit()

Call = Callable[[], torch.Tensor]
PEERS: dict[str, Callable[..., Call]] = {}


def peer(make: Callable[..., Call]) -> Callable[..., Call]:
    """Registers a function that takes sizes, makes operands of its own, and returns the call to time."""
    PEERS[make.__name__] = make
    return make


def uniform(*shape: int, size: float = 1, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.empty(shape, device="cuda").uniform_(-size, size).to(dtype)


def compiled(function: Callable[..., torch.Tensor], *args: torch.Tensor) -> Call:
    fast = torch.compile(function, dynamic=False)
    return lambda: fast(*args)
