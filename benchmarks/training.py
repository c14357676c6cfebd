"""A 64-50-10 network on scikit-learn's digits, through HTTP: its accuracy, and its steps beside NumPy's."""

import time
from statistics import median
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.server import Server, encode, serve
from benchmarks.table import print_header, print_row

FUNCTION = "Z = relu(X @ W1 + b1) @ W2 + b2; -mean(sum(Y*log(softmax(Z, axis=1)), axis=1))"
ACCURACY = "mean(sum(Yt*argmax_mask(relu(Xt @ W1 + b1) @ W2 + b2, axis=1), axis=1))"
TRAINING_ROWS, BATCH, RATE = 1_400, 32, 0.1
Arrays = dict[str, np.ndarray]


def digits() -> tuple[Arrays, Arrays]:
    """Starting weights, and the data with some rows held out."""
    images, labels = load_digits(return_X_y=True)
    random = np.random.default_rng(0)
    rows = np.split(random.permutation(len(labels)), [TRAINING_ROWS])
    data = {"X": images[rows[0]] / 16, "Y": np.eye(10)[labels[rows[0]]]}
    data |= {"Xt": images[rows[1]] / 16, "Yt": np.eye(10)[labels[rows[1]]]}
    weights = {"W1": random.normal(0, 0.15, (64, 50)), "W2": random.normal(0, 0.15, (50, 10))}
    return weights | {"b1": np.zeros(50), "b2": np.zeros(10)}, data


def by_numpy(start: Arrays, data: Arrays, steps: int) -> list[float]:
    """The loss of each batch, in order."""
    w1, b1, w2, b2 = (start[name].copy() for name in ("W1", "b1", "W2", "b2"))
    batches = [(data["X"][k : k + BATCH], data["Y"][k : k + BATCH]) for k in range(0, TRAINING_ROWS, BATCH)]
    losses = []
    for step in range(steps):
        images, labels = batches[step % len(batches)]
        hidden = np.maximum(images @ w1 + b1, 0)
        scores = hidden @ w2 + b2
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        losses.append(-np.vdot(labels, np.log(shares)) / len(labels))
        errors = (shares - labels) * (RATE / len(labels))
        back = errors @ w2.T * (hidden > 0)
        w2 -= hidden.T @ errors
        b2 -= errors.sum(axis=0)
        w1 -= images.T @ back
        b1 -= back.sum(axis=0)
    return losses


def _seconds(server: Server, request: dict[str, Any]) -> float:
    body = encode(request | {"history_every": 0})
    return median(server.post("/descent", body).seconds for _ in range(7))


def main() -> None:
    start, data = digits()
    whole = {"function": FUNCTION, "init_x": start, "data": data}
    batched = whole | {"lr": RATE, "batch_size": BATCH}
    in_order = batched | {"shuffle": False}
    print_header("Measure", "Result")
    with serve() as server:
        tracked = batched | {"step_num": 3_000, "history_every": 100, "track": {"accuracy": ACCURACY}}
        reply = server.post("/descent", encode(tracked))
        print_row("held-out accuracy after 3,000 shuffled steps", reply.json()["history"]["track"]["accuracy"][-1])
        print_row("seconds of that request, on a fresh worker", reply.seconds)
        losses = server.post("/descent", encode(in_order | {"step_num": 499})).json()["history"]["value"]
        gap = np.abs(np.divide(losses, by_numpy(start, data, 500)) - 1).max()
        print_row("largest relative gap to NumPy's loss, over 500 steps in order", gap)
        short, long = (_seconds(server, in_order | {"step_num": steps}) for steps in (1_000, 11_000))
        print_row("µs a step: service", (long - short) * 100)
        began = time.perf_counter()
        by_numpy(start, data, 10_000)
        print_row("µs a step: NumPy", (time.perf_counter() - began) * 100)
        for optimizer in "gd", "momentum":
            print_row(
                f"ms for 10 steps of {optimizer} on all rows", 1000 * _seconds(server, whole | {"optimizer": optimizer})
            )


if __name__ == "__main__":
    main()
