from tests.manual.corpora import write_musan


def write_inputs():
    write_musan("corpora/musan")
