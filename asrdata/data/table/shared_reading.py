"""Making a table from a reading that another pass does anyway."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from asrdata.data.formats.interface import Records, record_traits
from asrdata.data.formats.json_lines import decode_lines
from asrdata.data.ledger import Ledger
from asrdata.data.reading import read_records
from asrdata.data.table.columns import ColumnBuilder, Columns
from asrdata.data.table.scanning import Scanner
from asrdata.data.utterance import Source


class SharedReading:
    """Hands a pass the records of each source in turn, and meanwhile builds the table's columns.

    Only JSON lines are shared. A source in any other form is read once for each of the two.
    """

    def __init__(self, scanner: Scanner, sources: Sequence[Source]) -> None:
        self._texts: list[bytes] = []  # those that the scanner has read and the pass has not
        self._scanner = replace(scanner, on_lines=self._texts.append)
        self._builder = ColumnBuilder([source.path for source in sources], scanner.group_by)
        self._sources_read = 0

    def read_records(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        """Do what `reading.read_records` does, for the next of the sources."""
        number = self._sources_read
        self._sources_read += 1
        ledger.sources.setdefault(source.path)
        lines_read = 0
        traits: list[str] = []
        for block in self._scanner.scan_source(number, source):
            self._builder.add(block)
            traits += block.traits
            if self._texts and block.text:
                ledger.traits.update({(source.path, trait): None for trait in traits})
                traits.clear()
                yield decode_lines(lines_read + 1, self._texts.pop(), record_traits(source, ledger))
                lines_read += block.text.line_count
            elif lines_read:  # The file breaks off.
                for problem in block.problems:
                    ledger.add(problem.move_down(lines_read))
        if not lines_read:
            yield from read_records(source, ledger)

    def finish(self) -> Columns:
        """Give the columns, once the pass has read every source."""
        return self._builder.finish()
