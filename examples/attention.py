"""A character-level model with one attention block learns to spell words backwards.

Its text is lines such as "cafe>efac.". After the ">", the next character can only be found by
looking back to the right place, and that is what attention does.
"""

import math

import numpy as np

import tinygrad_xor as tx

LETTERS = "abcdefgh"
ALPHABET = LETTERS + ">."
WORD = 4
CONTEXT = 2 * WORD + 1


class Block(tx.nn.Module):
    """Causal self-attention and then a small network, each added to its own input."""

    def __init__(self, width, heads):
        self.heads = heads
        self.norm1, self.norm2 = tx.nn.LayerNorm(width), tx.nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (tx.nn.Linear(width, width) for _ in range(4))
        self.mlp = tx.nn.MLP([width, 2 * width, width])

    def attend(self, x):
        batch, length, width = x.shape
        q, k, v = (
            layer(x).reshape(batch, length, self.heads, -1).swapaxes(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        scores = q @ k.swapaxes(2, 3) / math.sqrt(width / self.heads)
        is_past = np.tri(length, dtype=bool)
        mixed = tx.softmax(np.where(is_past, scores, -1e9)) @ v
        return self.out(mixed.swapaxes(1, 2).reshape(batch, length, width))

    def forward(self, x):
        x = x + self.attend(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class CharacterModel(tx.nn.Module):
    """From codes of shape (batch, length) to scores for the character after each."""

    def __init__(self, width=32, heads=2):
        self.characters = tx.nn.Embedding(len(ALPHABET), width)
        self.places = tx.nn.Embedding(CONTEXT, width)
        self.block = Block(width, heads)
        self.head = tx.nn.Linear(width, len(ALPHABET))

    def forward(self, codes):
        x = self.characters(codes) + self.places.weight[: codes.shape[1]]
        return self.head(self.block(x))


def loss_fn(scores, following):
    return tx.cross_entropy(scores.reshape(-1, len(ALPHABET)), following.reshape(-1))


def encode(lines):
    return np.array([[ALPHABET.index(character) for character in line] for line in lines])


def complete(model, prompts):
    """Each prompt, carried on by its likeliest characters to the length of a line."""
    codes = encode(prompts)
    with tx.no_grad():
        while codes.shape[1] <= CONTEXT:
            codes = np.column_stack([codes, model(codes)[:, -1].numpy().argmax(axis=1)])
    return ["".join(ALPHABET[code] for code in line) for line in codes]


def main(seed=0, epochs=15):
    picks = np.random.default_rng(seed).choice(list(LETTERS), (1000, WORD))
    lines = [f"{word}>{word[::-1]}." for word in dict.fromkeys(map("".join, picks))]
    held, codes = lines[:200], encode(lines[200:])

    tx.manual_seed(seed)
    model = CharacterModel().astype("float32")
    optimizer = tx.optim.AdamW(model.parameters(), lr=0.005)
    tx.fit(model, loss_fn, optimizer, codes[:, :-1], codes[:, 1:], epochs, 32, drop_last=True)

    written = complete(model, [line[: WORD + 1] for line in held])
    share = np.mean(np.array(written) == held)
    print(*written[:5], sep="\n")
    print(f"{share:.1%} of {len(held)} unseen words reversed rightly")
    return share


if __name__ == "__main__":
    main()
