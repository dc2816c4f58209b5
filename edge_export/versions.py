"""The format version and the exporter version, which every model records in its noxla metadata."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from noxla import __version__

# Increment this, and FORMAT_VERSION in tfjs/loader.mjs, when an older reader would misread a new model.
FORMAT_VERSION = 1
VERSION_METADATA = {"formatVersion": FORMAT_VERSION, "exporterVersion": __version__}
# The name of the JSON entry with VERSION_METADATA in a .tflite file's metadata, and its path in a SavedModel.
TFLITE_METADATA_NAME, SAVED_MODEL_METADATA_FILE = "noxla", "assets.extra/noxla.json"


@dataclass(frozen=True)
class Versions:
    """The defaults describe a model that records no versions."""

    format_version: int = 1
    exporter_version: str | None = None


def read_versions(metadata: Mapping[str, object] | bytes | None, path: Path) -> Versions:
    """Return the versions in `metadata`, which is a dict or its JSON encoding, of the model at `path`.

    Raises:
        ValueError: if the metadata is corrupt, or the format version is higher than FORMAT_VERSION.
    """
    if metadata is None:
        return Versions()
    try:
        fields = json.loads(metadata) if isinstance(metadata, bytes) else metadata
        version, exporter = fields.get("formatVersion", 1), fields.get("exporterVersion")
    except ValueError, AttributeError:
        raise ValueError(f"{path} has corrupt noxla metadata: it is not a JSON object.") from None
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} has the formatVersion {version!r:.60}, which must be a positive integer.")
    if not isinstance(exporter, str | None):
        raise ValueError(f"{path} has the exporterVersion {exporter!r:.60}, which must be a string.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}{f' (from noxla {exporter!r:.60})' if exporter else ''}, and noxla "
            f"{__version__} reads format versions up to {FORMAT_VERSION}. Upgrade noxla."
        )
    return Versions(version, exporter)
