"""Rows and media, wherever they are in a result."""

import json
import sqlite3
from collections import deque, namedtuple
from contextlib import closing
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import msgspec
import pytest
from pydantic import BaseModel, ConfigDict

from ferrule import Media
from ferrule.tools.serialization import render

Row = namedtuple("Row", ["gross", "net"])
CHART = Media(b"%PDF-1.4 chart", "application/pdf", "chart.pdf")


@dataclass(frozen=True, slots=True)
class Report:
    part: Any


class Packet(msgspec.Struct, frozen=True):
    part: Any


class Page(BaseModel):
    part: Any


class TypedPage(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    part: Media


class Plain:
    def __init__(self, part):
        self.part = part


HOLDERS = [Report, Packet, Plain, lambda part: Page(part=part), lambda part: MappingProxyType({"part": part}), deque]


@pytest.mark.parametrize("hold", [*HOLDERS, lambda part: Row(part, 1), lambda part: TypedPage(part=part[0])])
def test_media_at_any_depth(hold):
    text, media = render({"pages": [hold([CHART])]})
    assert media == (CHART,) and "attached: chart.pdf" in json.dumps(json.loads(text))


@pytest.mark.parametrize("hold", HOLDERS)
def test_rows_at_any_depth(hold):
    assert '{"gross": 120, "net": 100}' in render({"pages": [hold([Row(120, 100)])]})[0]


def test_media_come_in_the_order_of_their_captions():
    other = Media(b"%PDF-1.4 other", "application/pdf")
    assert render({"before": Page(part=CHART), "after": other})[1] == (CHART, other)


def test_the_tools_own_value_is_not_changed():
    report = Report([CHART])
    render(report)
    assert report.part == [CHART]


def test_a_join_keeps_both_columns_of_one_name():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        rows = database.execute("select 1 as id, 'tea' as name, 2 as id").fetchall()
    assert json.loads(render(rows)[0]) == [{"id": 1, "name": "tea", "id_3": 2}]


def test_a_cycle_with_media():
    value = {"chart": CHART}
    value["self"] = value
    assert render(value)[1] == (CHART,)
