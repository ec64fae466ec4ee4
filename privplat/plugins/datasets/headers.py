"""Reads subjects and labels from the headers of DICOM files."""

from collections.abc import Sequence
from pathlib import Path

from privplat.toolkit.files import dicom_tags

LABELS = {"eye": ("ImageLaterality", "Laterality"), "sex": ("PatientSex",)}
ORIGINS = {"issuer": ("IssuerOfPatientID",), "institution": ("InstitutionName",), "birth": ("PatientBirthDate",)}


def read(images: Sequence[Path]) -> dict[str, list[str]]:
    """There are no columns if no file is DICOM."""
    headers = [dicom_tags(image) for image in images]
    wanted = {"subject": ("PatientID",)} | LABELS | ORIGINS
    columns = {
        name: [next((str(header.get(tag)) for tag in tags if header and header.get(tag)), "") for header in headers]
        for name, tags in wanted.items()
    }
    return {name: column for name, column in columns.items() if any(column)}
