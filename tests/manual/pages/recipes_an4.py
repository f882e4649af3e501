from tests.helpers import write_audio, write_rows


def write_inputs():
    write_audio("corpora/an4/wav/an4_clstk/fash/an1-fash-b.sph", format="NIST")
    write_rows("corpora/an4/etc/an4_train.transcription", ["<s> GO ON </s> (an1-fash-b)"])
