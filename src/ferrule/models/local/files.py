"""Finding a model's GGUF file, and fetching it if it is not here yet."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from ferrule.core.errors import ConfigError, MissingExtra

DEFAULT = "openbmb/MiniCPM5-2B-GGUF/MiniCPM5-2B-Q4_K_M.gguf"
TINY = "ibm-granite/granite-4.0-350m"
EMBEDDING = "sentence-transformers/all-MiniLM-L6-v2"
# These are converted here from their makers' own weights, so that no third party's copy has to be trusted.
_CONVERTED = {"tiny": (TINY, "granite-4.0-350m-Q8_0.gguf"), "embedding": (EMBEDDING, "all-MiniLM-L6-v2-Q8_0.gguf")}
_HUB_NAME = re.compile(r"([\w-][\w.-]*/[\w.-]+?)(?:/(.+\.gguf))?", re.IGNORECASE)


def is_downloaded(model: str = "default") -> bool:
    """Whether the model can start without the network."""
    return has_extra() and _on_disk(model) is not None


def has_extra() -> bool:
    return all(map(find_spec, ("xllamacpp", "huggingface_hub", "gguf")))


def locate(model: str) -> Path:
    """The model's file. A download shows a progress bar; one that fails raises `ConfigError`."""
    if not has_extra():
        raise MissingExtra("A local model", "local")
    if path := _on_disk(model):
        return path
    source = _hub_source(model)
    if model not in _CONVERTED and not source:
        raise ConfigError(f'There is no model file {model}. Give a GGUF file, "OWNER/REPO" or "OWNER/REPO/FILE.gguf".')
    try:
        return _download(*source) if source else _convert(model)
    except ConfigError:
        raise
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and OSError
        name = "/".join(filter(None, source)) if source else _CONVERTED[model][0]
        other_way = "LocalEmbedder(PATH)" if model == "embedding" else '"local:PATH"'
        raise ConfigError(
            f"{name} could not be downloaded from huggingface.co. Check the name, the network and the free disk "
            f"space, or fetch a GGUF file by other means and use {other_way}. {type(error).__name__}: {error}"
        ) from None


def _on_disk(model: str) -> Path | None:
    if model in _CONVERTED:
        return _converted_path(model) if _converted_path(model).is_file() else None
    if model != "default" and (path := Path(model).expanduser()).is_file():
        return path
    if not (source := _hub_source(model)):
        return None
    from huggingface_hub import constants

    # Read the cache's documented layout, since the hub's client is slow to import.
    repo, file = source
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots")
    found = [path for path in snapshots.glob(f"*/{file or '**/*.gguf'}") if file or _is_usual(path.name)]
    return max(found, key=lambda path: path.stat().st_mtime, default=None)


def _hub_source(model: str) -> tuple[str, str | None] | None:
    found = _HUB_NAME.fullmatch(DEFAULT if model == "default" else model)
    return (found[1], found[2]) if found and not found[1].lower().endswith(".gguf") else None


def _is_usual(file: str) -> bool:
    return file.lower().endswith("q4_k_m.gguf")


def _download(repo: str, file: str | None) -> Path:
    from huggingface_hub import hf_hub_download, list_repo_files

    if not file:
        files = [name for name in list_repo_files(repo) if name.lower().endswith(".gguf")]
        usual = list(filter(_is_usual, files)) or files
        if len(usual) != 1:
            choice = f'Name one as "{repo}/FILE": {", ".join(files)}' if files else "Use a repository that has one."
            raise ConfigError(f"{repo} has {len(files)} GGUF files. {choice}")
        file = usual[0]
    return Path(hf_hub_download(repo, file))


def _converted_path(model: str) -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("ferrule") / "models" / _CONVERTED[model][1]


def _convert(model: str) -> Path:
    from huggingface_hub import snapshot_download

    from ferrule.models.local.convert import bert_to_gguf, granite_to_gguf

    files = ["config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors"]
    source = snapshot_download(_CONVERTED[model][0], allow_patterns=files)
    convert = granite_to_gguf if model == "tiny" else bert_to_gguf
    path = _converted_path(model)
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as folder:  # so that the file is whole or absent
        convert(Path(source), Path(folder, path.name))
        os.replace(Path(folder, path.name), path)
    return path
