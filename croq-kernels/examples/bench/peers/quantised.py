"""The peers of the library's quantised and grouped products."""


@peer
def bf16_linear(m: int, n: int, k: int) -> Call:
    x, weights = uniform(m, k), uniform(n, k)
    return lambda: F.linear(x, weights)


@peer
def block_scaled_gemm(m: int, n: int, k: int) -> Call:
    a, b = (uniform(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
    # cuBLASLt wants the scales of `a` column by column.
    a_scales = uniform(k // 128, m, dtype=torch.float32).T
    b_scales = uniform(n // 128, k // 128, dtype=torch.float32)
    return lambda: torch._scaled_mm(a, b.T, a_scales, b_scales.T, out_dtype=torch.bfloat16)


@peer
def grouped_gemm(n: int, k: int, *sizes: int) -> Call:
    a, b = uniform(sum(sizes), k), uniform(len(sizes), n, k)
    ends = torch.tensor(sizes, device="cuda").cumsum(0).to(torch.int32)
    return lambda: torch._grouped_mm(a, b.transpose(-2, -1), offs=ends)
