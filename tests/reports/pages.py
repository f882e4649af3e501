"""Reading a report's page without a browser."""

from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import asrdata

HOSTILE = "<script>alert(1)</script>[red]\x1b[2J"
_VOID = {"meta", "link", "input"}


class _Parser(HTMLParser):
    """Builds a tree, and fails where the tags do not nest."""

    def __init__(self):
        super().__init__()
        self.builder, self.open_tags = TreeBuilder(), []

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        self.open_tags.append(tag)
        if tag in _VOID:
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        assert self.open_tags.pop() == tag
        self.builder.end(tag)

    def handle_data(self, data):
        if self.open_tags and self.open_tags[-1] not in ("style", "script"):
            self.builder.data(data)


def read_page(path="r.html"):
    parser = _Parser()
    parser.feed(Path(path).read_text("utf-8"))
    assert not parser.open_tags
    return parser.builder.close()


def make_page(*sources, audio="none", **options):
    """Returns the result, and the page's root element."""
    result = asrdata.report(*sources, output="r.html", audio=audio, **options)
    return result, read_page()


def get_text(element):
    return " ".join("".join(element.itertext()).split())


def get_section(page, name):
    return page.find(f".//section[@id='{name}']")


def list_suspects(page):
    """Give the table's row for each place."""
    rows = page.findall(".//table[@id='rows']/tbody/tr")
    return {get_text(row[0]): row for row in rows}
