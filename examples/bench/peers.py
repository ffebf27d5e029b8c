"""The benchmark's PyTorch peers. Each line of input is `PEER SIZE..` or `time CALLS`, and gets a number or an error."""

import sys
from collections.abc import Callable

try:
    import torch
    import torch.nn.functional as F
    from torch.nn.attention import SDPBackend, sdpa_kernel
except ImportError as error:
    for _ in sys.stdin:
        print(error)
    sys.exit()

Call = Callable[[], torch.Tensor]


def uniform(*shape: int, size: float = 1, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.empty(shape, device="cuda").uniform_(-size, size).to(dtype)


def compiled(function: Callable[..., torch.Tensor], *args: torch.Tensor) -> Call:
    fast = torch.compile(function, dynamic=False)
    return lambda: fast(*args)


def e4m3_gemm(m: int, n: int, k: int) -> Call:
    a, b = (uniform(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
    one = torch.ones((), device="cuda")
    # Like the kernel, this leaves all of the summing to the tensor cores.
    return lambda: torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)


def fused_gemm(m: int, n: int, k: int) -> Call:
    return compiled(lambda *args: F.gelu(F.linear(*args), approximate="tanh"), uniform(m, k), uniform(n, k), uniform(n))


def attention(batch: int, heads: int, length: int, dim: int, is_causal: int) -> Call:
    q, k, v = (uniform(batch, heads, length, dim, size=size) for size in (8, 1, 1))

    def call() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v, is_causal=bool(is_causal))

    return call


def add(m: int, n: int) -> Call:
    a, b = uniform(m, n), uniform(m, n)
    return lambda: a + b


PEERS: dict[str, Callable[..., Call]] = {
    "e4m3_gemm": e4m3_gemm,
    "fused_gemm": fused_gemm,
    "attention": attention,
    "add": add,
}


def seconds(call: Call, calls: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    for _ in range(calls):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / calls


for line in sys.stdin:
    name, *numbers = line.split()
    try:
        if name != "time":
            peer = PEERS[name](*map(int, numbers))
        print(seconds(peer, int(numbers[0]) if name == "time" else 3))
    except Exception as error:
        print(repr(error).replace("\n", " "))
