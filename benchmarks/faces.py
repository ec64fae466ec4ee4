"""The set-up of a perturbation race: a fitted k-attribute defense, victims' faces, and one judge for all."""

import argparse
import time

import numpy as np
import torch
from art.attacks.evasion import CarliniL2Method
from art.estimators.classification import PyTorchClassifier

from privplat import Context, Examples, Rows
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data.cohort import load_cohort
from privplat.core.interface import state
from privplat.core.interface.context import choose_device, choose_precision, device_name, seeded
from privplat.core.steps.decode import decode
from privplat.plugins.models.finetuned import Quick


def parser(description, faces):
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--dataset", required=True, help="CelebA, or any dataset with a label to hide")
    options.add_argument("--hide", default="Male")
    options.add_argument("--limit", type=int, default=3000, help="images, of which a third train the classifier")
    options.add_argument("--size", type=int)
    options.add_argument("--faces", type=int, default=faces)
    return options


def art_attack(bench, batch):
    classes, shape = len(bench.data.hide[0].classes), tuple(bench.faces.shape[1:])
    kind, loss = "gpu" if bench.context.device.type == "cuda" else "cpu", torch.nn.CrossEntropyLoss()
    estimator = PyTorchClassifier(bench.classifier.network, loss, shape, classes, clip_values=(0, 1), device_type=kind)
    attack = CarliniL2Method(estimator, batch_size=batch, verbose=False)
    return lambda images, answers: torch.from_numpy(attack.generate(images.cpu().numpy()))


class Bench:
    def __init__(self, options, classifier=None):
        classifier = classifier or Quick()
        device = choose_device("auto")
        self.context = Context(device=device, precision=choose_precision("auto", device))
        study = Study(dataset=options.dataset, hide=options.hide, limit=options.limit, size=options.size, folds=1)
        cohort = load_cohort(study, Registry(), audit=False)
        (fold,) = cohort.folds(study)

        def images(rows):
            decoded = decode(self.context, [cohort.images[row] for row in rows], cohort.size, cohort.crop)
            return Rows(decoded.arrays["values"], device)

        labels = {name: column[fold.fit] for name, column in cohort.labels.items()}
        self.data = Examples(images(fold.fit), cohort.subjects[fold.fit], labels, tuple(cohort.hide))
        with seeded(0, device):
            saved = state.fit(classifier.fresh(self.context), self.data)
        self.classifier = state.restore(classifier, saved, self.context)
        self.faces = images(fold.hide.score[: options.faces])[:]
        self.answers = self.classifier.apply(self.faces).argmax(1)
        print(f"{self.classifier.backbone}, {cohort.size} px, {device_name(device)}, {torch.get_num_threads()} threads")

    def defense(self, defense):
        """Its `release`, with the shared classifier."""
        models = {"classifier": self.classifier}
        saved = state.fit(state.restore(defense, None, self.context, models=models), self.data)
        fitted = state.restore(defense, saved, self.context, models=models)
        return lambda images, answers: fitted.release(images).values

    def race(self, name, method, count=None):
        """Print and return images a second, the share still flipped at 8 bits, and the median L2 before rounding."""
        faces, answers = self.faces[:count], self.answers[:count]
        start = time.perf_counter()
        perturbed = method(faces.clone(), answers).detach().cpu()
        speed = len(faces) / (time.perf_counter() - start)
        perturbed = perturbed.to(faces.device)
        flipped = self.classifier.apply((perturbed * 255).round() / 255).argmax(1) != answers
        # A method that gives up returns the image unchanged, which must not pass for a small perturbation.
        fooled = self.classifier.apply(perturbed).argmax(1) != answers
        lengths = (perturbed - faces).flatten(1).norm(dim=1)[fooled].tolist()
        length = np.median(lengths) if lengths else np.nan
        share = flipped.float().mean().item()
        sizes = f"L2 {length:.3f}, and {self.saved_length(faces, perturbed, answers):.3f} once it survives saving"
        print(f"{name:28} {len(faces):4} faces {speed:7.2f} images/s {share:6.1%} flipped  {sizes}", flush=True)
        return speed, share, length

    @torch.no_grad()
    def saved_length(self, faces, perturbed, answers):
        """The median L2 at 8 bits, with each perturbation enlarged by steps of 2% until it flips the saved image."""
        lengths = torch.full((len(faces),), torch.inf, device=faces.device)
        for factor in 1.02 ** np.arange(60):
            if not (left := lengths.isinf()).any():
                break
            saved = (faces[left].lerp(perturbed[left], factor).clamp(0, 1) * 255).round() / 255
            flipped = self.classifier.apply(saved).argmax(1) != answers[left]
            lengths[left] = (saved - faces[left]).flatten(1).norm(dim=1).where(flipped, torch.inf)
        return lengths.median().item()
