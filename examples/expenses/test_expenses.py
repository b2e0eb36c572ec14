"""Only the model is scripted: the tools, the MCP server, the files and the store are real."""

import shutil

import pytest
from expenses import HERE, Decision, Ledger, make_agent, settle

from ferrule.errors import ResumeError
from ferrule.messages import ToolResult
from ferrule.testing import ScriptedModel, call

REVIEW = [
    [call("read_file", path="policy.md"), call("read_file", path="claims/oslo.txt")],
    [call("to_euro_cents", amount=640, currency="NOK"), call("find_employee", name="Ada")],
    call("find_employee", name="Ada Lind"),
    call("pay", employee=101, cents=5440),
]


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger.db")


@pytest.fixture
def run(tmp_path, ledger):
    """Each run gets a new agent, as each command does."""
    office = shutil.copytree(HERE / "office", tmp_path / "office", ignore=shutil.ignore_patterns("decisions"))

    def run(*script, approve=(), deny=()):
        with make_agent(office, tmp_path).replace(config=ScriptedModel(*script)) as agent:
            return settle(agent, ledger, "oslo", approve, deny)

    return run


def results(reply):
    return [message for message in reply.messages if isinstance(message, ToolResult)]


def test_a_claim_is_paid_once_after_approval(run, ledger, tmp_path):
    reply = run(*REVIEW)
    policy, claim, converted, misnamed, found = results(reply)
    assert "Alcohol" in policy.text and "240 NOK" in claim.text
    assert (converted.text, misnamed.status, found.text) == ("5440", "error", "101")
    assert [(call.name, call.arguments) for call in reply.pending] == [("pay", {"employee": 101, "cents": 5440})]
    assert ledger.run("SELECT * FROM payments") == []

    note = call("write_file", path="decisions/oslo.md", content="Wine is not paid.\n")
    payment = [reply.pending[0].id]
    reply = run(note, '{"outcome": "paid", "cents": 5440, "reason": "All but the wine."}', approve=payment)
    assert reply.output == Decision("paid", 5440, "All but the wine.")
    assert (tmp_path / "office/decisions/oslo.md").read_text() == "Wine is not paid.\n"

    with pytest.raises(ResumeError):
        run(approve=payment)
    assert ledger.run("SELECT * FROM payments") == [("oslo", 101, 5440)]


def test_a_denied_claim_is_not_paid(run, ledger):
    [payment] = run(REVIEW[-1]).pending
    reply = run('{"outcome": "refused", "cents": 0, "reason": "The payment was denied."}', deny=[payment.id])
    assert results(reply)[-1].status == "denied"
    assert reply.output.outcome == "refused"
    assert ledger.run("SELECT * FROM payments") == []
