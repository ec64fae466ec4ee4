from privplat_posterize import Posterize

from privplat.testing import check_defense


def test_posterize_keeps_the_contract():
    check_defense(Posterize(levels=2))
