"""Time the colour-space autoencoder's training against a plain fp32 DataLoader loop.

    python benchmarks/autoencoder.py [--dataset PATH] [--spaces rgb-hsv] [--repeats 3]

Both train the same network from the same weights, with the same optimiser, schedule and batch. The plain loop is
given its images converted and scaled for free, and ours is timed over the whole of `fit`.
"""

import argparse
import statistics
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

from privplat import Context, Examples, Rows
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data.cohort import load_cohort
from privplat.core.interface.context import choose_device, choose_precision, device_name
from privplat.core.steps.decode import decode
from privplat.plugins.defenses.colorspace import LEARNING_RATE, Autoencoder, Colorspace
from privplat.toolkit.networks import from_patches
from privplat.toolkit.training import one_cycle


def reconstruct(network, scaled):
    """Images in, images out, in PyTorch's default memory layout."""
    return [from_patches(out, network.size) for out in network(*(F.pixel_unshuffle(view, 4) for view in scaled))]


def plain_loop(defense, views, scaled, device):
    network = Autoencoder(len(views), scaled[0].shape[-1], defense.code).to(device)
    loader = DataLoader(TensorDataset(*scaled), defense.batch, shuffle=True)
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    schedule = one_cycle(optimiser, defense.epochs * len(loader))
    for _ in range(defense.epochs):
        for batch in loader:
            batch = [view.to(device) for view in batch]
            outputs = reconstruct(network, batch)
            loss = sum(F.mse_loss(out, view, reduction="sum") for out, view in zip(outputs, batch, strict=True))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    return network


@torch.no_grad()
def final_loss(network, scaled, device):
    """In fp32, for both."""
    scaled = [view.to(device) for view in scaled]
    pairs = zip(reconstruct(network, scaled), scaled, strict=True)
    return statistics.mean(F.mse_loss(out, view).item() for out, view in pairs)


def race(dataset, spaces, repeats):
    device = choose_device("auto")
    precision = choose_precision("auto", device)
    registry = Registry()
    cohort = load_cohort(Study(dataset=dataset), registry)
    images = Rows(decode(Context(), cohort.images, 64).arrays["values"])
    defense = Colorspace(spaces=spaces)
    converted = {key: registry.one("model", name).apply(images[:]) for key, name in defense.features().items()}
    views = {key: Rows(view.numpy(), device) for key, view in converted.items()}
    scaled = [(v - v.mean((0, 2, 3), keepdim=True)) / v.std((0, 2, 3), keepdim=True) for v in converted.values()]

    def ours():
        fitted = defense.fresh(Context(device=device, precision=precision))
        fitted.fit(Examples(images, cohort.subjects, features=views))
        return fitted.network

    loops = {"plain fp32": lambda: plain_loop(defense, views, scaled, device), f"privplat {precision}": ours}
    if device.type == "cuda":
        for loop in loops.values():
            loop()  # cuDNN plans each shape once in a process.
    runs = {name: [] for name in loops}
    for seed in range(repeats):
        for name, loop in loops.items():
            torch.manual_seed(seed)
            start = time.perf_counter()
            network = loop()
            if device.type == "cuda":
                torch.cuda.synchronize()
            runs[name].append((time.perf_counter() - start, final_loss(network, scaled, device)))

    print(f"{defense.label} on {len(images)} images, {device_name(device)}, {torch.get_num_threads()} threads")
    for name, rows in runs.items():
        seconds, losses = np.transpose(rows)
        print(
            f"{name:14} {np.median(seconds):6.2f} s   loss {losses.mean():.4f} ({losses.min():.4f}-{losses.max():.4f})"
        )
    plain_seconds, our_seconds = (np.array(rows)[:, 0] for rows in runs.values())
    ratios = plain_seconds / our_seconds
    print(f"speed-up: {np.median(ratios):.2f}x ({ratios.min():.2f}-{ratios.max():.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset", default="phantom:subjects=400")
    parser.add_argument("--spaces", default="rgb-hsv")
    parser.add_argument("--repeats", type=int, default=3)
    race(**vars(parser.parse_args()))
