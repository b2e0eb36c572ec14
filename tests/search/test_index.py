import json
import subprocess
import sys
from array import array
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import Tool
from ferrule.errors import ConfigError
from ferrule.search import ToolIndex, packed_scores
from tests.search.support import catalogue, define, names
from tests.support import shared

TOOLS = catalogue(
    send_email="Send a message to a mailbox.",
    getHTTPStatus="Tell whether a site answers.",
    open_issue="Open an issue on GitHub.",
    scale_nodepool="Change how many machines run.",
    reset_pass_word="Let someone log in again.",
    delete_file="Get rid of one for good.",
    quarterly_report="Financial figures of a company.",
    put_object="Upload to an S3 bucket.",
    who="",
)
INDEX = ToolIndex(TOOLS)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("sending emails", "send_email"),
        ("SEND EMAIL", "send_email"),
        ("ｅｍａｉｌ", "send_email"),
        ("http status", "getHTTPStatus"),
        ("github", "open_issue"),
        ("node pool", "scale_nodepool"),
        ("password", "reset_pass_word"),
        ("remove", "delete_file"),
        ("finance", "quarterly_report"),
        ("revenue", "quarterly_report"),
        ("s3", "put_object"),
        (" who\r\n", "who"),
    ],
)
def test_finds_a_word_in_its_other_forms(query, best):
    assert INDEX.search(query, 3)[0].name == best


LANGUAGES = ToolIndex(
    catalogue(
        ru_mail="Отправляет письмо указанному адресату",
        ru_weather="Возвращает прогноз погоды для города",
        ru_drop="Удаляет учётную запись",
        id_mail="Mengirim surat kepada penerima",
        id_write="Menulis catatan baru",
        id_order="Memesan makanan dari restoran",
        id_pay="Melakukan pembayaran tagihan listrik",
        zh_weather="查询指定城市的天气预报",
        zh_train="查询12306火车票余票信息",
        zh_cat="返回一张随机的猫咪图片",
        zh_pdf="把PDF文件转换成文本",
        ja="新しい予定をカレンダーに追加します",
        ko="계좌의 잔액을 조회합니다",
        th="ค้นหาโรงแรมใกล้ทะเล",
        hi="किताबों की सूची दिखाता है",
        ar="يعرض أسعار العملات",
        es="Envía una factura al cliente",
        de="Prüft die Größe der Dateien",
    )
)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("отправь это Ивану", "ru_mail"),
        ("Какая ПОГОДА в Москве?", "ru_weather"),
        ("пого\u0301да", "ru_weather"),
        ("удали", "ru_drop"),
        ("учетная", "ru_drop"),
        ("tolong kirimkan ke Budi", "id_mail"),
        ("tulis", "id_write"),
        ("saya mau pesan", "id_order"),
        ("bayar", "id_pay"),
        ("北京明天天气怎么样", "zh_weather"),
        ("帮我买去上海的火车票", "zh_train"),
        ("猫", "zh_cat"),
        ("read a pdf", "zh_pdf"),
        ("明日の予定", "ja"),
        ("잔액이 얼마예요", "ko"),
        ("จองโรงแรม", "th"),
        ("किताब", "hi"),
        ("اسعار", "ar"),
        ("enviar", "es"),
        ("envi\u0301a", "es"),
        ("GRÖSSE", "de"),
    ],
)
def test_other_languages(query, best):
    assert LANGUAGES.search(query, 3)[0].name == best


def test_a_name_counts_for_more_than_a_description_and_that_for_more_than_a_parameter():
    tools = [define("first", "Does work.", invoice={}), define("second", "Makes an invoice."), define("invoice_x", "Y")]
    assert names(ToolIndex(tools).search("invoices", 5)) == ["invoice_x", "second", "first"]


def test_nested_parameters_and_choices_are_searched():
    nested = {"type": "array", "items": {"properties": {"unit": {"enum": ["kelvin", 3], "description": "Of heat."}}}}
    index = ToolIndex([*TOOLS, define("convert", "", rows=nested, anything=True)])
    assert [names(index.search(query, 5)) for query in ("kelvin", "heat", "unit")] == [["convert"]] * 3


def test_a_related_word_is_found_after_the_word_itself():
    index = ToolIndex([*TOOLS, *catalogue(first="Tell the rainfall.", second="Tell the rain.")])
    assert names(index.search("rain", 5)) == ["second", "first"]


def test_a_quoted_value_counts_for_less_than_what_is_asked():
    index = ToolIndex(catalogue(first="Invoice.", second="Song."))
    assert names(index.search("I'd like the song 'Invoice'", 2)) == ["second", "first"]


def test_a_single_letter_is_a_word_unless_it_is_part_of_a_contraction():
    index = ToolIndex(
        catalogue(first="Run Python code.", second="Run R code.", third="Run C code.", fourth="Vitamin D.")
    )
    assert [index.search(query, 1)[0].name for query in ("run some R code", "run c code")] == ["second", "third"]
    assert index.search("I'd", 1) == []


def test_a_schema_that_holds_itself():
    tool = define("tree", "Walks it.")
    tool.parameters["properties"]["child"] = tool.parameters
    assert ToolIndex([tool]).search("child", 5) == [tool]


def test_the_toolset_tells_tools_of_one_name_apart():
    tools = [define("list_items", "List them.") for _ in range(2)]
    tools[0].source, tools[1].source = "jira", "linear"
    assert ToolIndex(tools).search("list my linear items", 2) == tools[::-1]


def test_an_exact_name_comes_first():
    tools = catalogue(get_user_by_name="Get user: a user.", get_user="Somebody.")
    assert names(ToolIndex(tools).search("get_user", 5)) == ["get_user", "get_user_by_name"]


def test_each_sentence_of_a_request_gets_its_tool():
    tools = catalogue(
        flights="Airline tickets, seats and meals.",
        hotels="Rooms with breakfast and parking.",
        blog="Stories of airline meals and seats, and of rooms with breakfast.",
    )
    index = ToolIndex([*tools, *TOOLS])
    query = "Airline tickets with seats and meals{} Rooms with breakfast and parking"
    assert "blog" in names(index.search(query.format(","), 2))
    assert names(index.search(query.format("."), 2)) == ["flights", "hotels"]


def test_equals_keep_their_order_and_k_may_exceed_them():
    tools = [define("same", "Alike.") for _ in range(40)]
    assert ToolIndex(iter(tools)).search("alike", 25) == tools[:25]
    assert ToolIndex(tools).search("alike", 10**9) == tools


@pytest.mark.parametrize("query", ["", " \n", "?!", "the of and", "zebra", "\ud800"])
def test_nothing_matches(query):
    assert INDEX.search(query, 5) == []


def test_no_tools_or_no_room():
    assert ToolIndex([]).search("email", 5) == INDEX.search("email", 0) == []
    assert ToolIndex([define("_")]).search("email", 5) == []


def test_both_ends_of_a_huge_request_are_searched():
    query = "Send an email.\n" + "".join(f"row{number}.\n" for number in range(200_000)) + "Then GitHub."
    assert {"send_email", "open_issue"} <= set(names(INDEX.search(query, 3)))


def test_mistakes_are_named():
    with pytest.raises(ConfigError, match="takes Tools"):
        ToolIndex([{"name": "a"}])
    with pytest.raises(ConfigError, match="must be text"):
        INDEX.search(None, 5)
    with pytest.raises(ConfigError, match="k must be"):
        INDEX.search("email", -1)


@settings(max_examples=60, deadline=None)
@given(st.lists(st.text(), max_size=5), st.text())
def test_any_text_can_be_indexed_and_searched(descriptions, query):
    tools = [define(f"t{number}", text) for number, text in enumerate(descriptions)]
    found = ToolIndex(tools).search(query + "".join(descriptions[:1]), 3)
    assert len(set(found)) == len(found) <= 3


@settings(max_examples=100, deadline=None)
@given(st.lists(st.integers(0, 5) | st.integers(0, packed_scores.LIMIT)), st.integers(1, 8))
def test_packed_scores_rank_as_sorting_does(values, count):
    scores = packed_scores.PackedScores(packed_scores.pack(array("I", values)), len(values), max(values, default=0), 1)
    expected = sorted((place for place, value in enumerate(values) if value), key=lambda place: -values[place])
    assert scores.best(count) == expected[:count]
    assert [scores[place] for place in range(len(values))] == values


def test_threads_get_what_one_thread_gets():
    queries = ["sending emails", "отправь письма", "kirimkan surat", "天气", "removing files", "financial"] * 50
    tools = [*TOOLS, *LANGUAGES.tools]
    alone, together = ToolIndex(tools), ToolIndex(tools)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(together.search, queries)) == [alone.search(query) for query in queries]


def test_importing_the_package_loads_no_index():
    code = "import sys, ferrule.search; print({'Stemmer', 'ferrule.search.index', 'aiohttp'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.slow
def test_recall_on_the_public_sets():
    recalls = []
    for folder in shared("tool-search/sets").iterdir():
        tools, rows = (
            map(json.loads, (folder / f"{name}.jsonl").read_bytes().splitlines()) for name in ("tools", "queries")
        )
        index = ToolIndex(Tool.define(tool, print) for tool in tools)
        asked = [(names(index.search(row["query"], 5)), set(row["relevant"])) for row in rows]
        recalls.append(mean(len(relevant.intersection(found)) / len(relevant) for found, relevant in asked))
    assert mean(recalls) >= 0.81
