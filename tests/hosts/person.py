"""The person at the machine, who answers each question and keeps a record of it.

`person.py FOLDER URL` is what a cell has for `xdg-open URL`.
"""

import sys
import traceback
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import urlencode, urljoin, urlsplit
from urllib.request import Request, urlopen

import records

DECLINES = "declines.txt"
PAGES = "pages.jsonl"
DIALOGS = "dialogs.jsonl"
TROUBLE = "browser-errors.log"


def decide(folder: Path, question: str) -> str:
    """Accepts, unless the question has one of the phrases that this run's person declines."""
    phrases = (folder / DECLINES).read_text().splitlines()
    return "decline" if any(phrase in question for phrase in phrases) else "accept"


class Page(HTMLParser):
    """What a browser with no scripts makes of a page that has one form."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.text = ""
        self.target = ""
        self.hidden: dict[str, str] = {}
        self.buttons: set[str] = set()
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list) -> None:
        attributes = dict(attrs)
        if tag == "form":
            self.target = attributes.get("action", "")
        elif tag == "input" and attributes.get("type") == "hidden":
            self.hidden[attributes["name"]] = attributes["value"]
        elif tag == "button" and attributes.get("name") == "action":
            self.buttons.add(attributes["value"])

    def handle_data(self, data: str) -> None:
        self.text += data


def answer_page(folder: Path, url: str) -> None:
    address = urlsplit(url)
    if address.hostname != "127.0.0.1":
        raise ValueError(f"{url} is not on loopback")
    with urlopen(url) as response:
        page = Page(response.read().decode())
    if page.buttons != {"accept", "decline"}:
        raise ValueError(f"The buttons of {url} are {page.buttons}")
    action = decide(folder, page.text)
    # The answer lets the host finish, which ends this process, so the record comes first.
    records.append(folder / PAGES, {"url": url, "text": page.text})
    form = urlencode(page.hidden | {"action": action}).encode()
    origin = {"Origin": f"http://{address.netloc}"}
    urlopen(Request(urljoin(url, page.target), form, origin)).close()


def main(folder: Path, url: str) -> None:
    try:
        answer_page(folder, url)
    except Exception:
        # Nobody reads an opener's output.
        with (folder / TROUBLE).open("a") as log:
            traceback.print_exc(file=log)
        raise


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
