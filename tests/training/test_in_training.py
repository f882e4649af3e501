import pickle

import lightning
import pytest
import torch
from lhotse import CutSet
from lhotse.dataset import AudioSamples, CutMix, DynamicCutSampler, K2SpeechRecognitionDataset
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import asrdata
from asrdata.data.ledger import BadRowsError
from tests.helpers import row, write_audio, write_rows


@pytest.fixture
def cuts():
    write_audio("a.wav", 4.0)
    return asrdata.read_cuts(write_rows("m.json", [row(duration=s, offset=0) for s in (1.0, 4.0)]))


def test_read_cuts_is_lazy_and_can_be_counted_joined_and_pickled(cuts):
    assert cuts.is_lazy
    assert len(cuts) == 2
    assert [cut.duration for cut in pickle.loads(pickle.dumps(cuts)) + cuts] == [1, 4, 1, 4]


def test_read_cuts_drops_no_row_silently():
    write_audio("a.wav")
    write_rows("m.json", [row(), row("gone.wav")])
    with pytest.warns(asrdata.AsrDataWarning, match=r"m.json:2: .*sampled but not loaded"):
        assert [cut.id for cut in asrdata.read_cuts("m.json")] == ["a", "gone"]
    with pytest.warns(asrdata.AsrDataWarning, match="Left out 1 bad row"):
        assert [cut.id for cut in asrdata.read_cuts("m.json", skip_bad=True)] == ["a"]
    with pytest.raises(BadRowsError, match=r"bad.json:2"):
        list(asrdata.read_cuts(write_rows("bad.json", [row(), "oops"])))


def test_the_meter_sees_padding_that_noise_has_filled(cuts):
    batch = next(iter(DynamicCutSampler(cuts, max_cuts=2)))
    mix = CutMix(CutSet.from_cuts([batch[1].drop_supervisions()]), p=1.0, pad_to_longest=True)
    dataset = K2SpeechRecognitionDataset(cut_transforms=[mix], input_strategy=AudioSamples())
    assert [cut.duration for cut in mix(batch)] == pytest.approx([4, 4], abs=0.1)
    audio, lengths = torch.zeros(2, 400), torch.tensor([100, 400])
    for form in (
        mix(batch),
        dataset[batch],
        (audio, lengths),
        {"audio": audio, "audio_lens": lengths},
    ):
        meter = asrdata.PaddingMeter()
        meter.update(form)
        assert meter.scalars()["padding/audio"] == pytest.approx(3 / 8)
        assert meter.scalars()["padding/batch_size"] == 2
    assert str(meter) == "padding: audio 37.50% in 1 batch"
    with pytest.raises(asrdata.AsrDataError, match="cannot find the lengths"):
        meter.update({"x": audio})


@pytest.mark.filterwarnings("ignore")
def test_the_callback_writes_to_tensorboard():
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch, _index):
            return (batch[0] * self.weight).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    batches = [
        (torch.ones(2, 10), torch.tensor([short, 10]), torch.ones(2, 4), torch.tensor([2, 4]))
        for short in (10, 10, 5, 5)
    ]
    logger = lightning.pytorch.loggers.TensorBoardLogger("logs")
    lightning.Trainer(
        accelerator="cpu",
        max_epochs=2,
        log_every_n_steps=2,
        logger=logger,
        callbacks=[asrdata.PaddingCallback()],
        enable_checkpointing=False,
    ).fit(Model(), torch.utils.data.DataLoader(batches, batch_size=None))
    events = EventAccumulator(logger.log_dir).Reload()
    assert [(e.step, e.value) for e in events.Scalars("padding/audio")] == [
        (1, 0),
        (3, 0.25),
        (5, 0),
        (7, 0.25),
    ]
    assert [e.value for e in events.Scalars("padding_epoch/audio")] == [0.125] * 2
    assert [e.value for e in events.Scalars("padding_epoch/tokens")] == [0.25] * 2


@pytest.mark.parametrize(
    "lengths", [torch.tensor([1000, 500]), torch.ones(2), torch.ones(2, 5).long()]
)
def test_the_meter_refuses_what_cannot_be_lengths(lengths):
    with pytest.raises(asrdata.AsrDataError, match="PaddingMeter"):
        asrdata.PaddingMeter().update((torch.zeros(2, 80, 1000), lengths))


@pytest.mark.parametrize("tokenizer", ["chars", "words", lambda text: text.split("a")])
def test_the_meter_counts_the_tokens_of_lhotses_batches_as_padding_does(tokenizer):
    write_audio("a.wav")
    write_rows("m.json", [row(text="ab a " * (1 + n % 7) + "b") for n in range(12)])
    sampler = {"kind": "dynamic", "batch_size": 5, "shuffle": False}
    expected = asrdata.padding("m.json", sampler=sampler, tokenizer=tokenizer).tokens
    dataset = K2SpeechRecognitionDataset(input_strategy=AudioSamples())
    of_cuts, of_dicts = asrdata.PaddingMeter(tokenizer), asrdata.PaddingMeter(tokenizer)
    for batch in DynamicCutSampler(asrdata.read_cuts("m.json"), max_cuts=5):
        of_cuts.update(batch)
        of_dicts.update(dataset[batch])
    assert expected > 0.2
    assert of_cuts.scalars()["padding/tokens"] == pytest.approx(expected)
    assert of_dicts.scalars()["padding/tokens"] == pytest.approx(expected)


def test_off_the_cpu_a_wrong_time_axis_is_refused_when_the_meter_is_read():
    class OnDevice(torch.Tensor):
        device = torch.device("cuda")

    meter = asrdata.PaddingMeter()
    meter.update((torch.zeros(2, 80, 1000), torch.tensor([1000, 500]).as_subclass(OnDevice)))
    with pytest.raises(asrdata.AsrDataError, match="takes for time"):
        meter.scalars()
