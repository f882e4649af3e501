import dataclasses
import functools
from pathlib import Path

import numpy as np
import pytest
import torch

from asrdata import AsrDataError, ChainDataset, collate_chain
from asrdata.kaldi import SequentialReader


def example_text(key, subsampling=3, sequences=4, frames=2, context=2):
    """Each row of features is (sequence, time)."""
    rows = [
        (n, t) for n in range(sequences) for t in range(-context, frames * subsampling + context)
    ]
    outputs = [(n, t * subsampling) for t in range(frames) for n in range(sequences)]

    def indexes(pairs):
        return f"<I1V> {len(pairs)} " + "".join(f"<I1> {n} {t} 0 " for n, t in pairs)

    matrix = "\n".join(f"{n} {t}" for n, t in rows)
    return (
        f"{key} <Nnet3ChainEg> <NumInputs> 1 <NnetIo> input {indexes(rows)} [\n{matrix} ]\n"
        "</NnetIo> "
        f"<NumOutputs> 1 <NnetChainSup> output {indexes(outputs)}<Supervision> <Weight> 0.5 "
        f"<NumSequences> {sequences} <FramesPerSeq> {frames} <LabelDim> 9 <End2End> F \n"
        "0\t1\t4\t4\t0.25\n1\t2\t5\t5\n2\t1.5\n\n</Supervision> </NnetChainSup> </Nnet3ChainEg> "
    )


def leaves(value):
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if not isinstance(value, dict | tuple):
        return [np.asarray(value, float)]
    return [
        leaf
        for part in (value.values() if isinstance(value, dict) else value)
        for leaf in leaves(part)
    ]


def test_kaldis_binary_egs_equal_their_text_form(shared):
    binary, text, listed = (
        dict(SequentialReader(shared / f"golden/kaldi/chain-egs.{name}"))
        for name in ("ark", "txt.ark", "scp")
    )
    assert list(binary) == list(text) == list(listed) == [f"merged-{n}-2" for n in range(3)]
    assert len(leaves(binary)) == 3 * 16
    for ours, as_text, by_offset in zip(*map(leaves, (binary, text, listed)), strict=True):
        assert np.shape(ours) == np.shape(as_text)
        assert np.asarray(ours).dtype == np.asarray(as_text).dtype
        np.testing.assert_allclose(ours, as_text, rtol=1e-5)
        np.testing.assert_array_equal(ours, by_offset)
    dataset = ChainDataset(shared / "golden/kaldi/chain-egs.scp")
    keys, features, supervisions = collate_chain([dataset[2]])
    assert (keys, features[0].shape) == (["merged-2-2"], (2, 20 * 3 + 5 + 5 - 4, 3 * 13))
    assert (supervisions[0].num_sequences, supervisions[0].frames_per_sequence) == (2, 20)


def test_damage_to_kaldis_egs_is_never_a_crash(shared):
    content, generator = (
        (shared / "golden/kaldi/chain-egs.ark").read_bytes()[:9425],
        np.random.default_rng(0),
    )
    refused = 0
    for position in [*range(0, 300, 2), *range(7500, 9425, 7)]:
        Path("cut.ark").write_bytes(content[: position + 1])
        with pytest.raises(AsrDataError, match=r"cut.ark, key .*, byte"):
            list(SequentialReader("cut.ark"))
        Path("bad.ark").write_bytes(
            content[:position] + generator.bytes(2) + content[position + 2 :]
        )
        try:
            list(SequentialReader("bad.ark"))
        except AsrDataError:
            refused += 1
    assert refused > 150


def test_the_graph_is_arrays():
    Path("a.ark").write_text(example_text("k"))
    supervision = ChainDataset("a.ark")[0][1].outputs["output"]
    (graph,) = supervision.graphs
    assert (supervision.weight, supervision.label_dim, graph.start) == (0.5, 9, 0)
    arcs = zip(graph.sources, graph.targets, graph.labels, graph.weights, strict=True)
    assert list(arcs) == [(0, 1, 4, 0.25), (1, 2, 5, 0)]
    assert graph.final_weights.tolist() == [np.inf, np.inf, 1.5]


@pytest.mark.parametrize(("subsampling", "expected"), [(3, {-1, 0, 1}), (1, {0})])
def test_each_run_is_shifted_trimmed_and_spliced(subsampling, expected):
    Path("a.ark").write_text(example_text("k", subsampling, sequences=30))
    (features,) = collate_chain([ChainDataset("a.ark")[0]]).features
    rows, shifts = 2 * subsampling + 4, set()
    assert features.shape == (30, rows - 4, 6)
    for n, run in enumerate(features.tolist()):
        shifts.add(shift := int(run[0][1]) + 1)
        assert run == [[n, t - 1, n, t, n, t + 1] for t in range(shift, shift + rows - 4)]
    assert shifts == expected


def test_shifts_depend_on_seed_and_epoch_and_not_on_workers():
    Path("a.ark").write_text("".join(example_text(f"k{n}") for n in range(6)))

    def epoch(workers=0, size=2, **seeds):
        collate = functools.partial(collate_chain, **seeds)
        loader = torch.utils.data.DataLoader(
            ChainDataset("a.ark"), size, num_workers=workers, collate_fn=collate
        )
        return [features.tolist() for batch in loader for features in batch.features]

    assert len(epoch()) == 6
    assert epoch() == epoch(workers=2, size=3)
    assert epoch(seed=1) != epoch() != epoch(epoch=1)
