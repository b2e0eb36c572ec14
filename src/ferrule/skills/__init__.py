"""Agent Skills (agentskills.io): folders of instructions that a model loads when a task calls for them."""

from ferrule.skills.discovery import project_folders, user_folders
from ferrule.skills.skill import Skill
from ferrule.skills.toolset import Skills

__all__ = ["Skill", "Skills", "project_folders", "user_folders"]
