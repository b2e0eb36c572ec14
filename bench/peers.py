"""The frameworks that Ferrule is compared with, each installed on first use in an environment of its own."""

import os
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

# At the versions that the docs' figures are for.
PEERS = {
    "agno": "agno==3.3.7 openai==3.77.0",
    "pydanticai": "pydantic-ai-slim[openai]==2.85.0 openai==3.77.0",
    "ag2": "ag2[openai]==1.2.1 openai==3.77.0",
    "oaiagents": "openai-agents==0.30.0 openai==3.77.0",
    "langchain": "langchain==1.7.1 langchain-openai==1.8.11 openai==3.77.0",
    "smolagents": "smolagents[openai]==1.26.0 openai==3.77.0",
}
SDK = "openai aiohttp msgspec uvloop"  # for servers and hand-written loops
CACHE = user_cache_path("ferrule") / "bench"
# Children inherit nothing but PATH (no keys, no proxies); telemetry and update checks are off; bytecode is cached.
ENV = {
    "PATH": os.environ["PATH"],
    "HOME": str(CACHE),
    "PYTHONPYCACHEPREFIX": str(CACHE / "pyc"),
    "DO_NOT_TRACK": "1",
    "AGNO_TELEMETRY": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def interpreter(driver: str, venvs: Path) -> Path:
    if driver == "ferrule":
        return Path(sys.executable)
    folder = venvs / (driver if driver in PEERS else "sdk")
    if not folder.exists():
        print(f"Installing {folder.name} in {venvs}", file=sys.stderr)
        uv, partial = Path(sys.executable).with_name("uv"), folder.with_suffix(".partial")
        subprocess.run([uv, "venv", "-q", "--clear", "--relocatable", "-p", sys.executable, partial], check=True)
        subprocess.run([uv, "pip", "install", "-q", "-p", partial, *PEERS.get(driver, SDK).split()], check=True)
        partial.rename(folder)
    return folder / "bin" / "python"


def table(heading: list[str], rows: list[list[str]]) -> str:
    """A comparison, as Markdown."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])
