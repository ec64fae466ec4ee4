"""Flip one attribute of the same faces on the same model, with k-attribute and with four library attacks.

    pip install -e ".[benchmark]" && pip install --no-deps torchattacks
    python benchmarks/perturbation.py --dataset CELEBA [--published --faces 24]

The libraries run as they come, in fp32, which is what their users get. L2 is the median over the images that a method
fooled, before any rounding. Most of theirs do not survive saving, so it is also given for when they are made to.
"""

import foolbox
import torch
import torchattacks
from faces import Bench, art_attack, parser

from privplat.plugins.defenses.k_attribute import KAttribute, Paper

BATCH = 16


def in_batches(attack):
    return lambda images, answers: torch.cat(list(map(attack, images.split(BATCH), answers.split(BATCH))))


def libraries(bench):
    network, device = bench.classifier.network, bench.context.device
    wrapped = foolbox.PyTorchModel(network, bounds=(0, 1), device=device)
    carlini, ddn = foolbox.attacks.L2CarliniWagnerAttack(binary_search_steps=5, steps=100), foolbox.attacks.DDNAttack()
    return {
        "torchattacks CW": in_batches(torchattacks.CW(network)),
        "Foolbox DDN": in_batches(lambda images, answers: ddn.run(wrapped, images, answers)),
        "Foolbox C&W, 5 x 100 steps": in_batches(lambda images, answers: carlini.run(wrapped, images, answers)),
        "ART C&W": art_attack(bench, BATCH),
    }


def main():
    arguments = parser(__doc__, faces=64)
    arguments.add_argument("--published", action="store_true", help="race k-attribute:paper, not the libraries")
    options = arguments.parse_args()
    bench = Bench(options)

    ours = bench.defense(KAttribute())
    ours(bench.faces[:BATCH], None)  # The first call builds kernels, which a real job does once.
    speed, _, length = bench.race("k-attribute", ours)
    rivals = {"k-attribute:paper": bench.defense(Paper())} if options.published else libraries(bench)
    for name, method in rivals.items():
        their_speed, _, their_length = bench.race(name, method)
        print(f"{'':28} ours is {speed / their_speed:.1f}x as fast, at {length / their_length:.2f}x its L2", flush=True)


if __name__ == "__main__":
    main()
