"""What the attacker saw and made of it, for the victims who lost most. The pictures come from the store's cache."""

import base64
import html
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from privplat.storage import exposed
from privplat.storage.queries import Row
from privplat.storage.results import SettingResults
from privplat.targets import KINDS

Array = NDArray[Any]


@dataclass(frozen=True)
class _Victim:
    file: str
    remark: str
    pictures: dict[str, Array]


class NoPictures(Exception):
    """Says why there are none."""


def as_html(results: SettingResults, evaluation: Row, count: int, names: bool = True) -> str:
    """A table of pictures, with as many victims abreast as fit."""
    victims = _worst(results, evaluation, count)
    columns = list(dict.fromkeys(name for victim in victims for name in victim.pictures))
    head = "".join(
        f"<th>{html.escape(name).replace(':', ':<wbr>').replace(',', ',<wbr>')}</th>" for name in [*columns, ""]
    )
    entries = []
    for victim in victims:
        cells = [
            f"<td>{_picture(victim.pictures[name], name) if name in victim.pictures else ''}</td>" for name in columns
        ]
        about = f'{html.escape(victim.remark)}<br><span class="pp-faint">{html.escape(victim.file) * names}</span>'
        entries.append(f"{''.join(cells)}<td class=pp-about>{about}</td>")
    abreast = min(len(entries), max(1, 8 // (len(columns) + 1)))
    rows = (f"<tr>{''.join(entries[start : start + abreast])}</tr>" for start in range(0, len(entries), abreast))
    return f'<div class="pp-table pp-gallery"><table><tr>{head * abreast}</tr>{"".join(rows)}</table></div>'


def _worst(results: SettingResults, evaluation: Row, count: int) -> list[_Victim]:
    if not results.setting["size"]:
        raise NoPictures("This dataset has no images.")
    if evaluation["attack"] is None:
        raise NoPictures("No attack on this target finished.")
    with results.reader.record(evaluation["key"]) as record:
        attempts = sorted((one for one in record.attempts if one.score is not None), key=lambda one: -(one.score or 0))
        guesses = {one.attack: one.guesses for one in attempts}
        values = next(one.values for one in attempts if one.attack == record.attack)
        assert values is not None
        loss, remarks = exposed.losses(record, values)
        rows, folds, ok = record.victims.T
        files, subjects, keys = record.setting.files, record.setting.subject_names, record.artifacts

    def rows_of(key: str, wanted: Any) -> Array | None:
        artifact = results.reader.artifact(key)
        return artifact and artifact.arrays["values"][np.searchsorted(artifact.arrays["rows"], wanted)]  # type: ignore[return-value]

    kind = KINDS[evaluation["kind"]]
    victims = []
    order = np.argsort(-loss, kind="stable")[: np.count_nonzero(~np.isnan(loss))]
    people = rows[order] if subjects is None else np.array(subjects)[rows[order]]
    for place in order[np.sort(np.unique(people, return_index=True)[1])][:count]:  # Each person's worst.
        row, fold = rows[place], folds[place]
        if (original := rows_of(keys["originals"], row)) is None:
            raise NoPictures("The pictures have been dropped from the cache. Running the study again makes them.")
        pictures, remark = {"original": _unit(original)}, remarks[place] + ", the defense failed" * (not ok[place])
        if (release := rows_of(keys["releases"][fold], row)) is not None and release.ndim == 1:
            pictures["released vector"] = _tiled(release)
        elif release is not None and release.shape == original.shape:
            change = _unit(release) - pictures["original"]
            gain = max(1, int(0.5 / max(np.abs(change).max(), 1 / 255)))
            pictures |= {"release": _unit(release), "difference, amplified": 0.5 + gain * change}
            remark += f", difference x{gain}"
        for attack, parts in guesses.items() if kind.guesses_images else ():
            if (guess := rows_of(parts[fold], row)) is not None:
                pictures[attack] = _unit(guess)
        victims.append(_Victim(files[row], remark.strip(", "), pictures))
    return victims


def _unit(image: Array) -> Array:
    return image / np.iinfo(image.dtype).max


def _tiled(vector: Array) -> Array:
    """A grey square for each coordinate."""
    side = int(np.ceil(len(vector) ** 0.5))
    grey = np.pad(
        0.5 + 0.5 * vector / max(np.abs(vector).max(), 1e-30), (0, side**2 - len(vector)), constant_values=0.5
    )
    return np.stack([grey.reshape(side, side)] * 3)


def _picture(image: Array, name: str) -> str:
    pixels = (255 * image.clip(0, 1)).round().astype(np.uint8).transpose(1, 2, 0)
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
    return f'<img alt="{html.escape(name)}" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'
