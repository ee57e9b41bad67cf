"""Talking to the one DICOMweb server that the user named."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset

from lungreg.errors import InputError

TIMEOUT_S = 120
_UID = r"[0-9]+(\.[0-9]+)*"
_RESOURCE = re.compile(
    rf"(studies|series|instances)(/{_UID}(/(series|instances)(/{_UID}(/instances(/{_UID})?)?)?)?)?"
    r"(/frames/[0-9,]+)?(/metadata|/rendered|/thumbnail|/bulk(/[0-9A-Fa-f]+)+)?/?"
)
_FIELDS = ("PatientID", "StudyDate", "StudyTime", "SeriesTime", "SeriesNumber", "SeriesDescription")
_PERSON = ("PatientName", "PatientBirthDate", "IssuerOfPatientID")


@dataclass(frozen=True)
class Listed:
    """A series as the server lists it. What it does not know is empty, or zero."""

    uid: str
    study_uid: str
    patient: str
    date: str
    study_time: str
    time: str
    number: int
    description: str
    instances: int
    person: tuple[str, ...]

    @classmethod
    def of(cls, found: Dataset) -> Listed:
        patient, date, study_time, time, number, description = (str(found.get(key) or "").strip() for key in _FIELDS)
        uids = str(found.SeriesInstanceUID), str(found.StudyInstanceUID)
        instances = int(found.get("NumberOfSeriesRelatedInstances") or 0)
        person = tuple(str(found.get(key) or "").strip(" ^").casefold() for key in _PERSON)
        return cls(*uids, patient, date, study_time, time, int(number or 0), description, instances, person)

    @property
    def title(self) -> str:
        parts = self.patient, self.date, f"#{self.number}", self.description, self.uid
        return " ".join(part for part in parts if part)

    def is_of_same_patient(self, other: Listed) -> bool:
        """Without an ID, only being in one study shows it."""
        return self.patient == other.patient and (bool(self.patient) or self.study_uid == other.study_uid)

    def patient_query(self) -> dict[str, str]:
        """Search keys that find this patient's series. None for an ID that a server could read as a list, say."""
        if not self.patient:
            return {"StudyInstanceUID": self.study_uid}
        return {"PatientID": self.patient} if re.fullmatch(r"[\w.-]+", self.patient, re.ASCII) else {}

    def may_be_of_same_person(self, other: Listed) -> bool:
        """Anonymisers give many people one ID, and two hospitals may use the same."""
        return all(one == two or not (one and two) for one, two in zip(self.person, other.person, strict=True))

    def is_visit_before(self, other: Listed) -> bool:
        if self.study_uid == other.study_uid or not (self.date and other.date):
            return False
        return self.date < other.date or (self.date == other.date and "" < self.study_time < other.study_time)

    def is_before(self, other: Listed) -> bool:
        if self.study_uid != other.study_uid:
            return self.is_visit_before(other)
        if self.time and other.time and self.time != other.time:
            return self.time < other.time
        return self.number < other.number


class _Session(requests.Session):
    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        """The DICOMweb client would wait for ever."""
        return super().request(*arguments, **options | {"timeout": TIMEOUT_S})


class Archive:
    """Addresses are built from the user's and from UIDs alone, and no redirection is followed."""

    def __init__(self, address: str, login: tuple[str, str] | None = None) -> None:
        self.address, self.session = address.rstrip("/"), _Session()
        self.session.auth, self.session.max_redirects = login, 0
        self.client = DICOMwebClient(self.address, self.session)
        self.client.set_http_retry_params(retry=False)

    def series(self, modality: str, **filters: str) -> list[Listed]:
        fields = [*_FIELDS, *_PERSON, "StudyInstanceUID", "NumberOfSeriesRelatedInstances"]
        filters["Modality"] = modality
        found = self.client.search_for_series(search_filters=filters, fields=fields, get_remaining=True)
        listed = (Listed.of(Dataset.from_json(one)) for one in found)
        return [one for one in listed if re.fullmatch(_UID, one.uid) and re.fullmatch(_UID, one.study_uid)]

    def headers(self, series: Listed) -> list[Dataset]:
        found = self.client.retrieve_series_metadata(series.study_uid, series.uid)
        return [Dataset.from_json(one, bulk_data_uri_handler=lambda uri: b"") for one in found]

    def download(self, series: Listed, folder: Path) -> None:
        """File by file, so that the whole answer is never held."""
        count, as_stored = 0, (("application/dicom", "*"),)
        for count, dataset in enumerate(self.client.iter_series(series.study_uid, series.uid, as_stored), 1):
            dataset.save_as(folder / f"{count}.dcm")
        if count < series.instances:
            raise InputError(f"The DICOMweb server sent {count} of {series.instances} files. Try again.")

    def instance(self, series: Listed, uid: str) -> Dataset:
        dataset = self.client.retrieve_instance(series.study_uid, series.uid, uid)
        dataset.filename = f"The series {series.title}"
        return dataset

    def store(self, dataset: Dataset) -> None:
        if self.client.store_instances([dataset]).get("FailedSOPSequence"):
            raise InputError("The DICOMweb server refused to store the label.")

    def relay(self, method: str, path: str, query: str, headers: dict[str, str], body: bytes) -> requests.Response:
        """A viewer's own request, if it names a DICOMweb resource."""
        if not _RESOURCE.fullmatch(path):
            raise InputError(f'"{path}" is no DICOMweb resource.')
        address = f"{self.address}/{path}"
        return self.session.request(method, address, params=query, headers=headers, data=body)
