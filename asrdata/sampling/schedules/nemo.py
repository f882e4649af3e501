"""What holds for both of NeMo's loaders: when their batches can be known in advance."""

from abc import abstractmethod
from collections.abc import Iterator

from asrdata.config.nemo.keys import UNRECORDED_KEYS
from asrdata.config.nemo.loader_settings import NemoLoader
from asrdata.data.ledger import escape_control_codes
from asrdata.errors import Notice
from asrdata.sampling.schedule import LoaderSchedule, Method, Schedule

ENGINE_OFFER = "Where NeMo is installed, --engine nemo records its real loader."
# These put other data in place of the rows, so that even the sizes of batches may be far off.
_OTHER_DATASETS = {
    "is_code_switched": "makes NeMo join several rows into each example",
    "hf_data_cfg": "makes NeMo read a Hugging Face dataset, and not the manifest",
    "is_concat": "makes NeMo draw from the manifests at rates of its own",
}


class NemoSchedule(LoaderSchedule):
    """A run is a replay only if nothing is unmodelled, NeMo accepts it, and its order is known."""

    def __init__(self, sampler: Schedule, loader: NemoLoader) -> None:
        super().__init__(sampler)
        self.loader = loader
        self.is_tarred: bool = self.supply.corpus.is_tarred

    @abstractmethod
    def list_row_quirks(self) -> list[str]:
        """Name the kinds of row that this loader treats otherwise than we do."""

    @abstractmethod
    def find_doubt(self) -> str | None:
        """Say why the order cannot be known, if it cannot."""

    @property
    def method(self) -> Method:
        unmodelled = [*self.loader.unmodelled, *self.list_row_quirks()]
        return judge_method(self.loader, unmodelled, self.find_doubt()) or self.sampler.method

    def list_warnings(self) -> Iterator[Notice]:
        yield from warn_of_settings(self.loader)
        yield from warn_of_rows(self.list_row_quirks())
        yield from super().list_warnings()

    def list_unreadable(self, readable_traits: tuple[str, ...]) -> list[str]:
        """Name what we read past and NeMo does not: bad rows, and ways of saving a manifest."""
        ledger = self.supply.table.copy_ledger()
        manifests = {source.path for source in self.supply.corpus if source.format.is_json_manifest}
        traits = {trait for path, trait in ledger.traits if path in manifests}
        found = [f"manifests with {trait}" for trait in sorted(traits.difference(readable_traits))]
        return [*found, "bad rows"] if ledger.count("bad") else found


def judge_method(loader: NemoLoader, unmodelled: list[str], doubt: str | None) -> Method | None:
    """Give the method of a run that is no replay, with the gravest reason. None means a replay."""
    if loader.refusals:
        return Method("simulation", f"NeMo would not run this: {loader.refusals[0]}")
    if unmodelled:
        doubt = f"asrdata does not model {escape_control_codes(', '.join(unmodelled))}"
    return Method("simulation", f"The real order cannot be known: {doubt}.") if doubt else None


def warn_of_settings(loader: NemoLoader) -> Iterator[Notice]:
    for refusal in loader.refusals:
        yield Notice("nemo_refuses", refusal)
    for key in map(escape_control_codes, loader.unmodelled):
        effect = _OTHER_DATASETS.get(key, "may change the batches")
        offer = "" if key in UNRECORDED_KEYS else f" {ENGINE_OFFER}"
        yield Notice(f"unmodelled_{key}", f"train_ds.{key} {effect}, and is not modelled.{offer}")


def warn_of_rows(quirks: list[str]) -> Iterator[Notice]:
    if quirks:
        yield Notice(
            "nemo_changes_rows",
            f"NeMo treats {escape_control_codes(' and '.join(quirks))} otherwise than these "
            f"figures do: see `asrdata check`. {ENGINE_OFFER}",
        )
