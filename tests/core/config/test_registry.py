import pytest
from conftest import PLANTED, evaluate, write_plugin

from privplat import InputError
from privplat.core.config import spec
from privplat.core.config.registry import Registry


def labels(kind, text):
    return [plugin.label for plugin in Registry([PLANTED]).create(kind, text)]


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("defense", "colorspace", ["colorspace:rgb-hsv"]),
        ("defense", "ColorSpace:LAB-rgb", ["colorspace:rgb-lab"]),
        ("defense", "colorspace:hsv, epochs=8, code=64", ["colorspace:hsv,epochs=8"]),
        ("defense", "colorspace:spaces=hsv", ["colorspace:hsv"]),
        ("defense", "thumb:side=2/4/8", ["thumb:side=2", "thumb", "thumb:side=8"]),
        ("attack", "membership", ["membership:threshold", "membership:learned", "membership:sets"]),
        ("attack", "attribute:svm,subjects=5/50", ["attribute:svm,subjects=5", "attribute:svm,subjects=50"]),
        ("attack", "inversion:Linear", ["inversion:linear"]),
        ("attack", "inversion:decoder,epochs=5", ["inversion:decoder,epochs=5"]),
    ],
)
def test_names_have_one_spelling(kind, text, expected):
    assert labels(kind, text) == expected
    assert [label for again in expected for label in labels(kind, again)] == expected


def test_a_familys_parameter_goes_to_the_members_that_have_it():
    assert labels("attack", "inversion:epochs=5")[:2] == ["inversion:decoder,epochs=5", "inversion:linear"]


def test_paths_and_exponents_are_neither_sweeps_nor_chains():
    assert spec.links("a:x=1e+3+b:file=/p/q+r.npz + c") == ["a:x=1e+3", "b:file=/p/q+r.npz", "c"]
    assert [point.items for point in spec.parse("b:file=runs/2/4")] == [{"file": "runs/2/4"}]
    assert len(spec.parse(f"b:file={'1234/' * 50}x")) == 1


def sweep(count):
    return "/".join(str(n + 2) for n in range(count))


@pytest.mark.parametrize(
    "options",
    [
        {"defense": f"colorspace:code={sweep(9999)},epochs={sweep(9999)}"},
        {"defense": "+".join([f"noise:sigma={sweep(10)}"] * 12)},
        {"defense": [f"noise:sigma={sweep(501)}", f"blur:sigma={sweep(500)}"]},
        {"defense": "none", "attack": f"attribute:linear,subjects={sweep(1001)}"},
        {"defense": f"noise:sigma={sweep(101)}", "attack": f"attribute:linear,subjects={sweep(100)}"},
    ],
)
def test_a_sweep_of_absurd_size_is_refused_by_a_stated_limit(options):
    with pytest.raises(InputError, match=r"more than 10?,000 .* the limit"):
        evaluate(**options)
    assert len(spec.parse(f"noise:sigma={sweep(1000)}")) == 1000


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("defense", "colourspace", "Did you mean 'colorspace'"),
        ("defense", "colorspace:epoch=3", "Did you mean 'epochs'"),
        ("defense", "colorspace:rgb-hvs", "Did you mean 'hsv'"),
        ("defense", "colorspace:rgb-rgb", "each once"),
        ("defense", "colorspace:epochs=many", "epochs='many'.*integer"),
        ("defense", "colorspace:epochs=0", "greater than 0"),
        ("defense", "colorspace:epochs=3,hsv", "key=value"),
        ("defense", "add-noise:sigma=nan", "finite"),
        ("defense", "thumb:8", "side="),
        ("attack", "inversion:liner", "Did you mean 'linear'"),
        ("metric", "f1", "Did you mean 'macro-f1'"),
    ],
)
def test_a_mistake_gets_the_nearest_valid_choice(kind, text, message):
    with pytest.raises(InputError, match=message):
        labels(kind, text)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import not_installed", "not_installed"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(4)", "SystemExit"),
        ("@hookimpl\ndef privplat_defenses(): return 1 / 0", "ZeroDivisionError"),
        ("@hookimpl\ndef privplat_defenses(): return [int]", "not a subclass of Defense"),
        (
            "class A(Defense):\n name = 'a'; release = print\n def __init__(self): pass\n"
            "@hookimpl\ndef privplat_defenses(): return [A]",
            "must not define __init__",
        ),
        ("@hookimpl\ndef privplat_defences(): return []", "Did you mean 'privplat_defenses'"),
        ("class A(Defense): name = 'a'\n@hookimpl\ndef privplat_defenses(): return [A]", "must define release"),
        (
            "class A(Attack):\n name = 'a'; targets = 'pixels'; guess = print\n"
            "@hookimpl\ndef privplat_attacks(): return [A]",
            "A.targets must be a tuple",
        ),
    ],
)
def test_a_plugin_that_cannot_be_loaded_is_named_and_the_others_go_on(source, message, capsys):
    folder = write_plugin("mine", "broken", source)
    report = evaluate(defense="thumb", attack="inversion:linear", plugins_dir=[folder, PLANTED])
    (warning,) = report.warnings
    assert "broken.py" in warning and message in warning
    assert warning in capsys.readouterr().err
    assert any("an attacker may be missing" in flag for flag in report.summary[0]["flags"])
    assert report.results and report.exit_status == 0


def test_a_plugin_cannot_silently_take_anothers_name():
    source = """
        class Mine(Defense):
            name = "none"
            def release(self, images): return images * 0
        @hookimpl
        def privplat_defenses(): return [Mine]
    """
    with pytest.raises(InputError, match=r"two plugins are named none.*mine\.py"):
        evaluate(defense="none", plugins_dir=write_plugin("mine", "mine", source))
