"""A transformer block with causal attention, as one kernel. With PyTorch it also runs as an operator."""

import importlib.util
import math
import timeit

import numpy as np

import polyopt as po


def normalised(x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


@po.kernel
def block(x, query, key, value, mix, up, down):
    """`x` is tokens by features. The four weights of attention are heads by features by a head's width."""
    tokens, width = len(x), query.shape[2]
    y = normalised(x)
    q, k, v = y @ query, y @ key, y @ value
    scores = q @ k.transpose(0, 2, 1) / math.sqrt(width)
    scores = np.where(np.arange(tokens)[:, None] >= np.arange(tokens), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    heads = weights @ v / weights.sum(axis=-1, keepdims=True)
    mixed = x + np.einsum("htw,hfw->tf", heads, mix)
    return mixed + gelu(normalised(mixed) @ up) @ down


def arguments(tokens, heads, width):
    rng, features = np.random.default_rng(0), heads * width
    shapes = [*[(heads, features, width)] * 4, (features, 4 * features), (4 * features, features)]
    weights = [rng.standard_normal(shape, np.float32) / math.sqrt(shape[-2]) for shape in shapes]
    return rng.standard_normal((tokens, features), np.float32), *weights


def milliseconds(function, *args):
    return 1000 * min(timeit.repeat(lambda: function(*args), number=1, repeat=5))


def beside_pytorch(x, *weights):
    import torch
    from torch.nn import functional as F

    @torch.library.custom_op("examples::block", mutates_args=())
    def operator(x: torch.Tensor, weights: list[torch.Tensor]) -> torch.Tensor:
        return torch.from_numpy(block(x, *weights))

    operator.register_fake(lambda x, weights: torch.empty_like(x))

    def eager(x, weights):
        query, key, value, mix, up, down = weights
        y = F.layer_norm(x, x.shape[1:])[None, None]
        heads = F.scaled_dot_product_attention(y @ query, y @ key, y @ value, is_causal=True)
        x = x + torch.einsum("htw,hfw->tf", heads[0], mix)
        return x + F.gelu(F.layer_norm(x, x.shape[1:]) @ up, approximate="tanh") @ down

    args = torch.from_numpy(x), list(map(torch.from_numpy, weights))
    torch.testing.assert_close(operator(*args), eager(*args), atol=1e-4, rtol=1e-4)
    ours, theirs = milliseconds(operator, *args), milliseconds(eager, *args)
    print(f"As an operator it matches PyTorch: {ours:.1f} ms, against {theirs:.1f} ms.")


def main(tokens=512, heads=4, width=64):
    args = arguments(tokens, heads, width)
    np.testing.assert_allclose(block(*args), block.py_func(*args), atol=1e-4, rtol=1e-4)
    ours, theirs = milliseconds(block, *args), milliseconds(block.py_func, *args)
    print(f"The block matches NumPy: {ours:.1f} ms, against {theirs:.1f} ms.")
    if importlib.util.find_spec("torch"):
        beside_pytorch(*args)


if __name__ == "__main__":
    main()
