"""The peers of the kernels that show the language."""


@peer
def e4m3_gemm(m: int, n: int, k: int) -> Call:
    a, b = (uniform(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
    one = torch.ones((), device="cuda")
    # Like the kernel, this leaves all of the summing to the tensor cores.
    return lambda: torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)


@peer
def fused_gemm(m: int, n: int, k: int) -> Call:
    return compiled(lambda *args: F.gelu(F.linear(*args), approximate="tanh"), uniform(m, k), uniform(n, k), uniform(n))


# The rows, the columns and the depth of a tile, the warps and the stages.
TRITON_CONFIGURATIONS = [
    (128, 256, 64, 8, 3),
    (128, 256, 64, 8, 4),
    (256, 128, 64, 8, 3),
    (256, 128, 64, 8, 4),
    (128, 256, 32, 8, 4),
    (128, 128, 64, 4, 3),
    (128, 128, 64, 4, 4),
    (128, 128, 64, 8, 3),
    (128, 128, 32, 4, 4),
    (64, 256, 32, 4, 4),
]


@triton.jit
def tile_product(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, m: int, n: int, k: int, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr
) -> None:
    """One tile of `a * bᵀ`, for sizes that are multiples of the tile's. The tiles go through bands of eight rows."""
    down, across = tl.swizzle2d(tl.program_id(0) // (n // COLUMNS), tl.program_id(0) % (n // COLUMNS), m // ROWS, n // COLUMNS, 8)
    rows = down * ROWS + tl.arange(0, ROWS)
    columns = across * COLUMNS + tl.arange(0, COLUMNS)
    left = a + rows[:, None] * k + tl.arange(0, DEPTH)[None, :]
    right = b + columns[None, :] * k + tl.arange(0, DEPTH)[:, None]
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for _ in range(k // DEPTH):
        sums = tl.dot(tl.load(left), tl.load(right), sums)
        left += DEPTH
        right += DEPTH
    tl.store(c + rows[:, None] * n + columns[None, :], sums.to(tl.bfloat16))


@peer
def triton_gemm(m: int, n: int, k: int) -> Call:
    """The fastest of the configurations, on `mma.sync`."""
    os.environ["DISABLE_MMA_V3"] = "1"
    a, b, c = uniform(m, k), uniform(n, k), uniform(m, n)

    def call(rows: int, columns: int, depth: int, warps: int, stages: int) -> torch.Tensor:
        grid = (m // rows * (n // columns),)
        tile_product[grid](a, b, c, m, n, k, rows, columns, depth, num_warps=warps, num_stages=stages)
        return c

    def time(candidate: Call) -> float:
        try:
            return triton.testing.do_bench(candidate, return_mode="median")
        except triton.OutOfResources:
            return float("inf")

    best = min((partial(call, *configuration) for configuration in TRITON_CONFIGURATIONS), key=time)
    torch.testing.assert_close(best(), a @ b.T, rtol=0.02, atol=0.5)
    return best


def attention(backend: SDPBackend, batch: int, heads: int, length: int, dim: int, is_causal: int) -> Call:
    q, k, v = (uniform(batch, heads, length, dim, size=size) for size in (8, 1, 1))

    def call() -> torch.Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, is_causal=bool(is_causal))

    return call


@peer
def cudnn_attention(*sizes: int) -> Call:
    return attention(SDPBackend.CUDNN_ATTENTION, *sizes)


@peer
def flash_attention(*sizes: int) -> Call:
    return attention(SDPBackend.FLASH_ATTENTION, *sizes)


@peer
def add(m: int, n: int) -> Call:
    a, b = uniform(m, n), uniform(m, n)
    return lambda: a + b
