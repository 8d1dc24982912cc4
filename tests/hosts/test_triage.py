"""Real hosts work through an incident, directly and through the gateway."""

import json
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

from cell import Cell
from recipes import RECIPES
from script import ORDER, TRIAGE
from transcript import Traits, Transcript

HERE = Path(__file__).parent


def manual_table() -> dict[str, list[str]]:
    """The rows of the manual's table of tested hosts, by the name of each host's recipe."""
    page = (HERE / "../../docs/protocol.md").read_text()
    section = page.split("## Tested hosts")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("| ")]
    rows = [line.strip("| ").split(" | ") for line in lines[1:]]
    return {name.lower().replace(" ", "-"): cells for name, *cells in rows}


HOSTS = {
    host: Traits(revision, declares_forms=forms == "Yes", sends_progress_token=progress == "Yes")
    for host, (_, revision, forms, progress) in manual_table().items()
}
WITHOUT_FORMS = [host for host, traits in HOSTS.items() if not traits.declares_forms]

MAY_SCALE = 'Run the tool "scale_connection_pool"'
MAY_CANCEL = 'Run the tool "cancel_order"'
MAY_REFUND = f"Cancel {ORDER} and refund $129.00?"

# What the gateway and the shop ask on each route, in order.
QUESTIONS = {
    "direct": [MAY_REFUND],
    "gateway": [MAY_SCALE, MAY_CANCEL, MAY_REFUND],
    "host-asks": [MAY_REFUND],
}


class Outcome(NamedTuple):
    transcript: Transcript
    refunded_orders: list[str]


@pytest.fixture(scope="module")
def triage(programs, tmp_path_factory):
    """Runs the script. The tests that ask for the same run share it, and share its failure."""
    runs: dict[tuple, Outcome | RuntimeError] = {}

    def run(host: str, route: str, declines: tuple[str, ...]) -> Outcome:
        cell = Cell(tmp_path_factory.mktemp(f"{host}-{route}-"), host, programs)
        match route:
            case "direct":
                cell.install("shop", cell.shop())
            case "gateway":
                cell.install("all", cell.gateway())
            case "host-asks":
                cell.install("all", cell.gateway("--host-asks"))
        return Outcome(cell.run(TRIAGE, declines), cell.refunded_orders())

    def shared(host: str, route: str, declines: tuple[str, ...] = ()) -> Outcome:
        key = (host, route, declines)
        if key not in runs:
            try:
                runs[key] = run(*key)
            except RuntimeError as error:
                runs[key] = error
        if isinstance(runs[key], RuntimeError):
            raise runs[key]
        return runs[key]

    return shared


each_host = pytest.mark.parametrize("host", RECIPES)
each_route = pytest.mark.parametrize("route", QUESTIONS)


def object_in(result: str) -> dict:
    """The JSON in a tool's result, without what the host has put around it."""
    found = re.search(r"\{.*\}", result, re.DOTALL)
    assert found, result
    return json.loads(found[0])


def topics(texts: list[str]) -> list[str]:
    """Which question each text is. One that is none of them is kept whole."""
    known = (MAY_SCALE, MAY_CANCEL, MAY_REFUND)
    return [next((question for question in known if question in text), text) for text in texts]


def shown(transcript: Transcript) -> list[str]:
    """The questions of the gateway and the shop that reached the person, by either way."""
    relayed = [dialog for dialog in transcript.dialogs if not dialog["is_own"]]
    return topics([question["text"] for question in transcript.pages + relayed])


def test_the_table_has_each_host_at_its_pinned_version():
    npm = json.loads((HERE / "package.json").read_text())["devDependencies"]
    pins = [f"{name}=={version}" for name, version in npm.items()]
    pins += (HERE / "requirements.txt").read_text().split()
    assert HOSTS.keys() == RECIPES.keys()
    for host, (version, *_) in manual_table().items():
        assert any(host in pin and pin.endswith(f"=={version}") for pin in pins), host


@each_route
@each_host
def test_a_host_calls_tools_as_the_table_says(triage, host, route):
    assert triage(host, route).transcript.traits() == {HOSTS[host]}


@each_route
@each_host
def test_the_model_gets_each_result(triage, host, route):
    results = triage(host, route).transcript.results
    report = object_in(results["check_pool"])
    assert (report["poolSize"], report["queries"]) == (5, 20)
    assert "Scaled the connection pool from 5 to 20." in results["scale_connection_pool"]
    # The shop refuses to refund an order twice, so a second attempt would show here as an error.
    assert object_in(results["cancel_order"]).get("refundNumber") == "REF-000001"


@each_route
@each_host
def test_an_accepted_cancellation_refunds_once(triage, host, route):
    assert triage(host, route).refunded_orders == [ORDER]


@each_route
@each_host
def test_a_declined_cancellation_refunds_nothing(triage, host, route):
    transcript, refunded_orders = triage(host, route, declines=(MAY_REFUND,))
    assert shown(transcript) == QUESTIONS[route]
    assert refunded_orders == []
    assert "declined" in transcript.results["cancel_order"]


@each_host
def test_a_call_declined_at_the_gateway_does_not_reach_the_shop(triage, host):
    transcript, refunded_orders = triage(host, "gateway", declines=(MAY_CANCEL,))
    assert shown(transcript) == [MAY_SCALE, MAY_CANCEL]
    assert refunded_orders == []
    assert "declined" in transcript.results["cancel_order"]


@each_route
@pytest.mark.parametrize("host", WITHOUT_FORMS)
def test_a_host_without_forms_has_each_question_on_a_page(triage, host, route):
    transcript = triage(host, route).transcript
    assert topics([page["text"] for page in transcript.pages]) == QUESTIONS[route]
    assert transcript.elicitations() == []


@each_route
@pytest.mark.parametrize("host", WITHOUT_FORMS)
def test_the_address_of_a_page_stays_out_of_the_conversation(triage, host, route):
    transcript = triage(host, route).transcript
    assert transcript.pages
    for page in transcript.pages:
        address = urlsplit(page["url"])
        secret = max(re.findall(r"[\w-]+", f"{address.path}?{address.query}"), key=len)
        for part in (address.netloc, secret):
            assert part not in transcript.sent_to_model
            assert part not in json.dumps(transcript.to_host)


@each_route
def test_codex_shows_each_question_itself(triage, route):
    transcript = triage("codex", route).transcript
    assert topics(transcript.elicitations()) == QUESTIONS[route]
    assert shown(transcript) == QUESTIONS[route]
    assert transcript.pages == []


@each_route
def test_codex_asks_for_its_own_approval_of_each_write(triage, route):
    own = [it["text"] for it in triage("codex", route).transcript.dialogs if it["is_own"]]
    assert len(own) == 2
    assert "scale_connection_pool" in own[0]
    assert "cancel_order" in own[1]
