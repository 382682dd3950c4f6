"""Downloads HAM10000 and the ISIC 2018 test set from Harvard Dataverse."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import requests
from filelock import FileLock

from dermai.console import notice, progress
from dermai.errors import InputError
from dermai.files import file_digest
from dermai.workspace.paths import user_cache

DATAVERSE = "https://dataverse.harvard.edu"
ATTEMPTS = 5
PAUSE_SECONDS = 0.5
CREDIT = (
    "HAM10000 is (c) ViDIR Group, Department of Dermatology, Medical University of Vienna, under CC BY-NC 4.0: "
    "no commercial use. Cite Tschandl, Rosendahl and Kittler, Scientific Data 5, 180161 (2018)."
)


@dataclass(frozen=True)
class RemoteFile:
    name: str
    number: int
    size: int
    md5: str


DATASETS = {
    "ham10000": (
        RemoteFile("HAM10000_metadata", 4338392, 690218, "8f85fb1aa29d80a2797247e434deb79d"),
        RemoteFile("HAM10000_images_part_1.zip", 3172585, 1366522108, "4639bfa73ab251610530a97c898e6e46"),
        RemoteFile("HAM10000_images_part_2.zip", 3172584, 1403566547, "da43d6cc50f6613013be07e8986b384b"),
    ),
    "isic2018-test": (
        RemoteFile("ISIC2018_Task3_Test_GroundTruth", 6924466, 108383, "2b5663aacc9644740f27e355cf7f369a"),
        RemoteFile("ISIC2018_Task3_Test_Images.zip", 3855824, 421046860, "0488b6f65849e310857d9207daa55a21"),
    ),
}


def download(name: str) -> Path:
    folder = user_cache(name)
    notice(CREDIT)
    with FileLock(folder / ".lock"):
        for file in DATASETS[name]:
            if not (folder / file.name).exists():
                _fetch(file, folder)
    return folder


def _fetch(file: RemoteFile, folder: Path) -> None:
    url = f"{os.environ.get('DERMAI_DATAVERSE_URL', DATAVERSE)}/api/access/datafile/{file.number}"
    url += "" if file.name.endswith(".zip") else "?format=original"
    partial = folder / f".{file.name}.part"
    partial.touch()
    failures = 0
    while True:
        before = partial.stat().st_size
        try:
            if before < file.size:
                _append(url, partial, file)
            if file_digest(partial, "md5") == file.md5:
                partial.replace(folder / file.name)
                return
            reason = "its checksum is wrong"
            partial.write_bytes(b"")
        except requests.RequestException as error:
            reason = str(error)
        failures += partial.stat().st_size <= before  # a broken line that still made headway costs no attempt
        if failures == ATTEMPTS:
            raise InputError(
                f"Could not download {url}: {reason}. Run again to go on from here, "
                "or fetch the files yourself and give their folder as the source."
            )
        time.sleep(PAUSE_SECONDS * 2**failures)


def _append(url: str, partial: Path, file: RemoteFile) -> None:
    headers = {"User-Agent": "DermAI", "Range": f"bytes={partial.stat().st_size}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=60) as response:
        response.raise_for_status()
        is_whole_file = (
            response.status_code == 200 and int(response.headers.get("Content-Length", file.size)) == file.size
        )
        if not (is_whole_file or response.status_code == 206):  # such as a 202 from a busy server, or a page of text
            raise requests.HTTPError(f"the server answered {response.status_code} without the file")
        with (
            partial.open("ab" if response.status_code == 206 else "wb") as stream,
            progress(file.name, total=file.size, initial=stream.tell(), unit="B", unit_scale=True) as bar,
        ):
            for block in response.iter_content(2**16):
                bar.update(stream.write(block))
