"""The peers of the library's functions on rows."""

from functools import cache


@cache
def compiled_softmax() -> Callable[[torch.Tensor], torch.Tensor]:
    """All the copies of the operands share one compile."""
    return torch.compile(lambda x: torch.softmax(x, -1), dynamic=False)


@peer
def rows_softmax(m: int, n: int) -> Call:
    return partial(compiled_softmax(), uniform(m, n))


@peer
def rows_cumsum(n: int) -> Call:
    x = uniform(n, dtype=torch.float32)
    y = torch.empty_like(x)
    return lambda: torch.cumsum(x, 0, out=y)


@peer
def rows_sample(m: int, n: int) -> Call:
    """Top-k and then top-p. The draw is an exponential race, which needs no wait for the device."""
    logits = torch.empty((m, n), device="cuda").exponential_().to(torch.bfloat16)

    def call() -> torch.Tensor:
        values, tokens = logits.topk(50)
        shares = torch.softmax(values.float() / 0.8, -1)
        kept = shares * (shares.cumsum(-1) - shares < 0.9)
        return tokens.gather(1, (kept / torch.empty_like(kept).exponential_()).argmax(-1, keepdim=True))

    return call
