import av
import lhotse
import numpy as np

from tests.helpers import noise, read_rows, row, write_audio, write_rows


def write_inputs():
    write_rows("messy.json", [*read_rows("dev.json"), '{"audio_filepath": "a.wav", "dura'])
    write_meeting()
    write_phone_recording()


def write_meeting():
    write_audio("meeting.wav", seconds=6)
    cut = lhotse.Recording.from_file("meeting.wav").to_cut()
    cut.supervisions = [
        lhotse.SupervisionSegment(f"turn-{start}", "meeting", start, 2, text="some words")
        for start in (0, 3)
    ]
    lhotse.CutSet.from_cuts([cut]).to_file("meetings.jsonl.gz")


def write_phone_recording():
    samples = np.ascontiguousarray(noise(1.0, rate=44_100, channels=2).T)
    frame = av.AudioFrame.from_ndarray(samples, format="fltp", layout="stereo")
    frame.sample_rate = 44_100
    with av.open("call.m4a", "w") as container:
        stream = container.add_stream("aac", rate=44_100)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    write_rows("videos.json", [row("call.m4a", 1.0)])
