"""An LSTM reads padded sequences of 5 to 30 digits, and tells whether the first beats the last."""

import numpy as np

import tinygrad_xor as tx


class Reader(tx.nn.Module):
    def __init__(self, width=32):
        self.digits = tx.nn.Embedding(10, 8, dtype="float32")
        self.memory = tx.nn.LSTM(8, width, batch_first=True, bidirectional=True, dtype="float32")
        self.verdict = tx.nn.Linear(2 * width, 2, dtype="float32")

    def forward(self, digits, lengths):
        _, (last, _) = self.memory(self.digits(digits), lengths=lengths)
        return self.verdict(np.concatenate(last, axis=-1))


def sequences(rng, count):
    digits, lengths = rng.integers(10, size=(count, 30)), rng.integers(5, 31, count)
    digits[np.arange(30) >= lengths[:, None]] = 0
    return (digits, lengths), (digits[:, 0] > digits[np.arange(count), lengths - 1]).astype(int)


def main(seed=0):
    rng = np.random.default_rng(seed)
    tx.manual_seed(seed)
    model = Reader()
    optimizer = tx.optim.Adam(model.parameters(), lr=0.01)
    history = tx.fit(
        model,
        tx.cross_entropy,
        optimizer,
        *sequences(rng, 4096),
        epochs=30,
        batch_size=32,
        validation=sequences(rng, 500),
        schedule=tx.optim.CosineAnnealingLR(optimizer, 30),
        callback=lambda history: history["val_loss"][-1] < 0.01,
    )
    (digits, lengths), labels = sequences(rng, 1000)
    accuracy = tx.training.accuracy(model(digits, lengths), labels)
    print(f"{accuracy:.1%} of new sequences right, after {history.epochs} epochs")
    return history, accuracy


if __name__ == "__main__":
    main()[0].plot().figure.savefig("lstm.png")
    print("Wrote lstm.png")
