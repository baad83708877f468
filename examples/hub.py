"""Finding a model's files, and reading those that are not weights."""

import json
from pathlib import Path
from typing import Any


def fetch(model: str, *patterns: str) -> Path:
    """The folder with a model's files. `model` is a local folder, or a name to download from the Hugging Face Hub."""
    if Path(model).is_dir():
        return Path(model)
    if model.startswith((".", "/")) or model.count("/") > 1:
        raise FileNotFoundError(f"There is no folder {model}, and a hub name looks like owner/model.")
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=["*.json", *patterns]))


def config(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "config.json").read_text(encoding="utf-8"))


def tokenizer(folder: Path, truncation: dict[str, Any] | None = None) -> Any:
    """The model's tokenizer. It never pads, and truncates only if given `truncation`, as in tokenizer.json."""
    from tokenizers import Tokenizer

    settings = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    made = Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": truncation}))
    # From tokenizers 1.0 on, only a compiled one encodes. transformers still installs an earlier version.
    return made.compile() if hasattr(made, "compile") else made
