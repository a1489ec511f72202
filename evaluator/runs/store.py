"""A run's folder: a manifest, and Parquet files that are named by all that their contents depend on."""

import io
import json
import logging
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl
from filelock import FileLock, Timeout

from evaluator.data.outputs import replacing
from evaluator.errors import InputError, RunError
from evaluator.hashing import digest
from evaluator.migrations import from_version_1
from evaluator.runs.manifest import FORMAT_VERSION, Manifest

log = logging.getLogger(__name__)

MANIFEST = "manifest.json"
BEGINNING = b'{\n "format_version"'  # of every manifest that we write
UNREADABLE = (OSError, pl.exceptions.PolarsError)


class DamagedManifest(InputError):
    """A manifest of ours was cut short."""


def default_folder(command: str, models: list[str], settings: object) -> Path:
    """The same settings give the same folder, so the same command resumes."""
    label = re.sub(r"[^\w.+-]+", "-", "+".join(Path(model).name for model in models))[:48]
    return Path("runs", f"{command}-{label}-{digest(settings)[:8]}")


def _subject(manifest: Manifest) -> str:
    """Hash what a run measures."""
    # A run adds these as it goes.
    later = ("conditions", "usage", "parameters", "helpers", "graders", "results", "served", "floors")
    models = [{key: value for key, value in model.items() if key not in later} for model in manifest["models"]]
    return digest([manifest["settings"], manifest["datasets"], manifest.get("entries"), models])


class Store:
    def __init__(self, folder: str | Path) -> None:
        path = Path(folder).expanduser()
        earlier = path.match("manifest*.json") and path.is_file()
        self.folder, self.manifest = (path.parent, path) if earlier else (path, path / MANIFEST)

    @contextmanager
    def writing(self, manifest: Manifest, inputs: Collection[Path] = ()) -> Iterator[None]:
        """Take the folder for a run that reads `inputs`. A folder that is refused is not touched."""
        self._require_fit(manifest, inputs)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"another run is writing to {self.folder}: wait for it, or choose another --out") from None
        except OSError as error:
            raise InputError(f"cannot write to the folder {self.folder}: {error.strerror}") from None
        with held:
            yield

    def begin(self, manifest: Manifest, grows: bool = False) -> None:
        """Write a run's first manifest. That of another finished run in this folder is kept, and can still be read.

        A run that `grows` has all that the earlier one had.
        """
        if (old := self.earlier()) and old["complete"] and not grows and _subject(old) != _subject(manifest):
            name = f"manifest-{_subject(old)[:8]}.json"
            self.write_bytes(name, (self.folder / MANIFEST).read_bytes())
            log.info("the folder's earlier run can still be read as %s", self.folder / name)
        elif not old and (self.folder / MANIFEST).exists():
            log.warning("the folder's manifest is damaged, so the run goes on from the scores that are there")
        self.write_manifest(manifest)

    def earlier(self) -> Manifest | None:
        """Return the manifest that the folder has. Somebody else's file is refused, as is a later release's."""
        try:
            return Store(self.folder).read_manifest() if (self.folder / MANIFEST).exists() else None
        except DamagedManifest:
            return None

    def _require_fit(self, manifest: Manifest, inputs: Collection[Path]) -> None:
        read, is_run = {path.resolve() for path in inputs}, (self.folder / MANIFEST).exists()
        for output in (self.folder / name for name in manifest.get("outputs", ())):
            if output.exists() and (output.resolve() in read or not is_run):
                raise InputError(f"{output} would be overwritten: choose another --out")
        if (old := self.earlier()) and old["kind"] != manifest["kind"]:
            raise InputError(f"{self.folder} holds a {old['kind']}: choose another --out for a {manifest['kind']}")

    def read_manifest(self) -> Manifest:
        try:
            content = self.manifest.read_bytes()
        except OSError:
            raise InputError(f"{self.folder} is not a run: it has no {MANIFEST}") from None
        try:
            manifest = json.loads(content)
            found = manifest["format_version"] if "bias_eval" in manifest else None
        except (ValueError, KeyError, TypeError):
            ours = BEGINNING.startswith(content[: len(BEGINNING)].rstrip(b"\0"))
            if ours and any((self.folder / name).exists() for name in ("scores", "items", ".lock")):
                raise DamagedManifest(f"{self.manifest} is damaged: run the run's command again") from None
            found = None
        if found is None:
            raise InputError(f"{self.manifest} is not a manifest of bias-eval")
        if found not in (1, FORMAT_VERSION):
            raise InputError(
                f"{self.manifest} has format version {found}, and this release reads up to {FORMAT_VERSION}: upgrade"
            )
        return from_version_1(manifest) if found == 1 else manifest  # type: ignore[return-value]

    def write_manifest(self, manifest: Manifest) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **manifest}, indent=1, default=str)
        self.write_bytes(MANIFEST, text.encode())

    def has(self, name: str) -> bool:
        """A damaged file counts as missing, so its work is done again."""
        try:
            self._read(name)
        except UNREADABLE:
            return False
        return True

    def read(self, name: str, columns: list[str] | None = None) -> pl.DataFrame:
        try:
            return self._read(name, columns)
        except UNREADABLE:
            raise InputError(f"{self.folder / name} is missing or damaged: run the run's command again") from None

    def _read(self, name: str, columns: list[str] | None = None) -> pl.DataFrame:
        return pl.read_parquet((self.folder / name).read_bytes(), columns=columns)

    def write(self, name: str, table: pl.DataFrame) -> None:
        buffer = io.BytesIO()
        table.write_parquet(buffer, compression_level=1, statistics=False)
        self.write_bytes(name, buffer.getvalue())

    def keep(self, folder: str, table: pl.DataFrame) -> str:
        """Write a table under the hash of its content, and return that file's name."""
        name = f"{folder}/{digest([table.columns, *(digest(part.rows()) for part in table.iter_slices())])}.parquet"
        if not self.has(name):
            self.write(name, table)
        return name

    def write_bytes(self, name: str, content: bytes | Iterable[bytes] | None) -> None:
        """None removes the file that an earlier run left."""
        if content is None:
            return (self.folder / name).unlink(missing_ok=True)
        with self.creating(name) as file:
            file.writelines([content] if isinstance(content, bytes) else content)

    @contextmanager
    def creating(self, name: str) -> Iterator[BinaryIO]:
        """All or nothing, even if the process is killed."""
        path = self.folder / name
        try:
            path.parent.mkdir(exist_ok=True)
            with replacing(path, self.folder / ".partial") as file:
                yield file
        except OSError as error:
            raise RunError(f"cannot write {path}: {error.strerror}; finished work is kept") from error
