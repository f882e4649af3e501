"""The tables of docs/json.md, read as a schema that real results are held against."""

import re

from tests.helpers import ROOT

_SIMPLE_TYPES = {
    "boolean": (bool,),
    "integer": (int,),
    "null": (type(None),),
    "number": (int, float),
    "object": (dict,),  # Another page has its keys.
    "string": (str,),
}
_LINK = r"\[[^]]+\]\(#([\w-]+)\)"


class JsonTables:
    def __init__(self):
        self.types = {}  # for each section's anchor, the type of each key
        self.includes = {}  # for each section, those whose keys it has too
        self.commands = []
        self.seen = set()  # the (section, key) of every value that was not null or empty
        page = (ROOT / "docs/json.md").read_text("utf-8")
        for section in re.split(r"^#+ ", page, flags=re.MULTILINE):
            self._read_section(*section.partition("\n")[::2])

    def _read_section(self, heading, text):
        if "| Key | Type | Meaning |" not in text:
            return
        anchor = heading.strip("`").lower().replace(" ", "-")
        rows = re.findall(r"^\| `(.+?)` \| (.+?) \| \S.* \|$", text, re.MULTILINE)
        assert anchor not in self.types
        self.types[anchor] = {key: kind for keys, kind in rows for key in keys.split("`, `")}
        opening = re.search(r"^The (result|object) has .*", text, re.MULTILINE)
        self.includes[anchor] = re.findall(_LINK, opening[0]) if opening else []
        if heading.startswith("`"):
            self.commands.append(anchor)
            self.includes[anchor].append("common-keys")

    def list_unseen_keys(self):
        keys = [(section, key) for section, types in self.types.items() for key in types]
        return [key for key in keys if key not in self.seen]

    def check_object(self, content, section, prefix=""):
        """Assert that an object has exactly the keys of a section, each with its type."""
        owners = {
            key: owner
            for owner in [section, *self.includes[section]]
            for key in self.types[owner]
            if key.startswith(prefix)
        }
        names = {re.split(r"[.\[]", key.removeprefix(prefix))[0] for key in owners}
        assert set(content) == names, f"{section}: {prefix}{sorted(set(content) ^ names)}"
        for name, value in content.items():
            key = prefix + name
            if owner := owners.get(key):
                self._check_value(value, self.types[owner][key], f"{section}: {key}")
                if value not in (None, [], {}):
                    self.seen.add((owner, key))
            elif isinstance(value, list):
                for item in value:
                    self.check_object(item, section, f"{key}[].")
            else:
                self.check_object(value, section, f"{key}.")

    def _check_value(self, value, kinds, place):
        assert any(self._has_type(value, kind) for kind in kinds.split(" or ")), (place, value)

    def _has_type(self, value, kind):
        container, _, inner = kind.partition(" of ")
        if container == "list":
            return isinstance(value, list) and all(self._has_type(item, inner) for item in value)
        if container == "map":
            return isinstance(value, dict) and self._has_type([*value.values()], f"list of {inner}")
        if link := re.fullmatch(_LINK, kind):
            if isinstance(value, dict):
                self.check_object(value, link[1])
            return isinstance(value, dict)
        return type(value) in _SIMPLE_TYPES[kind]
