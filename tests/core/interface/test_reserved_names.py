import pytest

from privplat import Attack, ContractError
from privplat.core.interface.checks import check_class


@pytest.mark.parametrize("name", ["spec", "threat_model"])
def test_an_attribute_that_hides_one_of_the_platforms_is_refused_by_name(name):
    attributes = {"name": "mine", "targets": ("label",), "guess": lambda self, task: None, name: "my own words"}
    with pytest.raises(ContractError, match=f"Mine.{name} "):
        check_class(type("Mine", (Attack,), attributes))
