#!/usr/bin/env python3
"""Compares the `llama` program with `transformers`, on a GPU if there is one.

    compare.py save FOLDER                  saves a model of Llama-3.2-1B's shape, with random weights
    compare.py logits MODEL --llama PATH    compares the logits and the greedy tokens for three prompts
    compare.py speed FOLDER --llama PATH    times decoding and prefill, for a model that `save` wrote
    compare.py compile FOLDER               only fills the cache of torch.compile, for `speed`

It needs `torch` and `transformers` 5. It fails if the logits disagree.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers.utils import logging

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMPTS = [
    "Why is the sky blue?",
    "Écris une phrase sur le café, puis traduis-la en 日本語.",
    "Summarise this. " + "The river rose in the night, and by morning the old bridge stood alone in a brown sea. " * 6,
]
SHORT_PROMPT, WHOLE_TEXT, LONG_PROMPT = 32, 512, 2048
ROUNDS = 5


def save(arguments):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

    sizes = dict(hidden_size=2048, intermediate_size=8192, num_hidden_layers=16, num_attention_heads=32, num_key_value_heads=8, vocab_size=128256)
    if arguments.tiny:
        sizes = dict(hidden_size=128, intermediate_size=256, num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=1, vocab_size=1000)
    rope = dict(rope_type="llama3", rope_theta=500000.0, factor=32.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=8192)
    config = LlamaConfig(**sizes, head_dim=64, max_position_embeddings=131072, rms_norm_eps=1e-5, rope_parameters=rope,
                         tie_word_embeddings=True, bos_token_id=None, eos_token_id=None)
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(arguments.model)

    # Each byte of a prompt is a token, and no token ends an answer.
    words = sorted(pre_tokenizers.ByteLevel.alphabet()) + [f"<{i}>" for i in range(256, config.vocab_size)]
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(arguments.model)


def load(name, dtype):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(DEVICE).eval()


def ours(arguments, prompt, *options):
    command = [arguments.llama, "--model", arguments.model, "--prompt", prompt, *map(str, options)]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr)
    return run.stderr


def logits(arguments):
    """The first row of logits comes from our prefill, and the others from decoding. `transformers` gets the same tokens, in `f32`
    for the true logits, and in `bf16` to show that type's precision. Our error may be at most twice as large as that run's."""
    from safetensors.torch import load_file
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    exact_model, rounded_model = (load(arguments.model, dtype) for dtype in (torch.float32, torch.bfloat16))
    agrees = True
    for prompt in PROMPTS:
        with tempfile.TemporaryDirectory() as folder:
            ours(arguments, prompt, "--max-tokens", arguments.tokens, "--logits", f"{folder}/saved")
            saved = {name: tensor.to(DEVICE, copy=True) for name, tensor in load_file(f"{folder}/saved").items()}
        tokens, steps = saved["tokens"].long(), len(saved["logits"])
        if tokenizer.chat_template:
            expected = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)
        else:
            expected = tokenizer(prompt)
        same_prompt = tokens[:-steps].tolist() == expected["input_ids"]

        exact, rounded = (model(tokens[None, :-1], logits_to_keep=steps).logits[0].float() for model in (exact_model, rounded_model))
        precision = (rounded - exact).abs().max().item()
        errors = (saved["logits"] - exact).abs().amax(1)
        top = exact.topk(2)
        is_clear = top.values[:, 0] - top.values[:, 1] > 2 * precision
        is_same = tokens[-steps:] == top.indices[:, 0]
        ok = same_prompt and errors.max().item() <= 2 * precision and is_same[is_clear].all().item()
        agrees &= ok
        print(f"{'ok' if ok else 'WRONG'}: {len(tokens) - steps} prompt tokens, {'the same' if same_prompt else 'which differ'}; "
              f"logits up to {exact.abs().max():.1f}; error {errors[0]:.3f} in prefill and {errors[-max(steps - 1, 1):].max():.3f} in decoding, "
              f"against {precision:.3f} for transformers in bf16; {is_same.sum()} of {steps} greedy tokens agree, "
              f"and {is_same[is_clear].sum()} of the {is_clear.sum()} clear ones", flush=True)
    sys.exit(not agrees)


def seconds(work, before=lambda: None):
    times = []
    for _ in range(ROUNDS):
        before()
        torch.get_device_module(DEVICE).synchronize()
        start = time.perf_counter()
        work()
        torch.get_device_module(DEVICE).synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def graphed(work):
    """Warms `work` up, and on a GPU gives the replay of its CUDA graph."""
    if DEVICE == "cpu":
        work()
        return work
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    # The graph alone would not keep the tensors of `work` alive.
    return lambda work=work: graph.replay()


def peer_decode(model):
    from transformers import StaticCache

    cache = StaticCache(config=model.config, max_cache_len=WHOLE_TEXT)
    prompt = torch.randint(256, (1, SHORT_PROMPT), device=DEVICE)
    token = torch.zeros((1, 1), dtype=torch.long, device=DEVICE)

    def extend(tokens):
        token.copy_(model(tokens, past_key_values=cache, logits_to_keep=1).logits.argmax(-1))

    def start():
        cache.reset()
        extend(prompt)

    start()
    compiled = torch.compile(lambda: extend(token), fullgraph=True)
    step = graphed(compiled)
    steps = WHOLE_TEXT - SHORT_PROMPT - 1
    return lambda: steps / seconds(lambda: [step() for _ in range(steps)], before=start)


def peer_prefill(model, attention="sdpa"):
    model.config._attn_implementation = attention
    prompt = torch.randint(256, (1, LONG_PROMPT), device=DEVICE)

    def prefill():
        result = model(prompt, use_cache=True, logits_to_keep=1)
        return result.logits.argmax(-1), [(layer.keys, layer.values) for layer in result.past_key_values.layers]

    replay = graphed(torch.compile(prefill, fullgraph=True))
    return lambda: 1e3 * seconds(replay)


def peer_unmasked_prefill(model):
    """Under `torch.compile`, `transformers` gives SDPA a tensor as its mask. By another name it gets none, and is quicker."""
    from transformers import AttentionInterface
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    AttentionInterface.register("unmasked", sdpa_attention_forward)
    return peer_prefill(model, "unmasked")


PEERS = {"decode": peer_decode, "prefill": peer_prefill, "unmasked-prefill": peer_unmasked_prefill}


def compile_peers(arguments):
    return {name: PEERS[name](load(arguments.model, torch.bfloat16)) for name in arguments.peers}


def our_speed(arguments, prompt_tokens, new_tokens):
    """The seconds from loading to the first token, and then the medians of the prefill in ms and of the tokens per second."""
    prompt = (PROMPTS[2] * 4)[:prompt_tokens]
    # The first run fills the cache of compiled kernels.
    ours(arguments, prompt, "--max-tokens", new_tokens)
    report = ours(arguments, prompt, "--max-tokens", new_tokens, "--repeat", ROUNDS)
    rounds = re.findall(rf"after (\S+) s; .* {prompt_tokens} tokens took (\S+) ms.\nGenerated {new_tokens} tokens, at (\S+) tokens/s", report)
    assert len(rounds) == ROUNDS, report
    first, prefill, decode = zip(*(map(float, figures) for figures in rounds))
    return first[0], statistics.median(prefill), statistics.median(decode)


def speed(arguments):
    config = json.loads(Path(arguments.model, "config.json").read_text())
    head_rows = 2 * config["head_dim"] * (config["num_attention_heads"] + config["num_key_value_heads"])
    weight_bytes = 2 * config["hidden_size"] * (config["num_hidden_layers"] * (head_rows + 3 * config["intermediate_size"]) + config["vocab_size"])
    peers = compile_peers(arguments)

    a, b, c = (torch.randn(1 << (28 if DEVICE == "cuda" else 20), dtype=torch.bfloat16, device=DEVICE) for _ in range(3))
    bandwidth = 20 * 3 * a.nbytes / seconds(lambda: [torch.add(a, b, out=c) for _ in range(20)])
    print(f"{torch.cuda.get_device_name() if DEVICE == 'cuda' else 'CPU'}: PyTorch's add moves {bandwidth / 1e12:.3f} TB/s", flush=True)

    first, _, decode = our_speed(arguments, SHORT_PROMPT, WHOLE_TEXT - SHORT_PROMPT)
    print(f"decoding from {SHORT_PROMPT} to {WHOLE_TEXT} tokens: {decode:.1f} tokens/s, which reads weights at "
          f"{decode * weight_bytes / bandwidth:.3f} of that; the first token came {first:.3f} s after loading", flush=True)
    if "decode" in peers:
        theirs = peers["decode"]()
        print(f"  transformers: {theirs:.1f} tokens/s; ours is {decode / theirs:.3f} times as fast", flush=True)

    first, prefill, _ = our_speed(arguments, LONG_PROMPT, 1)
    print(f"prefill of {LONG_PROMPT} tokens: {prefill:.2f} ms; the first token came {first:.3f} s after loading", flush=True)
    for name in sorted(peers.keys() - {"decode"}):
        theirs = peers[name]()
        print(f"  transformers, {name}: {theirs:.2f} ms; ours is {theirs / prefill:.3f} times as fast", flush=True)


if __name__ == "__main__":
    commands = {"save": save, "logits": logits, "speed": speed, "compile": compile_peers}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("model", help="a folder, or for `logits` also a name on the hub")
    parser.add_argument("--llama", default="target/release/llama", help="the program (default: %(default)s)")
    parser.add_argument("--tokens", type=int, default=24, help="the tokens that `logits` generates for each prompt")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="what to run in transformers (default: all)")
    parser.add_argument("--tiny", action="store_true", help="makes `save` write a tiny model, to try this script on")
    arguments = parser.parse_args()
    logging.disable_progress_bar()
    with torch.no_grad():
        commands[arguments.command](arguments)
