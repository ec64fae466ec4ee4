import hashlib
import json

from conftest import evaluate, row

from privplat import api
from privplat.core.config.registry import Registry
from privplat.core.config.suite import Suite
from privplat.scoring.suite import STANDARD


def test_the_standard_suite_lists_every_built_in_attack_and_changes_only_with_its_version():
    registry = Registry()
    ours = [
        one for one in Suite.standard(registry).attacks if registry.loaded[type(one)].origin.startswith("privplat.")
    ]
    names = [*(one.full_name() for one in ours), *STANDARD["when_named"]]
    assert sorted(names) == sorted(name for tier in STANDARD["tiers"] for name in tier)
    settings = json.dumps(sorted((one.full_name(), str(one.parameters)) for one in ours))
    assert (STANDARD["version"], hashlib.sha256(settings.encode()).hexdigest()[:8]) == (2, "cbf32b29")


def test_cheap_attacks_run_first_and_results_say_what_ran():
    study = {"defense": "none+pca:dims=4", "attack": ["inversion:decoder,epochs=1", "inversion:linear"], "folds": 1}
    steps = api.dry_run(hide="pixels", size=16, **study)["if_it_fits"]
    assert [step.partition(" ")[0] for step in steps if step.startswith("inversion")] == study["attack"][::-1]
    (summary,) = evaluate(**study).summary
    assert summary["suite"] == {"name": "standard", "version": STANDARD["version"]}
    assert summary["chain"][1] == {"name": "pca", "variant": None, "settings": {"dims": 4}, "positional": None}
    decoder = row(summary["attackers"], attack="inversion:decoder,epochs=1")
    assert (decoder["spec"]["settings"], decoder["threat_model"]["knows"]) == ({"epochs": 1}, "informed")
