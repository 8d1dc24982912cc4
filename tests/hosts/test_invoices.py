"""Real hosts send business types, and take results that are not objects."""

import pytest

from cell import Cell
from conftest import program
from recipes import RECIPES
from script import Step

INVOICE = {
    "customer": "3f2b8c1e-7a4d-4e9b-9c55-0d6e2a1b7f30",
    "amount": "19.90",
    "due": "2027-01-31",
    "pay_at": "https://pay.example.com/1",
}
RECEIPT = {"name": "receipt.csv", "mimeType": "text/csv", "text": "paid,19.90"}
SCRIPT = [
    Step("write_invoice", INVOICE),
    Step("invoice_numbers", {}),
    Step("attach_receipt", {"number": 1, "receipt": RECEIPT}),
    Step("get_receipt", {"number": 1}),
]


@pytest.mark.parametrize("host", RECIPES)
def test_the_model_gets_a_number_a_list_and_a_file(programs, tmp_path, host):
    cell = Cell(tmp_path, host, programs)
    cell.install("books", [program("INVOICES_CMD", "invoices")])
    results = cell.run(SCRIPT).results
    assert "1" in results["write_invoice"]
    assert "[1]" in "".join(results["invoice_numbers"].split())
    assert RECEIPT["text"] in results["get_receipt"]
    assert not [result for result in results.values() if "error" in result.lower()]
