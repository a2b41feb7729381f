"""A network with one hidden layer reads scikit-learn's 8×8 handwritten digits."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_xor as tx


def main(seed=0, epochs=60):
    x, y = load_digits(return_X_y=True)
    x, x_held, y, y_held = train_test_split(
        x / 16, y, test_size=0.25, stratify=y, random_state=seed
    )

    tx.manual_seed(seed)
    model = tx.nn.MLP([64, 128, 10], dtype="float32")
    optimizer = tx.optim.Adam(model.parameters(), lr=0.01)
    history = tx.fit(
        model,
        lambda scores, labels: tx.cross_entropy(scores, labels, label_smoothing=0.1),
        optimizer,
        x,
        y,
        epochs,
        batch_size=32,
        validation=(x_held, y_held),
        metrics="accuracy",
        schedule=tx.optim.CosineAnnealingLR(optimizer, epochs),
    )
    print(f"{history['val_accuracy'][-1]:.1%} of {len(y_held)} held-out digits read rightly")
    return history


if __name__ == "__main__":
    main().plot().figure.savefig("digits.png")
    print("Wrote digits.png")
