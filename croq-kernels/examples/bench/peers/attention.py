"""The peer of the library's paged decoding. Its prefill has the peers of `language.py`."""


@peer
def cudnn_decoding(sequences: int, length: int, heads: int, kv_heads: int, dim: int) -> Call:
    q = uniform(sequences, heads, 1, dim, size=8)
    k, v = (uniform(sequences, kv_heads, length, dim) for _ in range(2))

    def call() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    return call
