import pytest
from conftest import evaluate, write_plugin

from privplat import api

MEANS = """
class MeansModel(Model):
    name = "means"
    def apply(self, images):
        return torch.nn.functional.adaptive_avg_pool2d(images, 3).flatten(1)

class Means(Defense):
    name = "means"
    release = MeansModel.apply

@hookimpl
def privplat_models():
    return [MeansModel]

@hookimpl
def privplat_defenses():
    return [Means]
"""


@pytest.fixture
def study():
    return {"plugins_dir": write_plugin("plugins", "means", MEANS), "folds": 1, "size": 16}


@pytest.mark.parametrize(("attack", "hide"), [("attribute:svm", "eye"), ("matcher:cosine", "identity")])
def test_an_attack_on_a_view_scores_as_on_a_release_of_it(attack, hide, study):
    viewed, released = (
        [one["score"] for one in evaluate(defense=defense, attack=name, hide=hide, **study).summary[0]["attackers"]]
        for defense, name in (("blur:sigma=1", f"{attack},view=means"), ("blur:sigma=1+means", attack))
    )
    assert viewed == released and min(viewed) > 0.2


def test_attacks_share_a_view_and_a_naive_one_learns_from_that_of_the_originals(study):
    attacks = ["attribute:plain,view=means", "attribute:linear,view=means"]
    listed = api.dry_run(defense="blur", attack=[attacks[0], "attribute:svm,view=means"], hide="eye", **study)
    assert (listed["compute"] + listed["if_it_fits"]).count("apply means") == 2
    (summary,) = evaluate(defense=lambda images: 1 - images, attack=attacks, hide="eye", **study).summary
    naive, informed = (one["score"] for one in summary["attackers"])
    assert informed > 0.4 and naive < 0.2


def test_a_view_is_not_taken_of_vectors_and_never_learns(study):
    (summary,) = evaluate(defense="means", attack="attribute:svm,view=means", hide="eye", **study).summary
    assert not summary["attackers"] and "does not fit" in summary["flags"][0]
    assert "fixed model" in evaluate(defense="none", attack="attribute:svm,view=classifier", hide="eye").failures[0]
