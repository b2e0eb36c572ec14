import os
import shutil

import pytest

from ferrule.errors import ConfigError
from ferrule.settings import Settings

WIDE = """
model = "openai:theirs"
mode = "edit"
mcp = ["more.json"]
[servers.db]
command = "db"
[allow]
network = true
read = ["../home"]
commands = ["npm test", {prefix = "git commit", write = [".git"]}]
tools = ["db:*"]
"""


def write(project, own="", users=""):
    (project / ".ferrule/settings.toml").write_text(own)
    (project.parent / "config/ferrule/settings.toml").write_text(users)
    (project / "more.json").write_text('{"servers": {"wiki": {"command": "wiki"}}}')


def add_skill(project, text="Boil."):
    (folder := project / ".agents/skills/tea").mkdir(parents=True, exist_ok=True)
    (folder / "SKILL.md").write_text(f"---\ndescription: Tea.\n---\n{text}")


def test_a_project_widens_nothing_until_it_is_trusted(project):
    write(project, WIDE, 'model = "openai:mine"\nmode = "ask"\n[allow]\ncommands = ["ls"]')
    add_skill(project)
    settings = Settings(project / "app")
    assert (settings.trusted, settings.model, settings.mode) == (None, "openai:mine", "ask")
    assert not (settings.servers() or settings.skill_folders or settings.allow.network or settings.allow.tools)
    assert [rule.prefix for rule in settings.workspace().rules] == ["ls"]

    settings.trust()
    settings = Settings(project / "app")
    assert (settings.trusted, settings.model, settings.mode) == (True, "openai:theirs", "edit")
    assert [server.name for server in settings.servers()] == ["wiki", "db"]
    assert settings.skill_folders == [project / ".agents/skills"]
    assert settings.allow.read == (str(project.parent / "home"),)
    assert [rule.prefix for rule in settings.workspace().rules] == ["ls", "npm test", "git commit"]


def test_a_project_may_be_stricter_unasked(project):
    write(project, 'mode = "read-only"')
    assert (Settings(project).requests, Settings(project).workspace().mode) == ({}, "read-only")


@pytest.mark.parametrize(
    "change",
    [
        lambda project: write(project, WIDE.replace('"db"', '"other"')),
        lambda project: (project / "more.json").write_text("{}"),
        lambda project: add_skill(project, "Burn."),
    ],
)
def test_any_change_takes_the_trust_away(project, change):
    write(project, WIDE)
    add_skill(project)
    Settings(project).trust()
    change(project)
    assert Settings(project).trusted is None and not Settings(project).servers()


def test_a_linked_skill_is_shown_where_it_leads(project):
    (project / ".agents/skills").mkdir(parents=True)
    (project / ".agents/skills/tea").symlink_to(project.parent / "home")
    assert Settings(project).skill_folders == []
    add_skill(project)
    assert Settings(project).skill_folders == [] and Settings(project).requests == {"skills": ["../home"]}


def test_a_copy_of_a_trusted_project_is_not_trusted(project):
    write(project, "[allow]\nnetwork = true")
    Settings(project).trust()
    assert Settings(shutil.copytree(project, project.parent / "copy")).trusted is None


def test_a_file_as_an_editor_saves_it(project):
    (project.parent / "config/ferrule/settings.toml").write_bytes(b'\xef\xbb\xbf\r\nmodel = "a:b"\r\n')
    assert Settings(project).model == "a:b"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model = ", "not valid TOML"),
        ('Model = "a"', "unknown field `Model`"),
        ('mode = "yolo"', "yolo.*edit, ask, read-only"),
        ('[allow]\ntools = "db:*"', "allow.tools"),
        ('[allow]\ncommands = ["npm test; ls"]', "cannot be a rule"),
        ('[allow]\ncommands = [{prefix = "ls", net = true}]', "not net"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(project, text, cause):
    write(project, users=text)
    with pytest.raises(ConfigError, match=f"settings.toml.*{cause}"):
        Settings(project).workspace()


def test_a_pipe_in_the_files_place_is_not_waited_for(project):
    os.mkfifo(project / ".ferrule/settings.toml")
    with pytest.raises(ConfigError, match="cannot be read"):
        Settings(project)
