"""A variational autoencoder lays scikit-learn's 8×8 digits out on a plane, with no labels."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import tinygrad_xor as tx


class Autoencoder(tx.nn.Module):
    def __init__(self):
        self.encoder = tx.nn.MLP([64, 64, 4], tx.nn.SiLU, dtype="float32")
        self.decoder = tx.nn.MLP([2, 64, 64], tx.nn.SiLU, dtype="float32")

    def forward(self, x):
        mean, log_variance = np.split(self.encoder(x), 2, axis=1)
        noise = tx.randn(mean.shape, dtype=mean.dtype)
        return self.decoder(mean + np.exp(log_variance / 2) * noise), mean, log_variance


def loss_fn(outputs, x):
    logits, mean, log_variance = outputs
    error = tx.binary_cross_entropy_with_logits(logits, x, reduction="sum") / len(x)
    divergence = np.sum(mean**2 + np.exp(log_variance) - 1 - log_variance) / (2 * len(x))
    return error + divergence, {"error": error, "divergence": divergence}


def main(seed=0, epochs=150):
    x, labels = load_digits(return_X_y=True)
    tx.manual_seed(seed)
    model = Autoencoder()
    optimizer = tx.optim.Adam(model.parameters(), lr=0.003)
    history = tx.fit(
        model, loss_fn, optimizer, x / 16, epochs=epochs, batch_size=64, drop_last=True
    )
    print(history)

    figure, (left, right) = plt.subplots(1, 2, figsize=(8.5, 4), layout="constrained")
    places = model(x / 16)[1].numpy()
    dots = left.scatter(*places.T, c=labels, cmap="tab10", s=5, vmin=-0.5, vmax=9.5)
    figure.colorbar(dots, ticks=range(10), label="digit")
    left.set(title="Where the encoder puts each image", xlabel="z1", ylabel="z2")
    steps = np.linspace(-1.8, 1.8, 9)
    images = tx.sigmoid(model.decoder(np.stack(np.meshgrid(steps, -steps), -1))).numpy()
    right.imshow(images.reshape(9, 9, 8, 8).swapaxes(1, 2).reshape(72, 72), cmap="gray_r")
    right.set(title="What the decoder draws there", xticks=[], yticks=[])
    return figure, history, places, labels


if __name__ == "__main__":
    main()[0].savefig("vae.png")
    print("Wrote vae.png")
