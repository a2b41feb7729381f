"""A small convolutional network reads scikit-learn's 8×8 handwritten digits."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_xor as tx


def network():
    """From images of shape (batch, 1, 8, 8) to ten scores each."""
    return tx.nn.Sequential(
        tx.nn.Conv2d(1, 16, 3, padding=1),
        tx.nn.ReLU(),
        tx.nn.Conv2d(16, 32, 3, padding=1),
        tx.nn.ReLU(),
        tx.nn.MaxPool2d(2),
        tx.nn.Flatten(),
        tx.nn.Dropout(0.25),
        tx.nn.Linear(32 * 4 * 4, 10),
    ).astype("float32")


def loss_fn(scores, labels):
    return tx.cross_entropy(scores, labels, label_smoothing=0.1)


def main(seed=0, epochs=20):
    digits = load_digits()
    x, y = digits.images[:, None] / 16, digits.target
    x, x_held, y, y_held = train_test_split(x, y, test_size=0.25, stratify=y, random_state=seed)

    tx.manual_seed(seed)
    model = network()
    optimizer = tx.optim.Adam(model.parameters(), lr=0.01)
    schedule = tx.optim.CosineAnnealingLR(optimizer, epochs)
    tx.fit(model, loss_fn, optimizer, x, y, epochs, batch_size=32, schedule=schedule)

    accuracy = (model.eval()(x_held).argmax(axis=1) == y_held).mean().item()
    print(model)
    print(f"{accuracy:.1%} of {len(y_held)} held-out digits read rightly")
    return accuracy


if __name__ == "__main__":
    main()
