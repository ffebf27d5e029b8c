"""The peers of the library's dense products. PyTorch gives each of them to cuBLAS."""


@peer
def plain_product(m: int, n: int, k: int) -> Call:
    a, b, c = uniform(m, k), uniform(n, k), uniform(m, n)
    return lambda: torch.mm(a, b.T, out=c)


@peer
def transposed_product(m: int, n: int, k: int) -> Call:
    a, b, c = uniform(m, k), uniform(k, n), uniform(m, n)
    return lambda: torch.mm(a, b, out=c)


@peer
def product_with_residual(m: int, n: int, k: int) -> Call:
    a, b, c = uniform(m, k), uniform(n, k), uniform(m, n)
    # In place, PyTorch does not first copy the residual.
    return lambda: c.addmm_(a, b.T)
