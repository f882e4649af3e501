from tests.helpers import write_audio, write_rows


def write_inputs():
    write_audio("corpora/data_aishell/wav/train/S0002/BAC009S0002W0122.wav")
    transcripts = ["BAC009S0002W0122 你好 世界"]
    write_rows("corpora/data_aishell/transcript/aishell_transcript_v0.8.txt", transcripts)
