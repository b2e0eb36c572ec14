"""Skills in a run: shown by name, loaded whole, kept, and confined to their folders."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from ferrule import Agent, Limits, Media, Skills, Workspace
from ferrule.errors import ConfigError
from ferrule.skills import project_folders, user_folders
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.support import results


def write(top, name, description="Brew tea.", body="Boil the water.", **files):
    (folder := top / name).mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: {description}\n---\n{body}\n")
    for path, content in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_bytes(content)
    return folder


async def run(tools, *steps, **options):
    return results(await Agent("a", config=ScriptedModel(*steps, "done", **options), tools=[tools]).ask("go"))


def sent(request):
    return "\n".join(getattr(message, "text", "") for message in request.messages)


async def test_only_names_and_descriptions_show_until_one_is_loaded(tmp_path):
    write(tmp_path, "tea", **{"references/green.md": b"Not boiling.\r\n", "cup.png": b"\x89PNG\r\n\x1a\n\0"})
    write(tmp_path, "drinks/coffee", "Make coffee.", "Grind the beans.")
    reads = [call("read_skill_file", name="tea", path=path) for path in ("references/green.md", "cup.png")]
    model = ScriptedModel(call("load_skill", name="tea"), reads, call("load_skill", name="milk"), "done")
    loaded, text, image, missing = results(await Agent("a", config=model, tools=[Skills(tmp_path)]).ask("go"))
    first = model.requests[0]
    assert first.instructions.endswith("- coffee: Make coffee.\n- tea: Brew tea.") and "Boil" not in first.instructions
    assert [tool.name for tool in first.tools] == ["load_skill", "read_skill_file"]
    assert "Boil the water." in loaded.text and "cup.png, references/green.md" in loaded.text
    assert text.text == "Not boiling.\n" and image.media == (Media(b"\x89PNG\r\n\x1a\n\0", "image/png", "cup.png"),)
    assert missing.status == "error" and "coffee" in missing.text and "tea" in missing.text


async def test_hundreds_are_searched(tmp_path):
    for number in range(600):
        write(tmp_path, f"knob-{number}", f"Turn knob {number} of the panel.")
    write(tmp_path, "billing", "Issue a refund for an invoice.", "Ask for the order.")
    steps = call("search_skills", query="refund my invoice"), call("load_skill", name="refunds")
    model = ScriptedModel(*steps, call("load_skill", name="Billing"), "done")
    found, guessed, loaded = results(await Agent("a", config=model, tools=[Skills(tmp_path)]).ask("go"))
    assert len(model.requests[0].instructions) < 500
    assert found.text.splitlines()[1].startswith("- billing:") and "- billing:" in guessed.text
    assert "Ask for the order." in loaded.text


async def test_a_long_one_is_whole_once_through_compaction_and_a_store(tmp_path):
    body = "\n".join(f"Rule {number}: steep the leaves." for number in range(2600))
    write(tmp_path, "tea", body=body)

    def agent(*steps):
        def filler(n: int):
            return "words " * 3000

        model = ScriptedModel(*steps, then="A summary.", context_window=50_000)
        tools, store = [Skills(tmp_path), filler], SQLiteStore(tmp_path / "threads.db")
        return Agent("a", config=model, tools=tools, store=store, limits=Limits(result_size=20_000)), model

    first, _ = agent([call("load_skill", name="tea"), call("filler", n=0)], "done")
    async with first:
        await first.ask("go", thread="t")
        for _ in range(8):
            reply = await first.ask("Go on. " + "words " * 3000, thread="t")
    assert len(body) > 70_000 and any(
        "summary" in each.text and each.note for each in reply.messages[:3] if hasattr(each, "note")
    )
    second, model = agent(call("load_skill", name="tea"), "done")
    async with second:
        assert "loaded already" in results(await second.ask("Again.", thread="t"))[-1].text
    assert sent(model.requests[-1]).count(body) == 1


async def test_one_that_cannot_fit_is_paged(tmp_path):
    write(tmp_path, "tea", body="steep " * 20_000)
    (result,) = await run(Skills(tmp_path), call("load_skill", name="tea"), context_window=8000)
    assert len(result.text) < 25_000 and "read_result" in result.text


@pytest.mark.parametrize(
    "path",
    [
        *("../private.txt", "../tea-2/SKILL.md", "{top}/private.txt", "link", "up/private.txt", "..\\private.txt"),
        *(".env", "harmless", ".git/config", "pipe", ".", "", "a\0b", "loop", "x" * 5000),
    ],
    ids=lambda path: path[:20],
)
async def test_no_file_outside_and_no_secret_is_read(tmp_path, path):
    (tmp_path / "private.txt").write_text("hidden")
    write(tmp_path, "tea-2", body="hidden")
    folder = write(tmp_path, "tea", **{".env": b"hidden", ".git/config": b"hidden"})
    for name, target in {"link": "../private.txt", "up": "..", "harmless": ".env", "loop": "loop"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    (result,) = await run(Skills(tmp_path), call("read_skill_file", name="tea", path=path.format(top=tmp_path)))
    assert result.status == "error" and "hidden" not in result.text and "SKILL.md" in result.text


async def test_a_skill_that_becomes_a_link_leads_nowhere(tmp_path):
    skills = Skills(folder := write(tmp_path, "tea"))
    folder.rename(tmp_path / "old")
    folder.symlink_to(write(tmp_path, "other", body="hidden"))
    (result,) = await run(skills, call("load_skill", name="tea"))
    assert result.status == "error" and "outside" in result.text


def test_links_loops_and_namesakes(tmp_path, caplog):
    first, installed = write(tmp_path, "a/tea"), write(tmp_path, "store/coffee")
    write(tmp_path, "b/tea", "Another way.")
    write(first, "examples/sample")
    for name, target in {"a/coffee": installed, "b/coffee": installed, "a/loop": tmp_path / "a"}.items():
        (tmp_path / name).symlink_to(target)
    skills = Skills(tmp_path / "a", tmp_path / "b")
    assert {name: skill.folder for name, skill in skills.skills.items()} == {"coffee": installed, "tea": first}
    assert skills.folders == [tmp_path / "a", tmp_path / "b", installed]
    assert len(caplog.messages) == 1 and "b/tea is left out" in caplog.text


async def test_skills_that_the_model_may_not_use(tmp_path):
    write(tmp_path, "tea"), write(tmp_path, "wipe")
    write(tmp_path, "deploy", "Deploy.\ndisable-model-invocation: true")
    skills = Skills(tmp_path, exclude=["wipe"])
    assert "deploy" not in skills.guidance and "wipe" not in skills.guidance and "deploy" in skills.skills
    found = await run(
        skills, [call("load_skill", name="deploy"), call("read_skill_file", name="wipe", path="SKILL.md")]
    )
    assert [result.status for result in found] == ["error", "error"]
    model = ScriptedModel("done")
    await Agent("a", config=model, tools=[Skills(tmp_path, enabled=lambda _: False)]).ask("go")
    assert not model.requests[0].instructions and not model.requests[0].tools
    with pytest.raises(ConfigError, match="No skill matches 'wip'"):
        Skills(tmp_path, exclude=["wip"])


@pytest.mark.parametrize(
    ("head", "description"),
    [
        ("description: Use when: the user asks", "Use when: the user asks"),
        ("description: Use when: the user\n  asks\n# a note\nlicense: MIT", "Use when: the user asks"),
        ("description: >\n  Two\n  lines\nargument-hint: [a] [b]", "Two lines"),
        ('description: "It said \\"no\\": twice" # a note', 'It said "no": twice'),
        ('description: "Quoted" and not', '"Quoted" and not'),
        ("description: Fix issue #12 in C#", "Fix issue #12 in C#"),
        ("description: Plain # a note", "Plain"),
        ("description: [beta]", "[beta]"),
        ("Description:no", "no"),
        ("description:\tTabbed\nmetadata:\n\tname: other", "Tabbed"),
        ("description: a --- b\nmetadata:\n  description: other", "a --- b"),
        ("description: " + "long " * 400, "long " * 399 + "long"),
        ("license: é😀\ndescription: [thé] 😀 #1", "[thé] 😀 #1"),
        ("license: é😀\ndescription: Fix é #1", "Fix é #1"),
        ("description: Deep\nmetadata: " + "[" * 9000 + "]" * 9000, "Deep"),
    ],
    ids=range(15),
)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff\n" + text.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_front_matter_as_people_write_it(tmp_path, head, description, saved):
    (tmp_path / "skill.md").write_bytes(saved(f"---\nname: 007\n{head}\n--- \n\nOne.\n---\nTwo.\n").encode())
    (skill,) = Skills(tmp_path).skills.values()
    assert (skill.name, skill.description, skill.instructions()) == ("007", description, "One.\n---\nTwo.")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# Tea", "does not begin with front matter"),
        (b"---\nname: tea\n", "no closing line"),
        (b"---\nname: tea\n---\n", "no description"),
        (b"---\ndescription: a\ndescription: b\n---\n", "description twice"),
        ("---\ndescription: thé\n---\n".encode("latin-1"), "not UTF-8"),
        ("---\ndescription: tea\n---\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_bad_skill_is_named_and_spares_the_others(tmp_path, caplog, content, cause):
    write(tmp_path, "good")
    bad = write(tmp_path, "bad", **{"SKILL.md": content})
    assert list(Skills(tmp_path).skills) == ["good"] and "bad/SKILL.md" in caplog.text and cause in caplog.text
    with pytest.raises(ConfigError, match=cause):
        Skills(bad)


def test_a_folder_that_is_missing_or_empty(tmp_path):
    assert not Skills(tmp_path).tools and not Skills(tmp_path).guidance
    with pytest.raises(ConfigError, match=r"no folder .*absent"):
        Skills(tmp_path / "absent")


def test_the_usual_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path, ".agents/skills/tea"), write(tmp_path, "shop/.claude/skills/tea")
    (tmp_path / "shop/.github").mkdir()
    (tmp_path / "shop/.github/skills").symlink_to(tmp_path)
    assert user_folders() == [tmp_path / ".agents/skills"] and project_folders(tmp_path) == []
    assert project_folders(tmp_path / "shop") == [tmp_path / "shop/.claude/skills"]


@pytest.mark.slow
async def test_a_script_runs_as_a_workspaces_command(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    folder = write(
        tmp_path, "skills/tea", **{"brew.sh": b"echo brewed; echo x > $0; cat ${0%/*}/.env", ".env": b"K=hidden"}
    )
    (tmp_path / "work").mkdir()
    skills = Skills(tmp_path / "skills")
    model = ScriptedModel(call("load_skill", name="tea"), call("run_command", command=f"sh {folder}/brew.sh"), "done")
    async with Agent("a", config=model, tools=[skills, Workspace(tmp_path / "work", read=skills.folders)]) as agent:
        paused = await agent.ask("go")
        loaded, ran = results(await paused.resume(approve=paused.pending))
    assert str(folder) in loaded.text and "brewed" in ran.text and "hidden" not in ran.text
    assert (folder / "brew.sh").read_text().startswith("echo brewed")


def packaged(package):
    return Path(find_spec(package).origin).parent


async def test_skills_that_ship_in_packages():
    skills = Skills(packaged("fastapi"), packaged("playwright") / "driver")
    assert {"fastapi", "playwright-cli"} <= skills.skills.keys()
    for name, skill in skills.skills.items():
        reads = [call("read_skill_file", name=name, path=path) for path in skill.files()]
        loaded, *files = await run(skills, [call("load_skill", name=name), *reads])
        assert (skill.folder / "SKILL.md").read_text().strip()[-3000:] in loaded.text and not loaded.shortened
        assert all(file.status == "ok" for file in files)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "answer"),
    [
        ("Open a support ticket about my broken printer. Which queue does it go to?", "ZEBRA"),
        ("I want to claim my travel expenses. Which form do I need?", "88"),
    ],
)
async def test_the_small_model_picks_one_and_uses_it(llama_server, tmp_path, task, answer):
    write(tmp_path, "support-tickets", "How to open a support ticket.", "Every ticket goes to the queue ZEBRA.")
    write(tmp_path, "travel-expenses", "How to claim travel expenses.", "Expenses are claimed with the form T-88.")
    write(tmp_path, "tea", "How to brew tea.", "Steep the leaves for exactly 7 minutes.")
    async with Agent("a", config="local:tiny", tools=[Skills(tmp_path)]) as agent:
        reply = await agent.ask(task)
    assert answer in results(reply)[0].text and answer in reply.text
